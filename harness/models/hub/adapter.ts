import { existsSync } from 'node:fs'
import { readdir, readFile } from 'node:fs/promises'
import { join, posix } from 'node:path'
import { computeAdapterDigest } from '../../util/adapter-digest.ts'
import type { AdapterRef } from '../../schema/backend.ts'
import { ClaimcheckError, getErrorMessage, formatTruncatedList } from '../../util/errors.ts'
import { resolveLocalDirectory, readOptionalFile } from './local-directory.ts'
import { requestHubFile } from './request.ts'
import { isContainedPath, Snapshot } from './snapshot.ts'
import type { AdapterSource } from '../../schema/cell-request.ts'

export { assertSameBase, type BaseMatch } from './same-base.ts'

export interface Adapter extends AdapterRef {
  /** The base model that adapter_config.json names. */
  baseModel?: string
  baseRevision?: string
  config: Record<string, unknown>
  /** Returns the text of a file in the adapter's directory, or undefined if the file does not exist. */
  read(file: string): Promise<string | undefined>
}

/** An adapter's directory, on disk or in the Hub cache. Both methods return whether the file exists. */
interface AdapterLocation {
  directory: string
  fetchFile(file: string): Promise<boolean>
  hasFile(file: string): Promise<boolean>
}

const CONFIG_FILE = 'adapter_config.json'
const WEIGHTS_FILE = 'adapter_model.safetensors'
const PICKLE_FILE = 'adapter_model.bin'

/** Finds or downloads a LoRA adapter, and pins it to a digest of its files. */
export async function resolveAdapter(adapterSource: AdapterSource, root: string): Promise<Adapter> {
  const subfolder = (adapterSource.subfolder ?? '').replace(/^\.(\/|$)|\/+$/g, '')
  if (subfolder && !isContainedPath(subfolder)) {
    throw new ClaimcheckError(
      'INVALID_SUBFOLDER',
      `subfolder must be a path inside ${adapterSource.source}, but is "${subfolder}".`,
    )
  }
  const name = posix.join(adapterSource.source, subfolder)
  const localDirectory = resolveLocalDirectory(adapterSource.source, root)
  if (localDirectory !== undefined && adapterSource.revision !== undefined) {
    throw new ClaimcheckError(
      'INVALID_REVISION',
      `revision "${adapterSource.revision}" does not apply to the local directory ${localDirectory}. Remove the revision.`,
    )
  }
  const location =
    localDirectory === undefined
      ? await resolveHubLocation(adapterSource, subfolder)
      : createLocalLocation(join(localDirectory, subfolder))

  if (!(await location.fetchFile(CONFIG_FILE))) {
    throw new ClaimcheckError(
      'NOT_AN_ADAPTER',
      `${name} is not a PEFT adapter: it has no ${CONFIG_FILE}.${await describeNestedAdapters(location)}`,
    )
  }
  const config = await readConfig(location.directory, name)
  if (!(await location.fetchFile(WEIGHTS_FILE))) {
    if (!(await location.hasFile(PICKLE_FILE)))
      throw new ClaimcheckError('MISSING_ADAPTER_WEIGHTS', `The adapter ${name} has no ${WEIGHTS_FILE}.`)
    throw new ClaimcheckError(
      'PICKLED_ADAPTER',
      `The adapter ${name} has only ${PICKLE_FILE}, a pickle, which can execute code when loaded. ` +
        'If you trust it, load it with PEFT and save it again with save_pretrained(), which writes safetensors.',
    )
  }
  const { base_model_name_or_path: baseModel, revision: baseRevision } = config
  return {
    digest: await computeAdapterDigest(location.directory),
    directory: location.directory,
    ...(typeof baseModel === 'string' && baseModel && { baseModel }),
    ...(typeof baseRevision === 'string' && baseRevision && { baseRevision }),
    config,
    async read(file) {
      await location.fetchFile(file)
      return readOptionalFile(join(location.directory, file))
    },
  }
}

function createLocalLocation(directory: string): AdapterLocation {
  const hasFile = async (file: string): Promise<boolean> => existsSync(join(directory, file))
  return { directory, fetchFile: hasFile, hasFile }
}

async function resolveHubLocation(
  { source, revision = 'main' }: AdapterSource,
  subfolder: string,
): Promise<AdapterLocation> {
  const getRepositoryPath = (file: string): string => posix.join(subfolder, file)
  const snapshot = await Snapshot.resolve(source, revision, getRepositoryPath(CONFIG_FILE))
  return {
    directory: join(snapshot.directory, subfolder),
    fetchFile: async (file) => (await snapshot.fetchFile(getRepositoryPath(file))) !== undefined,
    hasFile: async (file) =>
      (await requestHubFile({ repository: source, revision: snapshot.commit, file: getRepositoryPath(file) }))
        .found,
  }
}

/** Returns a sentence that lists the subdirectories with an adapter, such as a trainer's checkpoints. */
async function describeNestedAdapters({ directory }: AdapterLocation): Promise<string> {
  const entries = await readdir(directory).catch(() => [])
  const subdirectories = entries.filter((entry) => existsSync(join(directory, entry, CONFIG_FILE)))
  return subdirectories.length > 0
    ? ` These subdirectories contain an adapter: ${formatTruncatedList(subdirectories)}.`
    : ''
}

async function readConfig(directory: string, name: string): Promise<Record<string, unknown>> {
  let config: Record<string, unknown> | null
  try {
    config = JSON.parse(await readFile(join(directory, CONFIG_FILE), 'utf8')) as Record<
      string,
      unknown
    > | null
  } catch (error) {
    throw new ClaimcheckError(
      'UNREADABLE_MODEL_FILE',
      `${CONFIG_FILE} of ${name} is not valid JSON: ${getErrorMessage(error)}`,
    )
  }
  if (config?.peft_type !== 'LORA') {
    const actualType = config?.peft_type ? `is ${String(config.peft_type)}` : 'is missing'
    throw new ClaimcheckError(
      'UNSUPPORTED_ADAPTER_TYPE',
      `The peft_type of the adapter ${name} ${actualType}. Only LORA is supported.`,
    )
  }
  if (config.task_type && config.task_type !== 'CAUSAL_LM') {
    throw new ClaimcheckError(
      'UNSUPPORTED_ADAPTER_TYPE',
      `The task_type of the adapter ${name} is ${String(config.task_type)}. Only CAUSAL_LM is supported.`,
    )
  }
  return config
}
