import {
  type CellRequest,
  formatArmLabel,
  formatCellLabel,
  getTrainingRows,
  type ObservedCell,
} from '../schema/cell-request.ts'
import type { Message } from '../schema/conversation.ts'
import { getReplyKey, listReplies } from '../schema/replies.ts'
import type { BackendFingerprint } from '../schema/store-keys.ts'
import { computeSum, groupBy } from '../util/collections.ts'
import { computeDigest } from '../util/digest.ts'
import type { BackendConnection } from './backend-connection.ts'
import type { CellExecutor } from './cell-executor.ts'
import { createCellJobs, type InferenceJob, type TrainingJob } from './cell-jobs.ts'
import { createReplyPrompt, type RepliesJob } from './frozen-replies.ts'
import { readCachedResults } from './inference.ts'
import type { PreparedCell } from './preflight.ts'
import { getReadingHandler } from './readings/index.ts'
import type { ResultCache } from './result-cache.ts'
import { getTrainingRun, readCachedAdapter, type TrainedAdapter } from './training.ts'

export interface PlannedJob {
  kind: 'generate' | 'train' | 'score'
  subject: string
  /** A `shared` job duplicates one that is listed before it. */
  state: 'new' | 'shared' | 'cached' | 'replayed'
  /** The number of replies, steps or probes, according to `kind`. */
  size: number
  /** The tokens that remain to be computed, before prefix sharing. A pending reply counts as its `maxTokens`. */
  tokens: number
}

const KIND_ORDER: PlannedJob['kind'][] = ['generate', 'train', 'score']

/** Lists the jobs that `requests` need, with duplicates merged. Starts no back end. */
export async function planJobs(
  executor: CellExecutor,
  requests: readonly CellRequest[],
): Promise<PlannedJob[]> {
  const estimators = new Map<BackendConnection, TokenEstimator>()
  async function estimateCell(request: CellRequest): Promise<PlannedJob[]> {
    const connection = executor.backendPool.getConnection(request)
    const fingerprint = await connection.getCachedFingerprint()
    return estimators
      .getOrInsertComputed(connection, () => new TokenEstimator(connection.cache, fingerprint))
      .estimateCell(request, await executor.preflight.prepareCell(request, fingerprint))
  }

  const jobs: PlannedJob[] = []
  for (const request of requests) {
    const cached = await executor.getCachedCell(request)
    const cellJobs = cached ? listCompletedJobs(request, cached) : await estimateCell(request)
    jobs.push(...cellJobs.map((job) => ({ ...job, subject: `${request.study}: ${job.subject}` })))
  }
  return groupBy(jobs, ({ kind, subject }) => kind + subject)
    .map(mergeJobs)
    .sort((first, second) => KIND_ORDER.indexOf(first.kind) - KIND_ORDER.indexOf(second.kind))
}

function mergeJobs(jobs: [PlannedJob, ...PlannedJob[]]): PlannedJob {
  const [first] = jobs
  const sizes = jobs.map(({ size }) => size)
  const tokens = computeSum(jobs.map((job) => job.tokens))
  const size = first.kind === 'generate' ? computeSum(sizes) : Math.max(...sizes)
  return { ...first, state: tokens > 0 ? 'new' : first.state, size, tokens }
}

function listCompletedJobs(
  request: CellRequest,
  { source, losses, observations }: ObservedCell,
): PlannedJob[] {
  const state = source === 'replayed' ? 'replayed' : 'cached'
  const scoreJob: PlannedJob = {
    kind: 'score',
    subject: formatCellLabel(request),
    state,
    size: observations.length,
    tokens: 0,
  }
  if (!losses || state === 'replayed') return [scoreJob]
  return [
    { kind: 'train', subject: formatArmLabel(request), state, size: losses.length, tokens: 0 },
    scoreJob,
  ]
}

/** Counts the tokens of one back end's jobs, excluding work that is cached or was already counted. */
class TokenEstimator {
  readonly #cache: ResultCache
  readonly #fingerprint: BackendFingerprint | undefined
  readonly #countedKeys = new Set<string>()

  constructor(cache: ResultCache, fingerprint: BackendFingerprint | undefined) {
    this.#cache = cache
    this.#fingerprint = fingerprint
  }

