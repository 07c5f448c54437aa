import { ClaimcheckError } from '../util/errors.ts'
import { computeNormalQuantile } from './math.ts'
import { getTailProbability } from './options.ts'
import type { Interval } from './types.ts'

/**
 * The fraction of capital that each betting strategy bets. Large fractions reject distant means quickly, and
 * only small fractions can reject close ones.
 */
const BET_FRACTIONS = [0.95, 0.8, 0.65, 0.5, 0.35, 0.25, 0.17, 0.1, 0.05, 0.025, 0.01, 0.003]

/**
 * Returns the anytime-valid confidence sequence for the mean of independent `values` in [0, 1], given in
 * sampling order. A candidate mean is rejected once the capital process of a mixture of constant-fraction
 * bets against it reaches 1 / α. By Ville's inequality the true mean is rejected with probability at most α,
 * the one-sided error rate (Waudby-Smith and Ramdas).
 */
export function computeSequentialRateInterval(values: ArrayLike<number>, level = 0.95): Interval {
  const tailProbability = getTailProbability(level)
  const observations = Float64Array.from(values)
  const invalidIndex = observations.findIndex((value) => !(value >= 0 && value <= 1))
  if (invalidIndex >= 0)
    throw new ClaimcheckError(
      'INVALID_SAMPLE_VALUE',
      `Every value must be in [0, 1], but values[${invalidIndex}] is ${values[invalidIndex]}.`,
    )
  const complements = observations.map((value) => 1 - value)
  const [low, high] = [
    computeLowerBound(observations, tailProbability),
    1 - computeLowerBound(complements, tailProbability),
  ]
  // Crossed bounds imply a coverage failure or non-stationary data, so neither end is reliable.
  return low <= high ? [low, high] : [high, low]
}

function computeLowerBound(values: Float64Array, tailProbability: number): number {
  let [rejectedMean, retainedMean] = [0, 1]
  // Capital decreases in the candidate mean, so the rejected means form an interval and bisection applies.
  for (let iteration = 0; iteration < 24; iteration++) {
    const middle = (rejectedMean + retainedMean) / 2
    if (isMeanRejected(values, middle, tailProbability)) rejectedMean = middle
    else retainedMean = middle
  }
  return rejectedMean
}

function isMeanRejected(values: Float64Array, mean: number, tailProbability: number): boolean {
  const capital = new Float64Array(BET_FRACTIONS.length).fill(1 / BET_FRACTIONS.length)
  for (let i = 0; i < values.length; i++) {
    const payoff = values[i]! / mean - 1
    let mixtureCapital = 0
    for (let strategy = 0; strategy < BET_FRACTIONS.length; strategy++) {
      const updatedCapital = capital[strategy]! * (1 + BET_FRACTIONS[strategy]! * payoff)
      // Flush negligible capital to 0, because subnormal arithmetic is slow.
      mixtureCapital += capital[strategy] = updatedCapital > 1e-200 ? updatedCapital : 0
    }
    if (mixtureCapital * tailProbability >= 1) return true
  }
  return false
}

/**
 * Returns the fixed sample size at which a one-sample proportion test has `power` at `threshold` ± `margin`,
 * by the normal approximation.
 */
export function computeFixedSampleSize(threshold: number, margin: number, level = 0.95, power = 0.8): number {
  const alternativeRates = [threshold - margin, threshold + margin].filter((rate) => rate >= 0 && rate <= 1)
  if (!(
    threshold > 0 &&
    threshold < 1 &&
    margin > 0 &&
    alternativeRates.length > 0 &&
    power >= 0.5 &&
    power < 1
  ))
    throw new ClaimcheckError(
      'INVALID_POWER_ANALYSIS',
      `A power analysis requires threshold in (0, 1), a positive margin with threshold + margin or threshold - margin in [0, 1], and power in [0.5, 1); got threshold ${threshold}, margin ${margin} and power ${power}.`,
    )
  const computeBernoulliSd = (rate: number): number => Math.sqrt(rate * (1 - rate))
  const weightedSd =
    computeNormalQuantile(1 - getTailProbability(level)) * computeBernoulliSd(threshold) +
    computeNormalQuantile(power) * Math.max(...alternativeRates.map(computeBernoulliSd))
  return Math.ceil((weightedSd / margin) ** 2)
}
