import { execFile } from 'node:child_process'
import { existsSync } from 'node:fs'
import { mkdir, mkdtemp, rename, rm } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { promisify } from 'node:util'
import { resolveWorkerPython } from '../../harness/backend/worker/environment.ts'
import { getPythonTimeoutVariables } from '../../harness/models/hub/environment.ts'
import { computeFileDigest } from '../../harness/util/digest.ts'
import { packageRoot, getUserCacheDirectory } from '../../harness/util/paths.ts'

let tinyModel: Promise<string> | undefined

/** Returns the directory of a tiny random chat Llama with SmolLM2's tokenizer. It is shared: do not write to it. */
export const getTinyModel = (): Promise<string> => (tinyModel ??= createTinyModel())

async function createTinyModel() {
  const script = join(packageRoot, 'worker', 'tests', 'tiny_model.py')
  const directory = join(
    getUserCacheDirectory(),
    'claimcheck',
    `tiny-model-${(await computeFileDigest(script)).slice(0, 12)}`,
  )
  if (existsSync(directory)) return directory
  await mkdir(dirname(directory), { recursive: true })
  const temporaryDirectory = await mkdtemp(`${directory}.draft-`)
  try {
    await promisify(execFile)(await resolveWorkerPython(), [script, temporaryDirectory], {
      env: { ...process.env, ...getPythonTimeoutVariables() },
    })
    await rename(temporaryDirectory, directory)
  } catch (error) {
    // Another process may have finished first.
    if (!existsSync(directory)) throw error
  } finally {
    await rm(temporaryDirectory, { recursive: true, force: true })
  }
  return directory
}
