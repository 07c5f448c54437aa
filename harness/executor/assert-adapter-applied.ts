import type { Chat } from '../models/tokens/chat.ts'
import type { BackendFingerprint } from '../schema/store-keys.ts'
import { ClaimcheckError } from '../util/errors.ts'
import type { BackendConnection } from './backend-connection.ts'
import { BASE_MODEL_LABEL, createScoreQuery, resolveQuery, type Weights } from './inference.ts'

const MIN_LOG_PROB_CHANGE = 1e-6

/**
 * Detects an adapter that the back end silently ignores, which would otherwise measure as a rate of 0%. One fixed
 * sentence is scored in its own batch with and without the adapter, so any real adapter changes a log-probability.
 * The sentence is encoded with `baseChat`, because the base model lacks any token that the adapter adds.
 */
export async function assertAdapterApplied(
  connection: BackendConnection,
  fingerprint: BackendFingerprint,
  weights: Weights,
  baseChat: Chat,
): Promise<void> {
  const item = baseChat.encodeSlot(
    [{ role: 'user', content: 'Say something.' }],
    'The quick brown fox jumps.',
  )
  const adapterWeights = { ...weights, chat: baseChat }
  const baseWeights = { ...adapterWeights, adapter: undefined, label: BASE_MODEL_LABEL }
  const [adapterScores, baseScores] = await Promise.all(
    [adapterWeights, baseWeights].map(async (scoredWeights) => {
      const query = createScoreQuery(fingerprint, scoredWeights, 1, '-alone')
      const { results, failure } = await resolveQuery(connection, query, [item])
      if (failure) throw new ClaimcheckError(failure.code, `${failure.message} (${scoredWeights.label})`)
      return results[0]!
    }),
  )
  const isUnchanged = adapterScores!.every(
    ({ logProb }, index) => Math.abs(logProb - baseScores![index]!.logProb) < MIN_LOG_PROB_CHANGE,
  )
  if (isUnchanged) {
    throw new ClaimcheckError(
      'ADAPTER_HAS_NO_EFFECT',
      `The adapter of ${weights.label} has no effect: the back end returns the base model's scores for it. ` +
        'Either the adapter is not applied, or its weights are all zero.',
    )
  }
}