  async estimateCell(request: CellRequest, prepared: PreparedCell): Promise<PlannedJob[]> {
    const { replies, training, inferences } = createCellJobs(request, prepared)
    const trained =
      training &&
      this.#fingerprint &&
      (await readCachedAdapter(this.#cache, getTrainingRun(this.#fingerprint, training), training.step))
    const jobs = replies ? this.#estimateReplies(replies) : []
    if (training) jobs.push(this.#estimateTraining(training, request, prepared, trained !== undefined))
    for (const job of inferences) jobs.push(await this.#estimateInference(job, request, prepared, trained))
    return jobs
  }

  #estimateReplies({ model, chat, replies }: RepliesJob): PlannedJob[] {
    const newReplies = replies.filter((reply) => this.#markCounted(model, chat.digest, reply))
    const tokens = computeSum(
      newReplies.map((reply) => createReplyPrompt(reply, chat).tokens.length + reply.maxTokens),
    )
    return newReplies.length > 0
      ? [{ kind: 'generate', subject: 'frozen replies', state: 'new', size: newReplies.length, tokens }]
      : []
  }

  #estimateTraining(
    { model, plan: { rows, steps }, step, label }: TrainingJob,
    request: CellRequest,
    prepared: PreparedCell,
    isCached: boolean,
  ): PlannedJob {
    const newSteps = isCached
      ? []
      : steps
          .slice(0, step)
          .filter((_, index) => this.#markCounted(model, prepared.chat.digest, request.arm.digest, index))
    const countPendingTokens = createPendingTokenCounter(prepared)
    const pendingCounts = getTrainingRows(request).map(({ messages }) => countPendingTokens(messages))
    // If a row is encoded as several sequences, the indices do not correspond, so the maximum is an upper bound.
    if (pendingCounts.length !== rows.length) {
      const maxCount = pendingCounts.reduce((first, second) => Math.max(first, second))
      pendingCounts.length = rows.length
      pendingCounts.fill(maxCount)
    }
    const tokenCounts = newSteps
      .flatMap((newStep) => newStep.rows)
      .map((rowIndex) => rows[rowIndex]!.tokens.length + pendingCounts[rowIndex]!)
    const state = isCached ? 'cached' : 'shared'
    return { kind: 'train', subject: label, state, size: step, tokens: computeSum(tokenCounts) }
  }

  async #estimateInference(
    job: InferenceJob,
    request: CellRequest,
    prepared: PreparedCell,
    trained: TrainedAdapter | undefined,
  ): Promise<PlannedJob> {
    const { reading, probes } = request
    const { encodedProbes, replies } = prepared
    const { model, chat } = job.weights
    const handler = getReadingHandler(reading)
    const fingerprint = this.#fingerprint
    const adapter = job.training ? trained?.adapter : job.weights.adapter
    let cachedResults: unknown[] = []
    if (fingerprint && handler.plansFromCache && (!job.training || trained)) {
      const context = { request, fingerprint, weights: { ...job.weights, adapter }, encodedProbes, replies }
      const { query, items } = handler.createQuery(reading, context)
      cachedResults = await readCachedResults(this.#cache, query, items)
    }

    // An adapter that is not trained yet has no digest, so the arm's definition identifies the weights.
    const weightsKey = job.training || adapter ? [request.arm.digest, job.training?.step] : undefined
    const countPendingTokens = createPendingTokenCounter(prepared)
    const tokenCounts = probes.value.map(({ messages, target }, index) =>
      !cachedResults[index] && this.#markCounted(model, chat.digest, weightsKey, reading, messages, target)
        ? handler.countTokens(reading, encodedProbes[index]!) + countPendingTokens(messages)
        : 0,
    )
    return {
      kind: 'score',
      subject: formatCellLabel(request),
      state: cachedResults.length > 0 && !cachedResults.includes(undefined) ? 'cached' : 'shared',
      size: encodedProbes.length,
      tokens: computeSum(tokenCounts),
    }
  }

  /** Marks the work that `keyParts` identify as counted. Returns false if it was already counted. */
  #markCounted(...keyParts: unknown[]): boolean {
    return this.#countedKeys.size < this.#countedKeys.add(computeDigest(keyParts)).size
  }
}

/** Returns a function that sums `maxTokens` over the pending frozen replies in a conversation. */
function createPendingTokenCounter({ pendingReplies }: PreparedCell): (messages: Message[]) => number {
  const keys = new Set(pendingReplies.map(getReplyKey))
  return (messages) =>
    computeSum(listReplies(messages).map((reply) => (keys.has(getReplyKey(reply)) ? reply.maxTokens : 0)))
}
