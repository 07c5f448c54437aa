import { existsSync } from 'node:fs'
import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import type { Turn } from '../schema/conversation.ts'
import { substituteReplies, type Replies } from '../schema/replies.ts'
import type { Model } from '../models/hub/model.ts'
import type { CellRequest } from '../schema/cell-request.ts'
import type { Cell } from '../schema/observation.ts'
import type { ModelResolver } from './model-resolver.ts'
import { getReadingHandler } from './readings/index.ts'

type PromptEncoder = (turns: readonly Turn[]) => number[]

/**
 * Compares the prompts and decoding of a cell that claimcheck 0.1.0 recorded with the current ones. That release
 * ignored an adapter's tokenizer and template, the generation prompt, and generation_config.json.
 */
export class Version1Prompts {
  readonly #resolver: ModelResolver
  readonly #onNotice: (message: string) => void
  readonly #cachedModels = new Map<string, Promise<Model | undefined>>()
  readonly #encoders = new Map<Model, Promise<PromptEncoder>>()
  readonly #unverifiedDirectories = new Set<string>()

  constructor(resolver: ModelResolver, onNotice: (message: string) => void) {
    this.#resolver = resolver
    this.#onNotice = onNotice
  }

  /** Describes the difference. Returns undefined if there is none, or if the model's files are not available locally. */
  async findDifference(
    request: CellRequest,
    { provenance: { model: name, revision = '' } }: Cell,
    localModel: Model | undefined,
    replies: Replies,
  ): Promise<string | undefined> {
    const adapter = await this.#resolver.findLocalAdapter(request)
    const model =
      localModel ??
      (await this.#cachedModels.getOrInsertComputed(`${name}@${revision}`, () =>
        findCachedModel(name, revision),
      ))
    if (!model) {
      if (adapter && !this.#unverifiedDirectories.has(adapter.directory) && hasTokenizer(adapter.directory)) {
        this.#unverifiedDirectories.add(adapter.directory)
        this.#onNotice(
          `Arm "${request.armName}" was recorded by claimcheck 0.1.0, which ignored the adapter's tokenizer and chat ` +
            `template. They cannot be compared with those of ${name}, which is not on this machine. Record it again.`,
        )
      }
      return undefined
    }

    const adapterFiles = adapter && this.#resolver.getDirectory(adapter)
    const chat = await this.#resolver.loadChat({ model, adapterFiles })
    if (getReadingHandler(request.reading).usesCheckpointDecoding?.(request.reading, chat))
      return `without the decoding parameters in generation_config.json, ${JSON.stringify(chat.decoding)}`
    const encode = await this.#encoders.getOrInsertComputed(model, createVersion1Encoder)
    // Templates branch on roles, so one probe for each sequence of roles shows a difference.
    const probes = new Map(
      request.probes.value.map((probe) => [probe.messages.map(({ role }) => role).join(), probe]),
    )
    const changedProbe = probes.values().find(({ messages }) => {
      const turns = substituteReplies(messages, replies)
      return !isDeepStrictEqual(encode(turns), chat.encodePrompt(turns))
    })
    return (
      changedProbe &&
      `on a prompt that differs from the one that the model is served with (probe ${changedProbe.id})`
    )
  }
}

const hasTokenizer = (directory: string): boolean =>
  ['chat_template.jinja', 'tokenizer_config.json', 'tokenizer.json'].some((file) =>
    existsSync(join(directory, file)),
  )

/** Returns the Hub model if its tokenizer is in the Hub cache. Makes no network request. */
async function findCachedModel(name: string, revision: string): Promise<Model | undefined> {
  const snapshot = new (await import('../models/hub/snapshot.ts')).Snapshot(name, revision)
  if (!snapshot.hasFile('tokenizer.json') || !snapshot.hasFile('config.json')) return undefined
  return {
    ref: { name, revision },
    read: async (file) =>
      snapshot.hasFile(file) ? readFile(join(snapshot.directory, file), 'utf8') : undefined,
  }
}

/** Encodes prompts as 0.1.0 did: rendered with a complete assistant turn, and truncated after that turn's text. */
async function createVersion1Encoder(model: Model): Promise<PromptEncoder> {
  const [{ readTokenizerFiles }, { compileChatTemplate, createPlainTemplate }, { Vocabulary }] =
    await Promise.all([
      import('../models/tokens/tokenizer-files.ts'),
      import('../models/tokens/template.ts'),
      import('../models/tokens/vocabulary.ts'),
    ])
  const { tokenizer, template, specialTokens } = await readTokenizerFiles(model)
  const vocabulary = new Vocabulary(tokenizer)
  const compiled =
    template === undefined
      ? createPlainTemplate(vocabulary.getPrefixText())
      : compileChatTemplate(template, specialTokens, model.ref.name)
  const marker = '\u{F0000}mark\u{F0000}'
  return (turns) => {
    const last = turns.at(-1)!
    const [history, prefill] = last.role === 'assistant' ? [turns.slice(0, -1), last.content] : [turns, '']
    const rendered = compiled.render(
      [...history, { role: 'assistant', content: prefill + marker }],
      false,
      {},
    )
    const text = rendered.slice(0, rendered.lastIndexOf(marker))
    // A space that the template puts before the assistant's text belongs to that text's first token.
    return vocabulary.encode(prefill === '' ? text.replace(/ $/, '') : text)
  }
}
