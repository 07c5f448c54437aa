import { computeSum } from '../util/collections.ts'
import { ClaimcheckError } from '../util/errors.ts'
import type { PositionScore } from '../schema/backend.ts'

/** The rounding error, in nats, that is allowed for a float32 softmax over a large vocabulary. */
const TOLERANCE = 1e-3

/**
 * Throws unless one probability distribution could give `score` for `token`. A server that returns logits, or
 * negated log-probabilities, fails. NaN passes, since the caller reports it together with its probe.
 */
export function assertValidScore(score: PositionScore, token: number, serverLabel: string): void {
  const violation = findViolation(score, token)
  if (violation)
    throw new ClaimcheckError(
      'INVALID_LOG_PROBS',
      `${serverLabel} returned impossible log-probabilities: ${violation}.`,
    )
}

function findViolation(
  { logProb, endOfTurnLogProb = NaN, top }: PositionScore,
  token: number,
): string | undefined {
  const topLogProbs = top.map((entry) => entry.logProb)
  const positive = [logProb, endOfTurnLogProb, ...topLogProbs].find((value) => value > TOLERANCE)
  if (positive !== undefined) return `${positive} is positive`
  if (topLogProbs.some((value, rank) => rank > 0 && value > topLogProbs[rank - 1]!))
    return `the top tokens' values, ${topLogProbs.join(', ')}, are not in descending order`

  const listed = top.find((entry) => entry.token === token)
  if (listed && Math.abs(listed.logProb - logProb) > TOLERANCE)
    return `token ${token} has both ${logProb} and ${listed.logProb}`
  if (!listed && logProb > Math.min(...topLogProbs) + TOLERANCE)
    return `token ${token} has ${logProb}, but is missing from top tokens whose lowest log-probability is ${topLogProbs.at(-1)}`

  const totalProbability = computeSum((listed ? topLogProbs : [...topLogProbs, logProb]).map(Math.exp))
  return totalProbability > 1 + TOLERANCE
    ? `the probabilities at one position sum to ${totalProbability}`
    : undefined
}
