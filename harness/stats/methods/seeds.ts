import { type ErrorMargins, type SeedSpread, addInQuadrature } from '../model/spread.ts'
import { computeNormalQuantile, computeTQuantile, computeVarianceOfMean } from '../math.ts'
import { computeTailInflation } from './tail-inflation.ts'

/**
 * Adds the seed margins to `probeMargins` in quadrature, as crossed random factors. Each factor has its own
 * critical value: Satterthwaite's pooled degrees of freedom give a narrower interval, which undercovers when
 * two or three seeds agree by chance.
 */
export const addSeedMargins = (
  probeMargins: ErrorMargins,
  seedSpreads: readonly SeedSpread[],
  tailProbability: number,
): ErrorMargins =>
  addInQuadrature([
    probeMargins,
    ...seedSpreads.map((spread) => computeSeedMargins(spread, probeMargins, tailProbability)),
  ])

/**
 * Returns Student's t margins on the per-seed means, minus the seed × probe interaction that `probeMargins`
 * includes.
 */
function computeSeedMargins(
  spread: SeedSpread,
  probeMargins: ErrorMargins,
  tailProbability: number,
): ErrorMargins {
  const tMargin =
    computeTQuantile(1 - tailProbability, spread.count - 1) *
    Math.sqrt(spread.varianceMultiplier * computeVarianceOfMean(spread))
  const squaredResidualMargin =
    computeNormalQuantile(tailProbability) ** 2 * spread.varianceMultiplier * spread.residualVariance
  const netMargin = Math.sqrt(Math.max(0, tMargin ** 2 - squaredResidualMargin))
  const [lowerDistance, upperDistance] = spread.influenceBounds
  if (!(lowerDistance * upperDistance > 0 && Number.isFinite(lowerDistance + upperDistance))) {
    // The sample skewness of a few seeds is unreliable, so it is set to 0.
    const [lowerInflation, upperInflation] = computeTailInflation({ ...spread, third: 0 })
    return [netMargin * lowerInflation, netMargin * upperInflation]
  }
  // Near a bound, seed effects are multiplicative. Also apply the margin on the logit scale, starting from
  // the end of the probe interval, and use the larger result.
  const oddsRatio = Math.exp(-netMargin * (1 / lowerDistance + 1 / upperDistance))
  const computeLogitMargin = (
    boundDistance: number,
    oppositeBoundDistance: number,
    probeMargin: number,
  ): number => {
    const [remaining, traversed] = [
      Math.max(0, boundDistance - probeMargin),
      oppositeBoundDistance + probeMargin,
    ]
    return Math.max(
      netMargin,
      (remaining * traversed * (1 - oddsRatio)) / (traversed + remaining * oddsRatio),
    )
  }
  return [
    computeLogitMargin(lowerDistance, upperDistance, probeMargins[0]),
    computeLogitMargin(upperDistance, lowerDistance, probeMargins[1]),
  ]
}
