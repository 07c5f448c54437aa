import type { Chat } from '../models/tokens/chat.ts'
import type {
  AdapterRef,
  Backend,
  CallOptions,
  Completion,
  GeneratePrompt,
  ModelRef,
  PositionScore,
  ScoreRequest,
} from '../schema/backend.ts'
import {
  type BackendFingerprint,
  getCompletionsKey,
  getPromptKey,
  getScoreItemKey,
  getScoresKey,
} from '../schema/store-keys.ts'
import type { Migration } from '../store/migration.ts'
import type { Namespace } from '../store/store.ts'
import type { ErrorCode } from '../util/error-codes.ts'
import { ClaimcheckError, getErrorMessage } from '../util/errors.ts'
import type { BackendConnection } from './backend-connection.ts'
import type { ResultCache } from './result-cache.ts'
import { isTextOnlyClassAdapter } from './version-1-adapters.ts'

/** The model and adapter that a query runs on. */
export interface Weights {
  model: ModelRef
  adapter?: AdapterRef
  chat: Chat
  /** The name in progress lines and error messages. */
  label: string
}

export const BASE_MODEL_LABEL = 'base model'

/** One kind of request to one set of weights. Its results are cached per item. */
export interface InferenceQuery<Item, Result> {
  namespace: Namespace
  scope: string
  /** Returns the scopes under which an earlier release may have stored results. */
  findOlderScopes?: (migration: Migration) => Promise<string[]>
  label: string
  getItemKey(item: Item): string
  countTokens(item: Item): number
  runInference(items: Item[], backend: Backend, call: CallOptions): Promise<(Result | undefined)[]>
  isValidResult(result: Result, item: Item): boolean
}

export type ScoreItem = ScoreRequest['items'][number]

/** `scopeSuffix` selects a separate table for the same weights. */
export function createScoreQuery(
  fingerprint: BackendFingerprint,
  weights: Weights,
  temperature: number,
  scopeSuffix = '',
): InferenceQuery<ScoreItem, PositionScore[]> {
  const { model, adapter, chat, label } = weights
  const inputs = {
    fingerprint,
    model,
    adapterDigest: adapter?.digest,
    endOfTurn: chat.endOfTurn,
    temperature,
  }
  return {
    namespace: 'scores',
    scope: getScoresKey(inputs) + scopeSuffix,
    findOlderScopes: (migration) =>
      filterReusableScopes(
        migration.getScoresKeys(inputs).map((key) => key + scopeSuffix),
        weights,
      ),
    label,
    getItemKey: getScoreItemKey,
    countTokens: ({ context, target }) => context.length + target.length,
    runInference: (items, backend, call) =>
      backend.score({ model, adapter, items, endOfTurn: chat.endOfTurn, temperature }, call),
    isValidResult: (positions, { target }) =>
      positions.length === target.length &&
      positions.every(
        ({ logProb, endOfTurnLogProb = 0, top }) =>
          top.length >= 2 &&
          [logProb, endOfTurnLogProb, ...top.map((candidate) => candidate.logProb)].every(Number.isFinite),
      ),
  }
}

export function createGenerateQuery(
  fingerprint: BackendFingerprint,
  weights: Weights,
): InferenceQuery<GeneratePrompt, Completion> {
  const { model, adapter, chat, label } = weights
  const inputs = { fingerprint, model, adapterDigest: adapter?.digest, stop: chat.stop }
  return {
    namespace: 'completions',
    scope: getCompletionsKey(inputs),
    findOlderScopes: (migration) => filterReusableScopes(migration.getCompletionsKeys(inputs), weights),
    label,
    getItemKey: getPromptKey,
    countTokens: ({ tokens, maxTokens }) => tokens.length + maxTokens,
    runInference: (prompts, backend, call) =>
      backend.generate({ model, adapter, prompts, stop: chat.stop }, call),
    isValidResult: ({ tokens }, { maxTokens }) => tokens.length <= maxTokens,
  }
}

const filterReusableScopes = async (scopes: string[], { model, adapter }: Weights): Promise<string[]> =>
  scopes.length > 0 && adapter && (await isTextOnlyClassAdapter(adapter, model)) ? [] : scopes

/** Returns the cached result of each item, or `undefined` for an item that has none. */
export async function readCachedResults<Item, Result>(
  cache: ResultCache,
  query: InferenceQuery<Item, Result>,
  items: readonly Item[],
): Promise<(Result | undefined)[]> {
  const { values } = await cache.openTable<Result>(query.namespace, query.scope, query.findOlderScopes)
  return items.map((item) => values.get(query.getItemKey(item)))
}

/** Results are stored after each request, so this bounds the work that a crash can lose. */
const TOKENS_PER_REQUEST = 400_000

interface QueryFailure {
  code: ErrorCode
  message: string
}

const toQueryFailure = (error: unknown): QueryFailure => ({
  code: error instanceof ClaimcheckError ? error.code : 'MEASUREMENT_FAILED',
  message: getErrorMessage(error),
})

/** Computes the items that are not cached. If any item fails, its result is `undefined` and `failure` is set. */
export async function resolveQuery<Item, Result>(
  connection: BackendConnection,
  query: InferenceQuery<Item, Result>,
  items: readonly Item[],
): Promise<{ results: (Result | undefined)[]; failure?: QueryFailure }> {
  const table = await connection.cache.openTable<Result>(query.namespace, query.scope, query.findOlderScopes)
  const keyedItems = items.map((item): [string, Item] => [query.getItemKey(item), item])
  const isMissing = ([key]: [string, Item]): boolean => !table.values.has(key)

  async function runJob(
    mergedItems: [string, Item][][],
    backend: Backend,
    call: CallOptions,
  ): Promise<QueryFailure> {
    let lastItemError: Error | undefined
    await table.refresh()
    const missingItems = [...new Map(mergedItems.flat().filter(isMissing))]
    for (const batch of splitIntoBatches(missingItems, ([, item]) => query.countTokens(item))) {
      const results = await query.runInference(
        batch.map(([, item]) => item),
        backend,
        { ...call, onItemError: (error) => (lastItemError = error) },
      )
      if (results.length !== batch.length) {
        throw new ClaimcheckError(
          'MEASUREMENT_FAILED',
          `The back end returned ${results.length} results for ${batch.length} items.`,
        )
      }
      const entries = batch.map(([key], index): [string, Result] => [key, results[index]!])
      await table.add(
        entries.filter(([, result], index) => result && query.isValidResult(result, batch[index]![1])),
      )
    }
    return toQueryFailure(lastItemError ?? 'The back end returned no finite result.')
  }

  const failure = keyedItems.some(isMissing)
    ? await connection.enqueueJob(query.scope, query.label, keyedItems, runJob).catch(toQueryFailure)
    : undefined
  const results = keyedItems.map(([key]) => table.values.get(key))
  // A merged job can fail on another caller's items only.
  return results.includes(undefined) ? { results, failure } : { results }
}

function* splitIntoBatches<Item>(
  items: readonly Item[],
  countTokens: (item: Item) => number,
): Generator<Item[]> {
  let startIndex = 0
  let tokenCount = 0
  for (const [index, item] of items.entries()) {
    tokenCount += countTokens(item)
    if (tokenCount < TOKENS_PER_REQUEST && index < items.length - 1) continue
    yield items.slice(startIndex, index + 1)
    startIndex = index + 1
    tokenCount = 0
  }
}
