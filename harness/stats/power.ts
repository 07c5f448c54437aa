import { computeSum } from '../util/collections.ts'
import { computeProbeVariance } from './estimate.ts'
import { addSeedMargins } from './methods/seeds.ts'
import {
  listCells,
  getContrastTerms,
  type Expression,
  hasStatistic,
  isCount,
  listRatios,
  evaluateExpression,
} from './model/expression.ts'
import {
  MIN_CLUSTERS,
  type ProbeSpread,
  computeProbeSpreads,
  type ErrorMargins,
  type SeedSpread,
  computeSeedSpreads,
  computeSeedVariance,
  addInQuadrature,
} from './model/spread.ts'
import { computeNormalCdf, computeTQuantile, computeVarianceOfMean } from './math.ts'
import { isInRegion } from './region.ts'
import { isBounded, selectMarginRule } from './margin-rule.ts'
import type { ResolvedStatsOptions } from './options.ts'
import type { Region } from './types.ts'

/**
 * Returns the power of a new experiment: the probability of a conclusive verdict if the true value and
 * variances equal their estimates. It has `scaleFactor` times as many probes, and `seedCount` seeds (by
 * default the current count).
 */
export type PowerFunction = (scaleFactor: number, seedCount?: number) => number

export function createPowerFunction(
  expression: Expression,
  region: Region,
  options: ResolvedStatsOptions,
): PowerFunction {
  const value = evaluateExpression(expression)
  if (!Number.isFinite(value) || isCount(expression)) return () => 0
  const isInside = isInRegion(region, value)
  const boundaries = isInside ? [region.low, region.high] : [value <= region.low ? region.low : region.high]
  const boundaryPowers = boundaries
    .filter(Number.isFinite)
    .map((boundary) => createExclusionPowerFunction(expression, boundary, options))
  const denominatorPowers = listRatios(expression).map(({ right }) =>
    createExclusionPowerFunction(right, 0, options),
  )
  return (scaleFactor, seedCount) =>
    Math.min(
      1 - computeSum(boundaryPowers.map((computePower) => 1 - computePower(scaleFactor, seedCount))),
      ...denominatorPowers.map((computePower) => computePower(scaleFactor, seedCount)),
    )
}

/** Returns the power function for the event that the confidence interval excludes `boundary`. */
function createExclusionPowerFunction(
  expression: Expression,
  boundary: number,
  options: ResolvedStatsOptions,
): PowerFunction {
  const distance = Math.abs(boundary - evaluateExpression(expression))
  if (distance === 0) return () => 0
  const side = boundary < evaluateExpression(expression) ? 0 : 1
  const seedSpreads = computeSeedSpreads(getContrastTerms(expression, boundary))
  const projectProbes = createProbeProjector(expression, boundary, options)
  const sumResidualVariance = (spreads: readonly SeedSpread[]): number =>
    computeSum(spreads.map(({ residualVariance }) => residualVariance))
  return (scaleFactor, seedCount) => {
    const projected = seedSpreads.map((spread) => projectSeedSpread(spread, scaleFactor, seedCount))
    const projection = projectProbes(
      scaleFactor,
      sumResidualVariance(seedSpreads) - sumResidualVariance(projected) * scaleFactor,
    )
    const margin = addSeedMargins(projection.margins, projected, options.tailProbability)[side]
    // The margin of error is itself an estimate. Its variance, by the delta method, is inversely proportional
    // to the degrees of freedom.
    const squaredSeedMargin = margin ** 2 - projection.margins[side] ** 2
    const seedDegreesOfFreedom = Math.min(...projected.map(({ count }) => count - 1))
    const marginVariance =
      (squaredSeedMargin ** 2 / seedDegreesOfFreedom +
        projection.margins[side] ** 4 / projection.degreesOfFreedom) /
      (2 * margin ** 2 || 1)
    return computeProbabilityBelow(
      distance - margin,
      projection.variance + computeSum(projected.map(computeSeedVariance)) + marginVariance,
    )
  }
}

