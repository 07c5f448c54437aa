import { existsSync } from 'node:fs'
import { readdir, readFile } from 'node:fs/promises'
import { join } from 'node:path'
import type { ModelRef } from '../../schema/backend.ts'
import { computeDigest } from '../../util/digest.ts'
import { ClaimcheckError, getErrorMessage } from '../../util/errors.ts'
import { isOffline } from './environment.ts'
import { computeFileDigests, resolveLocalDirectory, readOptionalFile } from './local-directory.ts'
import { Snapshot } from './snapshot.ts'

export interface Model {
  ref: ModelRef
  /** Returns the text of one of the model's files, or undefined if the file does not exist. */
  read(file: string): Promise<string | undefined>
}

/** The files of a model directory that can affect a result. The worker's model_revision.py hashes the same. */
const MODEL_FILES =
  /\.(safetensors|gguf|jinja|index\.json)$|^(pytorch_model.*\.bin|(generation_)?config\.json|tokenizer.*|special_tokens_map\.json)$/

/** Pins a directory (relative to `root`) to a digest of its files, or a Hub id to a commit. */
export async function resolveModel(
  { name, revision }: { name: string; revision?: string | undefined },
  root: string,
): Promise<Model> {
  const directory = resolveLocalDirectory(name, root)
  if (directory !== undefined) return resolveLocalModel(directory, revision)
  return createHubModel(await Snapshot.resolve(name, revision ?? 'main', 'config.json', { allowStale: true }))
}

/** Parses one of the model's JSON files. Returns undefined if the file does not exist. */
export async function readModelJson<Shape>(model: Model, file: string): Promise<Shape | undefined> {
  const text = await model.read(file)
  try {
    return text === undefined ? undefined : (JSON.parse(text) as Shape)
  } catch (error) {
    throw new ClaimcheckError(
      'UNREADABLE_MODEL_FILE',
      `${file} of ${model.ref.name} is not valid JSON: ${getErrorMessage(error)}`,
    )
  }
}

/** Returns the names of the model's safetensors files. */
export async function listWeightFiles(model: Model): Promise<string[]> {
  const index = await readModelJson<{ weight_map: Record<string, string> }>(
    model,
    'model.safetensors.index.json',
  )
  return index ? [...new Set(Object.values(index.weight_map))] : ['model.safetensors']
}

async function resolveLocalModel(directory: string, pinnedRevision: string | undefined): Promise<Model> {
  const hasFile = (file: string): boolean => existsSync(join(directory, file))
  if (!hasFile('config.json')) {
    const cause = hasFile('adapter_config.json') ? 'contains an adapter' : 'has no config.json'
    throw new ClaimcheckError('NOT_A_MODEL', `${directory} is not a model: it ${cause}.`)
  }
  const revision = computeDigest(await computeFileDigests(directory, MODEL_FILES))
  if (pinnedRevision !== undefined && pinnedRevision !== revision) {
    throw new ClaimcheckError(
      'INVALID_REVISION',
      `revision "${pinnedRevision}" does not match the digest of the files in the directory ${directory}, ` +
        `which is ${revision}. Omit the revision, or set it to that digest.`,
    )
  }
  return {
    ref: { name: directory, revision },
    read: (file) => readOptionalFile(join(directory, file)),
  }
}

/**
 * Returns true if a snapshot with no cached file list has every file that transformers loads. Weights are
 * downloaded after the text files, so their presence rules out an interrupted download of those.
 */
async function isFullyCached(snapshot: Snapshot): Promise<boolean> {
  if (!snapshot.hasFile('tokenizer.json') || (await snapshot.readFileList())) return false
  return (await readdir(snapshot.directory)).some((file) => /^model.*\.safetensors$/.test(file))
}

function createHubModel(snapshot: Snapshot): Model {
  return {
    ref: { name: snapshot.repository, revision: snapshot.commit },
    async read(file) {
      if (isOffline() && !snapshot.hasFile(file) && (await isFullyCached(snapshot))) return undefined
      const path = await snapshot.fetchFile(file)
      return path === undefined ? undefined : readFile(path, 'utf8')
    },
  }
}
