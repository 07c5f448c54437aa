import { isDeepStrictEqual } from 'node:util'
import type { Model } from '../hub/model.ts'
import { ClaimcheckError } from '../../util/errors.ts'
import { runWithErrorContext } from './error-context.ts'

/** The text files of a model or an adapter. `read` returns undefined for a missing file. */
export interface Directory {
  name: string
  read(file: string): Promise<string | undefined>
}

/** The checkpoint's decoding parameters. A parameter with its neutral value is absent. */
export interface DecodingDefaults {
  topP?: number
  topK?: number
  repetitionPenalty?: number
}

export interface AddedToken {
  id: number
  content: string
  special?: boolean
  normalized?: boolean
  lstrip?: boolean
}

export interface TokenizerJson {
  added_tokens: AddedToken[]
  pre_tokenizer: PreTokenizerJson | null
  model?: { vocab: Record<string, number> }
}

export interface PreTokenizerJson {
  type: string
  pretokenizers?: PreTokenizerJson[]
  [option: string]: unknown
}

/** The tokenizer and generation settings of a model's files, merged in transformers' order of precedence. */
export interface TokenizerFiles {
  tokenizer: TokenizerJson
  /** The name of the model or adapter that has the tokenizer.json. */
  tokenizerSourceName: string
  template: string | undefined
  /** The template named "tool_use", which replaces `template` in a conversation with tools. */
  toolTemplate: string | undefined
  templateSource: 'model' | 'adapter' | 'none'
  /** Special tokens by name, such as `bos_token`. They are passed to the template as variables. */
  specialTokens: Record<string, string>
  /** The tokens that end a generation. */
  eos: number[]
  decoding: DecodingDefaults
  maxLength: number | undefined
}

interface DirectoryFiles {
  tokenizer: TokenizerJson | undefined
  settings: TokenizerConfig | undefined
  template: string | undefined
  toolTemplate: string | undefined
  /** The added tokens that are declared outside tokenizer.json. */
  addedTokens: AddedToken[]
}

interface GenerationConfig {
  eos_token_id?: number | number[] | null
  top_p?: number | null
  top_k?: number | null
  repetition_penalty?: number | null
}

interface ModelConfig extends GenerationConfig {
  text_config?: ModelConfig
  vision_config?: object
  bos_token_id?: number | null
  max_position_embeddings?: number
  n_positions?: number
  max_seq_len?: number
  seq_length?: number
}

interface TokenizerConfig {
  tokenizer_class?: string
  /** A list of tokens, or tokens by name. */
  extra_special_tokens?: object | null
  additional_special_tokens?: object | null
  chat_template?: string | { name: string; template: string }[] | null
  added_tokens_decoder?: Record<string, Omit<AddedToken, 'id'>>
}

/** Reads the model's tokenizer files. The adapter's tokenizer and chat template, if present, each override them. */
export async function readTokenizerFiles(model: Model, adapter?: Directory): Promise<TokenizerFiles> {
  const { name, revision } = model.ref
  const base: Directory = { name, read: (file) => model.read(file) }
  const rootConfig = await readJsonFile<ModelConfig>(base, 'config.json')
  if (!rootConfig)
    throw new ClaimcheckError(
      'NOT_A_MODEL',
      `${name} has no config.json at ${revision}. Check the name and revision.`,
    )
  const generationConfig = await readJsonFile<GenerationConfig>(base, 'generation_config.json')
  const isMultimodal = rootConfig.text_config !== undefined || rootConfig.vision_config !== undefined
  const [baseFiles, adapterFiles] = await Promise.all([
    readDirectory(base, isMultimodal),
    adapter && readDirectory(adapter, isMultimodal),
  ])
  const tokenizer = adapterFiles?.tokenizer ?? baseFiles.tokenizer
  if (!tokenizer) throw createMissingTokenizerError(name)
  if (adapter && !adapterFiles?.tokenizer) await assertSameVocabulary(adapter, base, tokenizer)
  const settings = adapterFiles?.settings ?? baseFiles.settings ?? {}
  const config = { ...rootConfig.text_config, ...rootConfig }
  const specialTokens = getSpecialTokens(settings, config, tokenizer)
  // The model's added ids do not apply to another tokenizer.json.
  const configuredTokens = [
    ...(adapterFiles?.tokenizer ? [] : baseFiles.addedTokens),
    ...(adapterFiles?.addedTokens ?? []),
  ]
  const extraTokens = settings.extra_special_tokens ?? settings.additional_special_tokens
  const specialTokenTexts = Object.values({ ...specialTokens, ...extraTokens }).flatMap(
    (token) => getTokenText(token) ?? [],
  )
  const template = adapterFiles?.template ?? baseFiles.template
  return {
    tokenizer: {
      ...tokenizer,
      added_tokens: mergeAddedTokens(tokenizer, configuredTokens, specialTokenTexts),
    },
    tokenizerSourceName: adapterFiles?.tokenizer ? adapter!.name : name,
    template,
    toolTemplate: (adapterFiles?.template ? adapterFiles : baseFiles).toolTemplate,
    templateSource: template === undefined ? 'none' : adapterFiles?.template ? 'adapter' : 'model',
    specialTokens,
    eos: [generationConfig?.eos_token_id ?? config.eos_token_id ?? []].flat(),
    decoding: getDecodingDefaults(generationConfig ?? config),
    maxLength:
      config.max_position_embeddings ?? config.n_positions ?? config.max_seq_len ?? config.seq_length,
  }
}

