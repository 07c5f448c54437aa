import type { ErrorMargins, DistributionShape } from '../model/spread.ts'
import { computeSkewness, computeVarianceOfMean } from '../math.ts'

/** Corrects for the bias of sample skewness towards 0 in small samples. */
const SKEWNESS_BIAS_FACTOR = 1.2

/**
 * Returns the factor by which to multiply each margin for an unbounded score. A sample that misses a heavy
 * tail underestimates both variance and skewness, so the bootstrap and Student's t undercover. The margin on
 * the skewed side is multiplied by exp(skewness / √n), which tends to 1 as n grows. A score of constant sign,
 * such as a log-probability, is assumed to be at least as skewed as a log-normal: 3 × sd / mean. The formula
 * is calibrated by simulation (docs/calibration.md) and has no proof.
 */
export function computeTailInflation(shape: DistributionShape): ErrorMargins {
  const observedSkewTerm = (SKEWNESS_BIAS_FACTOR * computeSkewness(shape)) / Math.sqrt(shape.count)
  const impliedSkewTerm =
    (SKEWNESS_BIAS_FACTOR * 3 * Math.sqrt(computeVarianceOfMean(shape))) / shape.distanceToZero
  return [
    Math.exp(Math.max(0, -observedSkewTerm, -impliedSkewTerm)),
    Math.exp(Math.max(0, observedSkewTerm, impliedSkewTerm)),
  ]
}
