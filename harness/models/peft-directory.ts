import { createReadStream } from 'node:fs'
import { mkdir, open, readdir, rm, writeFile } from 'node:fs/promises'
import { isAbsolute, join } from 'node:path'
import type { AdapterRef } from '../schema/backend.ts'
import { ADAPTER_FILES } from '../util/adapter-digest.ts'
import { ClaimcheckError, formatTruncatedList, getErrorMessage } from '../util/errors.ts'
import { readJson } from '../util/files.ts'
import { type Model, readModelJson } from './hub/model.ts'
import { readTokenizerFiles } from './tokens/tokenizer-files.ts'

const [CONFIG_FILE, WEIGHTS_FILE] = ADAPTER_FILES
/** A directory that contains these files would be mistaken for a full model. */
const MODEL_CONFIG_FILES = ['config.json', 'generation_config.json']

/** Throws unless `directory` is absent or empty. */
export async function assertEmptyDirectory(directory: string): Promise<void> {
  const createError = (cause: string): ClaimcheckError =>
    new ClaimcheckError(
      'OUTPUT_PATH_EXISTS',
      `${directory} ${cause}. Pass a new or empty directory as --out.`,
    )
  const entries = await readdir(directory).catch((error: NodeJS.ErrnoException) => {
    if (error.code === 'ENOENT') return []
    throw createError(
      error.code === 'ENOTDIR' ? 'is a file or is below one' : `is unreadable (${error.code})`,
    )
  })
  if (entries.length > 0) throw createError(`already contains ${formatTruncatedList(entries, 3)}`)
}

/** Returns the checkpoint's class if it wraps a language model. An adapter's weight names then include the wrapper. */
export async function findWrapperClass(model: Model): Promise<string | undefined> {
  const config = await readModelJson<{ architectures?: string[]; text_config?: object }>(model, 'config.json')
  const [architecture] = config?.architectures ?? []
  return config?.text_config && !architecture?.endsWith('ForCausalLM') ? architecture : undefined
}

/** Returns the text of each file that encoding reads from `model`, by name. */
async function collectTokenizerFiles(model: Model): Promise<Map<string, string>> {
  const files = new Map<string, string>()
  const { template } = await readTokenizerFiles({
    ...model,
    async read(file) {
      const text = await model.read(file)
      if (text !== undefined && !MODEL_CONFIG_FILES.includes(file)) files.set(file, text)
      return text
    },
  })
  // AutoTokenizer does not read a processor's chat_template.json.
  if (template !== undefined && files.delete('chat_template.json')) files.set('chat_template.jinja', template)
  return files
}

/** The stored config names no local base and no revision, so that its digest is the same on every machine. */
function serializeConfig(adapter: AdapterRef, { ref: { name, revision } }: Model): string {
  const config = {
    ...(readJson(join(adapter.directory, CONFIG_FILE)) as object),
    base_model_name_or_path: name,
    revision: isAbsolute(name) ? null : revision,
  }
  return `${JSON.stringify(config, undefined, 2)}\n`
}

/** Writes the adapter, its tokenizer and its card, and returns the file names. A failure removes the written files. */
export async function writePeftDirectory(
  directory: string,
  { adapter, model, card }: { adapter: AdapterRef; model: Model; card: string },
): Promise<string[]> {
  const texts = await collectTokenizerFiles(model)
  // The config is written last, so that PEFT cannot load the directory of a killed export.
  texts.set('README.md', card).set(CONFIG_FILE, serializeConfig(adapter, model))
  await assertEmptyDirectory(directory)
  const files: string[] = []
  try {
    await mkdir(directory, { recursive: true })
    for (const file of [WEIGHTS_FILE, ...texts.keys()]) {
      await using handle = await open(join(directory, file), 'wx')
      files.push(file)
      await writeFile(handle, texts.get(file) ?? createReadStream(join(adapter.directory, file)))
    }
    return files
  } catch (error) {
    await Promise.all(files.map((file) => rm(join(directory, file), { force: true })))
    throw new ClaimcheckError('EXPORT_NOT_WRITTEN', `Cannot write to ${directory}: ${getErrorMessage(error)}`)
  }
}
