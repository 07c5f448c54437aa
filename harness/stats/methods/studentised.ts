import type { ProbeSpread, ErrorMargins } from '../model/spread.ts'
import { computeMean, computeNormalQuantile, computeSkewness, computeTQuantile } from '../math.ts'
import type { ResolvedStatsOptions } from '../options.ts'
import { selectQuantile, computeResampledSums } from './resample.ts'
import { computeTailInflation } from './tail-inflation.ts'

/** Returns the lower and upper critical values of the studentised bootstrap (bootstrap-t), in standard errors. */
export function computeBootstrapCriticalValues(
  { stratum, influence, second }: ProbeSpread,
  { draws, tailProbability }: ResolvedStatsOptions,
): ErrorMargins {
  const [count, mean, sd] = [influence.length, computeMean(influence), Math.sqrt(second)]
  const standardized = influence.map((value) => (value - mean) / sd)
  const { sums: pivots, squares } = computeResampledSums(stratum, standardized, draws)
  for (let draw = 0; draw < draws; draw++) {
    const total = pivots[draw]!
    const scaledSumOfSquares = count * squares[draw]! - total * total
    if (scaledSumOfSquares > 1e-12 * total * total)
      pivots[draw] = total * Math.sqrt((count - 1) / scaledSumOfSquares)
    else pivots[draw] = total < 0 ? -Infinity : total > 0 ? Infinity : 0
  }
  return [
    Math.max(0, selectQuantile(pivots, 1 - tailProbability)),
    Math.max(0, -selectQuantile(pivots, tailProbability)),
  ]
}

/**
 * Returns the large-sample limit of the bootstrap-t critical values: Student's t with the first Edgeworth
 * skewness term.
 */
export function computeAsymptoticCriticalValues(spread: ProbeSpread, tailProbability: number): ErrorMargins {
  const t = computeTQuantile(1 - tailProbability, spread.degreesOfFreedom)
  const skewCorrection =
    (computeSkewness(spread) * (2 * computeNormalQuantile(tailProbability) ** 2 + 1)) /
    (6 * Math.sqrt(spread.count))
  return [Math.max(0, t - skewCorrection), Math.max(0, t + skewCorrection)]
}

/** Raises each critical value to at least Student's t, then multiplies it by that side's tail inflation factor. */
export function widenCriticalValues(
  [lowerValue, upperValue]: ErrorMargins,
  spread: ProbeSpread,
  tailProbability: number,
): ErrorMargins {
  const t = computeTQuantile(1 - tailProbability, spread.degreesOfFreedom)
  const [lowerInflation, upperInflation] = computeTailInflation(spread)
  return [Math.max(t, lowerValue) * lowerInflation, Math.max(t, upperValue) * upperInflation]
}
