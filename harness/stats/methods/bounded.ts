import type { ProbeSpread, ErrorMargins } from '../model/spread.ts'
import { computeBetaQuantile, type Moments } from '../math.ts'

/**
 * Returns the margins of Gaffke's bound for a bounded mean: a quantile of the Dirichlet(1, …, 1)-weighted
 * mean of the sample, augmented with one cluster at the extreme of the support. For binary data it equals
 * Clopper-Pearson. The added cluster keeps the width positive for a constant sample.
 */
export function computeBoundedMargins(
  spread: Moments & Pick<ProbeSpread, 'influenceBounds'>,
  tailProbability: number,
): ErrorMargins {
  const [lowerBound, upperBound] = spread.influenceBounds
  return [
    computeUpperMargin({ ...spread, third: -spread.third }, lowerBound, tailProbability),
    computeUpperMargin(spread, upperBound, tailProbability),
  ]
}

/**
 * Approximates the augmented sample by the two-point distribution with the same first three moments, whose
 * Dirichlet-weighted mean has a beta distribution.
 */
function computeUpperMargin(
  { count, second, third }: Moments,
  upperBound: number,
  tailProbability: number,
): number {
  if (upperBound <= 0) return 0
  if (count === 0) return upperBound
  const augmentedCount = count + 1
  const augmentedMean = upperBound / augmentedCount
  const variance = (count * second + upperBound ** 2) / augmentedCount - augmentedMean ** 2
  const skewness =
    ((count * third + upperBound ** 3) / augmentedCount - 3 * augmentedMean * variance - augmentedMean ** 3) /
    variance ** 1.5
  const upperProbability = (1 - skewness / Math.sqrt(skewness ** 2 + 4)) / 2
  const pointDistance = Math.sqrt(variance / (upperProbability * (1 - upperProbability)))
  const margin =
    augmentedMean +
    pointDistance *
      (computeBetaQuantile(
        1 - tailProbability,
        upperProbability * augmentedCount,
        (1 - upperProbability) * augmentedCount,
      ) -
        upperProbability)
  return Math.min(upperBound, Math.max(0, margin))
}
