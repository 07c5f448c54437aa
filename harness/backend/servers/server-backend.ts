import { isDeepStrictEqual } from 'node:util'
import pLimit from 'p-limit'
import { ClaimcheckError } from '../../util/errors.ts'
import type { AdapterRef, Backend, CallOptions, BackendIdentity, ModelRef } from '../../schema/backend.ts'
import { ConnectionError } from '../http.ts'
import type { ServerConnection } from './server-connection.ts'
import {
  assertAboveNoise,
  generateCompletion,
  scoreItem,
  type ServedModel,
  validateScores,
} from './served-model.ts'
import { type PlainLora, loadPlainLora } from './plain-lora.ts'
import { readModelTensors, type Tensor } from '../../models/hub/tensors.ts'

/** Everything that a server reports about itself. It must not change during a run. */
export interface ServerState {
  fingerprint: Omit<BackendIdentity, 'concurrency' | 'numerics'>
  /** The maximum number of concurrent requests. */
  concurrency: number
}

/** The operations that differ between kinds of inference server. */
export interface InferenceServer<State extends ServerState> {
  connection: ServerConnection
  fetchState(): Promise<State>
  /** Returns digests of unreported settings, derived from test scores. They are part of the cache key. */
  measureSettings?(state: State): Promise<Record<string, string>>
  /** Throws unless the server's base weights are those of `model`. */
  verifyModel(state: State, model: ModelRef, tensors: Tensor[]): Promise<void>
  /** Returns the base model, or the base model with `adapter` applied at the scale in its config. */
  selectWeights(state: State, model: ModelRef, adapter?: PlainLora): Promise<ServedModel>
}

/**
 * The version of the code that turns a server's responses into results. Version 1 accepted impossible
 * log-probabilities and unverified quantised models, so its stored results must not be reused.
 */
const SERVER_NUMERICS = 2

/** After this many consecutive item failures the server is assumed broken, and the remaining items are skipped. */
const MAX_CONSECUTIVE_FAILURES = 32

/** Creates a back end for a server that takes one item per request, and that others may restart or reconfigure. */
export function createServerBackend<State extends ServerState>(server: InferenceServer<State>): Backend {
  const { label } = server.connection
  const verifiedTensors = new Map<string, Tensor[]>()
  let initialState: State | undefined

  async function fetchUnchangedState(): Promise<State> {
    const state = await server.fetchState()
    if (isDeepStrictEqual(state, (initialState ??= state))) return state
    throw new ClaimcheckError(
      'BACKEND_CHANGED',
      `${label} changed during the run: its weights or settings differ. Run again.`,
    )
  }

  async function readVerifiedTensors(state: State, model: ModelRef): Promise<Tensor[]> {
    const tensors = await readModelTensors(model)
    await server.verifyModel(state, model, tensors)
    return tensors
  }

  async function prepareModel(
    state: State,
    model: ModelRef,
    adapter: AdapterRef | undefined,
    call: CallOptions,
  ): Promise<ServedModel> {
    call.onProgress?.({ phase: 'loading' })
    const key = JSON.stringify(model)
    const tensors = verifiedTensors.get(key) ?? (await readVerifiedTensors(state, model))
    verifiedTensors.set(key, tensors)
    const base = validateScores(await server.selectWeights(state, model), label)
    if (!adapter) return base
    // Repeated for each call, because a restarted server has lost its adapters.
    const lora = await loadPlainLora(adapter, model, tensors)
    const tuned = validateScores(await server.selectWeights(state, model, lora), label)
    await assertAboveNoise(tuned, base, label, call.signal)
    return tuned
  }

  async function processItems<Item, Result>(
    { model, adapter }: { model: ModelRef; adapter?: AdapterRef },
    phase: string,
    items: readonly Item[],
    processItem: (served: ServedModel, item: Item) => Promise<Result>,
    call: CallOptions = {},
  ): Promise<(Result | undefined)[]> {
    const state = await fetchUnchangedState()
    const served = await prepareModel(state, model, adapter, call)
    let [done, consecutiveFailures] = [0, 0]
    const results = await pLimit(state.concurrency).map(items, async (item) => {
      if (consecutiveFailures >= MAX_CONSECUTIVE_FAILURES) return undefined
      try {
        const result = await processItem(served, item)
        consecutiveFailures = 0
        return result
      } catch (error) {
        if (error instanceof ConnectionError || !(error instanceof ClaimcheckError)) {
          consecutiveFailures = Infinity
          throw error
        }
        consecutiveFailures++
        return void call.onItemError?.(error)
      } finally {
        call.onProgress?.({ phase, done: ++done, total: items.length })
      }
    })
    // A server that restarted during the call may have used different weights.
    await fetchUnchangedState()
    return results
  }

  const rejectUnsupported = (operation: string): Promise<never> =>
    Promise.reject(new ClaimcheckError('UNSUPPORTED_CAPABILITY', `${label} cannot ${operation}.`))
  return {
    async identify() {
      const current = await fetchUnchangedState()
      const versions = { ...current.fingerprint.versions, ...(await server.measureSettings?.(current)) }
      return { ...current.fingerprint, versions, numerics: SERVER_NUMERICS, concurrency: 1 }
    },
    async score(request, call) {
      const { items, endOfTurn, temperature } = request
      if (temperature !== 1)
        return rejectUnsupported(`score at temperature ${temperature}: only 1 is supported`)
      const scores = await processItems(
        request,
        'scoring',
        items,
        (served, item) => scoreItem(served, item, endOfTurn, call?.signal),
        call,
      )
      return scores.map((positions) => positions ?? [])
    },
    generate: (request, call) =>
      processItems(
        request,
        'generating',
        request.prompts,
        (served, prompt) => generateCompletion(served, prompt, request.stop, call?.signal),
        call,
      ),
    train: () => rejectUnsupported('train'),
    close: () => server.connection.close(),
  }
}