async function readDirectory(directory: Directory, isMultimodal: boolean): Promise<DirectoryFiles> {
  const [settings, legacySettings, jinjaTemplate] = await Promise.all([
    readJsonFile<TokenizerConfig>(directory, 'tokenizer_config.json'),
    readJsonFile<object>(directory, 'special_tokens_map.json'),
    directory.read('chat_template.jinja'),
  ])
  const template = jinjaTemplate || getDefaultTemplate(settings ?? {}, directory.name)
  // A multimodal checkpoint may keep its only template in the processor's file.
  const processorConfig =
    template || !isMultimodal
      ? undefined
      : await readJsonFile<TokenizerConfig>(directory, 'chat_template.json')
  // Read last, so that a cached tokenizer.json implies that the files above were fetched.
  const tokenizer = await readJsonFile<TokenizerJson>(directory, 'tokenizer.json')
  const addedTokensById = settings?.added_tokens_decoder
  const legacyIds =
    addedTokensById || tokenizer
      ? {}
      : await readJsonFile<Record<string, number>>(directory, 'added_tokens.json')
  return {
    tokenizer,
    settings: addedTokensById || !legacySettings ? settings : { ...settings, ...legacySettings },
    template: template ?? getDefaultTemplate(processorConfig ?? {}, directory.name),
    toolTemplate:
      !jinjaTemplate && Array.isArray(settings?.chat_template)
        ? settings.chat_template.find(({ name }) => name === 'tool_use')?.template
        : undefined,
    addedTokens: [
      ...Object.entries(legacyIds ?? {}).map(([content, id]) => ({ id, content })),
      ...Object.entries(addedTokensById ?? {}).map(([id, token]) => ({ ...token, id: +id })),
    ],
  }
}

async function readJsonFile<Shape>(directory: Directory, file: string): Promise<Shape | undefined> {
  const text = await directory.read(file)
  if (text === undefined) return undefined
  return runWithErrorContext(
    'UNREADABLE_MODEL_FILE',
    `${file} of ${directory.name} is not valid JSON`,
    () => JSON.parse(text) as Shape,
  )
}

function createMissingTokenizerError(name: string): ClaimcheckError {
  return new ClaimcheckError(
    'MISSING_TOKENIZER',
    `${name} has no tokenizer.json. Write one into its directory with ` +
      'AutoTokenizer.from_pretrained(directory).save_pretrained(directory).',
  )
}

/** An adapter saved with a slow tokenizer can use the model's tokenizer.json only if it has that vocabulary. */
async function assertSameVocabulary(
  adapter: Directory,
  base: Directory,
  { model }: TokenizerJson,
): Promise<void> {
  const [vocabulary, sentencePiece] = await Promise.all([
    readJsonFile<Record<string, number>>(adapter, 'vocab.json'),
    adapter.read('tokenizer.model'),
  ])
  if (
    (vocabulary && !isDeepStrictEqual(vocabulary, model?.vocab)) ||
    (sentencePiece !== undefined && sentencePiece !== (await base.read('tokenizer.model')))
  )
    throw createMissingTokenizerError(adapter.name)
}

function getDecodingDefaults({ top_p, top_k, repetition_penalty }: GenerationConfig): DecodingDefaults {
  return {
    ...(typeof top_p === 'number' && top_p < 1 && { topP: top_p }),
    ...(typeof top_k === 'number' && top_k > 0 && { topK: top_k }),
    ...(typeof repetition_penalty === 'number' &&
      repetition_penalty !== 1 && { repetitionPenalty: repetition_penalty }),
  }
}

function getTokenText(token: unknown): string | undefined {
  const content = (token as Partial<AddedToken> | null)?.content ?? token
  return typeof content === 'string' && content ? content : undefined
}

function getSpecialTokens(
  settings: TokenizerConfig,
  config: ModelConfig,
  { added_tokens: addedTokens = [] }: TokenizerJson,
): Record<string, string> {
  // Old checkpoints such as GPT-2 leave these to the tokenizer's class. config.json has their ids.
  const defaults = !settings.tokenizer_class &&
    !('eos_token' in settings) && {
      bos_token: addedTokens.find(({ id }) => id === config.bos_token_id),
      eos_token: addedTokens.find(({ id }) => id === config.eos_token_id),
    }
  const entries = Object.entries({ ...defaults, ...settings, ...settings.extra_special_tokens })
  return Object.fromEntries(
    entries.flatMap(([key, token]) => {
      const content = key.endsWith('_token') ? getTokenText(token) : undefined
      return content === undefined ? [] : [[key, content]]
    }),
  )
}

/** tokenizer_config.json may add tokens that tokenizer.json lacks, and overrides those that it has. */
function mergeAddedTokens(
  { added_tokens: addedTokens = [], model }: TokenizerJson,
  configuredTokens: AddedToken[],
  specialTokens: string[],
): AddedToken[] {
  const tokens = new Map([...addedTokens, ...configuredTokens].map((token) => [token.content, token]))
  for (const content of specialTokens) {
    const id = tokens.get(content)?.id ?? model?.vocab[content]
    if (id !== undefined) tokens.set(content, { ...tokens.get(content), id, content, special: true })
  }
  return [...tokens.values()]
}

function getDefaultTemplate(
  { chat_template: templates }: TokenizerConfig,
  model: string,
): string | undefined {
  if (!Array.isArray(templates)) return templates || undefined
  const defaultEntry = templates.find(({ name }) => name === 'default')
  if (defaultEntry) return defaultEntry.template
  const names = templates.map(({ name }) => name).join(', ')
  throw new ClaimcheckError(
    'INVALID_CHAT_TEMPLATE',
    `${model} has the chat templates ${names}, but none named "default".`,
  )
}
