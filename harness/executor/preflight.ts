import type { Chat } from '../models/tokens/chat.ts'
import { type Capability, hasCapability } from '../schema/backend-settings.ts'
import { type CellRequest, getTrainingRows } from '../schema/cell-request.ts'
import type { Reply } from '../schema/conversation.ts'
import { findLeakedProbes } from '../schema/leaks.ts'
import type { TrainingPlan } from '../schema/recipe.ts'
import { getReplyKey, listDistinctReplies, type Replies } from '../schema/replies.ts'
import type { BackendFingerprint } from '../schema/store-keys.ts'
import { computeDigest } from '../util/digest.ts'
import { ClaimcheckError, formatTruncatedList } from '../util/errors.ts'
import type { BackendPool } from './backend-pool.ts'
import { encodeProbes, encodeTraining } from './encode.ts'
import { readCachedReplies } from './frozen-replies.ts'
import type { ModelResolver, ResolvedModel } from './model-resolver.ts'
import type { EncodedProbe } from './readings/handler.ts'
import { getReadingHandler } from './readings/index.ts'

/** A cell encoded as token ids. Each pending frozen reply is encoded as placeholder text. */
export interface PreparedCell extends ResolvedModel {
  /** The arm's tokenizer and template. The base model is measured on the same token ids. */
  chat: Chat
  /** The base model's tokenizer and template if the cell has frozen replies, and otherwise `chat`. */
  replyChat: Chat
  encodedProbes: EncodedProbe[]
  plan?: TrainingPlan
  /** The text of the generated frozen replies that occur in the probes. */
  replies: Replies
  pendingReplies: Reply[]
}

const repliesByConversations = new WeakMap<object, Reply[]>()
const getDistinctReplies = (conversations: Parameters<typeof listDistinctReplies>[0]): Reply[] =>
  repliesByConversations.getOrInsertComputed(conversations, () => listDistinctReplies(conversations))

/** Validates and encodes cells without running any job on a back end. */
export class Preflight {
  readonly #pool: BackendPool
  readonly #resolver: ModelResolver
  readonly #encodedProbes = new Map<string, EncodedProbe[]>()
  readonly #plans = new Map<string, TrainingPlan>()

  constructor(pool: BackendPool, resolver: ModelResolver) {
    this.#pool = pool
    this.#resolver = resolver
  }

  /** `fingerprint` selects the cached frozen replies. If it is undefined, all replies are pending. */
  async prepareCell(
    request: CellRequest,
    fingerprint: BackendFingerprint | undefined,
  ): Promise<PreparedCell> {
    const { arm, probes } = request
    this.#assertCapabilities(request)
    const resolved = await this.#resolver.resolveRequest(request)
    const model = resolved.model.ref
    const chat = await this.#resolver.loadChat(resolved, request.template)
    const probeReplies = getDistinctReplies(probes.value)
    const rowReplies = getDistinctReplies(getTrainingRows(request))
    const replyChat =
      probeReplies.length + rowReplies.length > 0
        ? await this.#resolver.loadChat({ model: resolved.model }, request.template)
        : chat
    const readTexts = async (replies: Reply[]): Promise<Replies> =>
      fingerprint && replies.length > 0
        ? readCachedReplies(this.#pool.cache, fingerprint, { model, chat: replyChat, replies })
        : {}

    const probeTexts = await readTexts(probeReplies)
    const rowTexts = await readTexts(rowReplies)
    const encodedProbes = this.#encodedProbes.getOrInsertComputed(
      computeDigest([model, chat.digest, probes.digest, request.reading, request.rules, probeTexts]),
      () => encodeProbes(request, chat, probeTexts),
    )
    if (request.withBase && resolved.adapter)
      await this.#assertBaseHasTokens(request, resolved, chat, encodedProbes)
    const trainedArm = arm.value.kind === 'trained' ? arm.value : undefined
    const plan =
      trainedArm &&
      this.#plans.getOrInsertComputed(computeDigest([model, chat.digest, arm.digest, rowTexts]), () =>
        encodeTraining(request.armName, trainedArm, chat, rowTexts),
      )
    const pendingReplies = [...probeReplies, ...rowReplies].filter(
      (reply) => !(getReplyKey(reply) in probeTexts || getReplyKey(reply) in rowTexts),
    )
    return { ...resolved, chat, replyChat, encodedProbes, plan, replies: probeTexts, pendingReplies }
  }

  /** A comparison with the base model requires each id to denote the same token in both tokenizers. */
  async #assertBaseHasTokens(
    request: CellRequest,
    { model }: ResolvedModel,
    chat: Chat,
    encodedProbes: EncodedProbe[],
  ): Promise<void> {
    const baseChat = await this.#resolver.loadChat({ model }, request.template)
    if (baseChat.digest === chat.digest) return
    const ids = new Set([
      chat.endOfTurn,
      ...encodedProbes.flatMap(({ context, target }) => [...context, ...target]),
    ])
    const unknownIds = [...ids].filter((id) => baseChat.decode([id]) !== chat.decode([id]))
    if (unknownIds.length === 0) return
    throw new ClaimcheckError(
      'TOKEN_NOT_IN_BASE_MODEL',
      `Arm "${request.armName}" cannot be compared with the base model on probe set "${request.probesName}": its ` +
        `tokenizer encodes the probes with tokens that ${model.ref.name} lacks: ` +
        `${formatTruncatedList(unknownIds.map((id) => `${JSON.stringify(chat.decode([id]))} (id ${id})`))}. ` +
        'Use a measure that does not read the base model, such as emission() or logProb().',
    )
  }

  #assertCapabilities(request: CellRequest): void {
    const { settings, label } = this.#pool.getConnection(request)
    const { arm, armName, reading } = request
    const assertCapability = (capability: Capability, operation: string, fix: string): void => {
      if (hasCapability(settings, capability)) return
      const moduleFix =
        settings.kind === 'module'
          ? ` If the module supports this, add "${capability}" to its \`capabilities\`.`
          : ''
      throw new ClaimcheckError(
        'UNSUPPORTED_CAPABILITY',
        `The ${settings.kind} ${label} cannot ${operation}. ${fix}${moduleFix}`,
      )
    }
    if (arm.value.kind === 'trained') {
      const fix = 'Set its `backend` to a worker, or declare its trained directory with adapter().'
      assertCapability('train', `train arm "${armName}"`, fix)
    }
    for (const { capability, operation, fix } of getReadingHandler(reading).listRequirements(reading))
      assertCapability(capability, operation, fix)
  }
}

/** Rejects probes that are also training rows. It needs no model, so it also applies to cached and replayed cells. */
export function assertHeldOut(request: CellRequest): void {
  const rows = getTrainingRows(request)
  const leakedIds =
    request.rules.heldOut && rows.length > 0 ? findLeakedProbes(request.probes.value, rows) : []
  if (leakedIds.length === 0) return
  throw new ClaimcheckError(
    'PROBES_NOT_HELD_OUT',
    `Probe set "${request.probesName}" is not held out: arm "${request.armName}" trains on the question of ${formatTruncatedList(leakedIds)}. ` +
      'If this is intended, pass { heldOut: false } to probes().',
  )
}