/** Returns P(X < `threshold`) for a normal X with mean 0 and `variance`. */
const computeProbabilityBelow = (threshold: number, variance: number): number =>
  variance > 0 && Number.isFinite(threshold)
    ? computeNormalCdf(threshold / Math.sqrt(variance))
    : Number(threshold > 0)

interface ProbeProjection {
  variance: number
  margins: ErrorMargins
  degreesOfFreedom: number
}

/**
 * Returns a function that projects the probe variance and margins to a new sample size, after averaging over
 * more seeds has removed `removedVariance`.
 */
function createProbeProjector(
  expression: Expression,
  boundary: number,
  options: ResolvedStatsOptions,
): (scaleFactor: number, removedVariance: number) => ProbeProjection {
  const spreads = computeProbeSpreads(getContrastTerms(expression, boundary))
  const isCustomStatistic = hasStatistic(expression)
  const totalVariance = isCustomStatistic
    ? computeProbeVariance(expression)
    : computeSum(spreads.map(computeVarianceOfMean))
  const clusterCount = Math.min(...listCells(expression).map(({ group }) => group.clusterCount))
  return (scaleFactor, removedVariance) => {
    const varianceRatio = totalVariance > 0 ? Math.max(0, 1 - removedVariance / totalVariance) : 1
    const variance = (totalVariance * varianceRatio) / scaleFactor
    const degreesOfFreedom =
      isCustomStatistic || !spreads.every(isBounded) ? Math.max(1, clusterCount * scaleFactor - 1) : Infinity
    if (!isCustomStatistic)
      return {
        variance,
        degreesOfFreedom,
        margins: addInQuadrature(
          spreads.map((spread) => projectMargins(spread, scaleFactor, varianceRatio, options)),
        ),
      }
    const hasBound =
      clusterCount * scaleFactor >= MIN_CLUSTERS && (totalVariance > 0 || clusterCount < MIN_CLUSTERS)
    const margin = hasBound
      ? computeTQuantile(1 - options.tailProbability, degreesOfFreedom) * Math.sqrt(variance)
      : Infinity
    return { variance, degreesOfFreedom, margins: [margin, margin] }
  }
}

function projectMargins(
  spread: ProbeSpread,
  scaleFactor: number,
  varianceRatio: number,
  options: ResolvedStatsOptions,
): ErrorMargins {
  const projected = {
    ...spread,
    // The weights are those of the observed clusters, so the projection uses the linear form.
    weighting: undefined,
    count: spread.count * scaleFactor,
    clusterCount: spread.clusterCount * scaleFactor,
    degreesOfFreedom: (spread.degreesOfFreedom + 1) * scaleFactor - 1,
    second: spread.second * varianceRatio,
    third: spread.third * varianceRatio ** 1.5,
  }
  // Zero variance in a few probes, or after averaging over seeds, does not predict a constant sample.
  const mayVary = spread.clusterCount < MIN_CLUSTERS || spread.second > 0
  if (projected.second === 0 && mayVary && !isBounded(projected) && projected.clusterCount >= MIN_CLUSTERS)
    return [0, 0]
  return selectMarginRule(projected, options, { resample: false }).computeMargins(projected)
}

function projectSeedSpread(spread: SeedSpread, scaleFactor: number, seedCount = spread.count): SeedSpread {
  const count = Math.max(seedCount, spread.count)
  const residualVariance = (spread.residualVariance * spread.count) / count / scaleFactor
  const betweenSeedVariance =
    (Math.max(0, computeVarianceOfMean(spread) - spread.residualVariance) * spread.count) / count
  const varianceMultiplier = 1 + ((spread.varianceMultiplier - 1) * count) / spread.count
  return {
    ...spread,
    count,
    residualVariance,
    varianceMultiplier,
    second: (betweenSeedVariance + residualVariance) * (count - 1),
    third: 0,
  }
}
