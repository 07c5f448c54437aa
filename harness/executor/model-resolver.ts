import { readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import type { AdapterRef } from '../schema/backend.ts'
import type { Adapter, BaseMatch } from '../models/hub/adapter.ts'
import { computeFileDigests, findDirectory } from '../models/hub/local-directory.ts'
import type { Model } from '../models/hub/model.ts'
import { getTemplateFields, type LocalContent } from '../schema/definition-keys.ts'
import { type AdapterSource, type CellRequest } from '../schema/cell-request.ts'
import { computeDigest } from '../util/digest.ts'
import { ClaimcheckError, getErrorCode, getErrorMessage } from '../util/errors.ts'
import type { Chat } from '../models/tokens/chat.ts'
import type { Directory } from '../models/tokens/tokenizer-files.ts'

/** The base model of a cell, and its adapter unless that is yet to be trained. */
export interface ResolvedModel {
  model: Model
  adapter?: AdapterRef
  /** The adapter's directory, which may have a tokenizer and a chat template. */
  adapterFiles?: Directory
  baseMatch?: BaseMatch
}

/** The files of an adapter's directory that can change its token ids or its decoding. */
const TOKENIZER_FILES =
  /^(tokenizer.*|chat_template\..*|(special_tokens_map|added_tokens|generation_config)\.json)$/

/** Resolves models, adapters and tokenizers, and caches them for one run. */
export class ModelResolver {
  readonly #root: string
  readonly #models = new Map<string, Promise<Model>>()
  readonly #resolvedModels = new Map<string, Promise<ResolvedModel>>()
  readonly #adapters = new Map<string, Promise<Adapter>>()
  readonly #directories = new WeakMap<Adapter, Directory>()
  readonly #tokenizerDigests = new WeakMap<Adapter, Promise<string>>()
  readonly #chats = new Map<object, Map<string, Promise<Chat>>>()

  constructor(root: string) {
    this.#root = root
  }

  async resolveRequest({
    study,
    model,
    modelFrom,
    arm: { value: arm },
  }: CellRequest): Promise<ResolvedModel> {
    if (arm.kind === 'adapter') {
      const key = JSON.stringify([model, modelFrom, arm, this.#getLastChangeTime(arm)])
      return this.#resolvedModels.getOrInsertComputed(key, () =>
        this.#resolveWithAdapter(arm, { model, modelFrom }),
      )
    }
    if (model) return { model: await this.#resolveModel(model) }
    if (modelFrom) return { model: (await this.#resolveWithAdapter(modelFrom, {})).model }
    throw new ClaimcheckError(
      'MISSING_MODEL',
      `Study "${study}" has no \`model\`. Pass a Hub id or a directory: study({ model }).`,
    )
  }

  /** Loads the tokenizer and chat template that a server would use for this model and adapter. */
  loadChat({ model, adapterFiles }: ResolvedModel, variables?: CellRequest['template']): Promise<Chat> {
    const chats = this.#chats.getOrInsertComputed(adapterFiles ?? model, () => new Map())
    return chats.getOrInsertComputed(JSON.stringify([model.ref, getTemplateFields(variables)]), async () =>
      (await import('../models/tokens/chat.ts')).loadChat(model, { adapter: adapterFiles, variables }),
    )
  }

  /** Returns the same object for each call with `adapter`, so that its chat template is loaded once. */
  getDirectory(adapter: Adapter): Directory {
    return this.#directories.getOrInsertComputed(adapter, ({ directory, read }) => ({
      name: directory,
      read,
    }))
  }

  /** Returns the model if `source.name` is a local directory. Makes no network request. */
  async findLocalModel(source: CellRequest['model']): Promise<Model | undefined> {
    return source && findDirectory(source.name, this.#root) ? this.#resolveModel(source) : undefined
  }

  /** Returns the arm's adapter if it is in a local directory. Makes no network request. */
  async findLocalAdapter({ arm: { value: arm } }: CellRequest): Promise<Adapter | undefined> {
    return arm.kind === 'adapter' && findDirectory(arm.source, this.#root)
      ? this.#resolveAdapter(arm)
      : undefined
  }

  async getLocalContent(request: CellRequest): Promise<LocalContent> {
    const model = await this.findLocalModel(request.model)
    const adapter = await this.findLocalAdapter(request)
    const tokenizer =
      adapter &&
      (await this.#tokenizerDigests.getOrInsertComputed(adapter, async () =>
        computeDigest(await computeFileDigests(adapter.directory, TOKENIZER_FILES)),
      ))
    return {
      model: model?.ref.revision,
      adapter: adapter && { weights: adapter.digest, tokenizer: tokenizer! },
    }
  }

  /** Returns the latest ctime of a local adapter's files, or 0 for an adapter on the Hub. */
  #getLastChangeTime({ source, subfolder = '' }: AdapterSource): number {
    const root = findDirectory(source, this.#root)
    const directory = root && findDirectory(join(root, subfolder), root)
    if (!directory) return 0
    const files = readdirSync(directory).filter(
      (file) => file.startsWith('adapter_') || TOKENIZER_FILES.test(file),
    )
    return Math.max(
      0,
      ...files.map((file) => statSync(join(directory, file), { throwIfNoEntry: false })?.ctimeMs ?? 0),
    )
  }

  #resolveAdapter(source: AdapterSource): Promise<Adapter> {
    return this.#adapters.getOrInsertComputed(
      JSON.stringify([source, this.#getLastChangeTime(source)]),
      async () => (await import('../models/hub/adapter.ts')).resolveAdapter(source, this.#root),
    )
  }

  #resolveModel(source: NonNullable<CellRequest['model']>): Promise<Model> {
    return this.#models.getOrInsertComputed(JSON.stringify(source), async () =>
      (await import('../models/hub/model.ts')).resolveModel(source, this.#root),
    )
  }

  /** Resolves the base model that the adapter's config names. */
  async #resolveBaseModel(source: AdapterSource): Promise<Model> {
    const { baseModel: name, baseRevision: revision } = await this.#resolveAdapter(source)
    if (name) return this.#resolveModel({ name, revision })
    throw new ClaimcheckError(
      'MISSING_MODEL',
      `The config of adapter ${source.source} does not name its base model. Set the study's \`model\`, or pass --model.`,
    )
  }

  async #resolveWithAdapter(
    source: AdapterSource,
    { model: modelSource, modelFrom }: Pick<CellRequest, 'model' | 'modelFrom'>,
  ): Promise<ResolvedModel> {
    const { assertSameBase } = await import('../models/hub/adapter.ts')
    const adapter = await this.#resolveAdapter(source)
    // Two adapters that are compared must share one base model, or their difference would include that of the models.
    const otherSource = modelSource ? undefined : modelFrom
    const model = otherSource
      ? (await this.#resolveWithAdapter(otherSource, {})).model
      : await (modelSource ? this.#resolveModel(modelSource) : this.#resolveBaseModel(source))
    // Without `model`, an adapter that names no base model cannot be verified against the other adapter's.
    if (otherSource && !adapter.baseModel) await this.#resolveBaseModel(source)
    const { assumeBase } = source
    const baseMatch = await assertSameBase(adapter, model, this.#root, { assumeBase }).catch(
      (error: unknown) => {
        if (!otherSource) throw error
        throw new ClaimcheckError(
          getErrorCode(error),
          `${source.source} and ${otherSource.source} can be compared only on the same base model. ${getErrorMessage(error)}`,
        )
      },
    )
    const { digest, directory } = adapter
    return { model, adapter: { digest, directory }, adapterFiles: this.getDirectory(adapter), baseMatch }
  }
}
