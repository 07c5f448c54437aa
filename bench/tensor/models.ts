import { execFileSync } from 'node:child_process'
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import type { ModelRef } from '../../harness/schema/backend.ts'
import { resolveWorkerPython } from '../../harness/backend/worker/environment.ts'
import { resolveModel } from '../../harness/models/hub/model.ts'

const SMALL_MODEL = {
  name: 'HuggingFaceTB/SmolLM2-135M-Instruct',
  revision: '12fd25f77366fa6b3b4b768ec3050bf629380bac',
}

/** The shapes in random_model.py. */
export type RandomModelShape = '7b' | '1b' | '0.5b'

/**
 * Calls `callback` with a model and a temporary directory. CLAIMCHECK_MODEL overrides the model with a local
 * directory.
 */
export async function withModel<Result>(
  size: 'small' | RandomModelShape,
  callback: (model: ModelRef, temporaryDirectory: string) => Promise<Result>,
): Promise<Result> {
  const temporaryDirectory = await mkdtemp(join(tmpdir(), 'claimcheck-bench-'))
  const modelOverride = process.env.CLAIMCHECK_MODEL
  try {
    if (size === 'small' && !modelOverride) return await callback(SMALL_MODEL, temporaryDirectory)
    const name = modelOverride
      ? resolve(modelOverride)
      : await writeRandomModel(join(temporaryDirectory, 'random-weights'), size as RandomModelShape)
    return await callback({ name, revision: 'local' }, temporaryDirectory)
  } finally {
    await rm(temporaryDirectory, { recursive: true, force: true })
  }
}

async function writeRandomModel(directory: string, shape: RandomModelShape): Promise<string> {
  const smallModel = await resolveModel(SMALL_MODEL, directory)
  await mkdir(directory)
  for (const file of ['tokenizer.json', 'tokenizer_config.json'])
    await writeFile(join(directory, file), (await smallModel.read(file))!)
  execFileSync(await resolveWorkerPython(), [join(import.meta.dirname, 'random_model.py'), directory, shape])
  return directory
}
