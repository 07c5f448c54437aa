import { computeSum } from '../../util/collections.ts'
import { listCells, type Expression, evaluateExpression } from '../model/expression.ts'
import { type ErrorMargins, computeRoundingTolerance } from '../model/spread.ts'
import {
  computeMean,
  computeMoments,
  computeNormalCdf,
  computeNormalQuantile,
  computeTQuantile,
} from '../math.ts'
import type { ResolvedStatsOptions } from '../options.ts'
import { computeBootstrapReplicates, computeJackknifeReplicates } from './replicates.ts'
import { selectQuantile } from './resample.ts'

const UNBOUNDED: ErrorMargins = [Infinity, Infinity]

type MarginFunction = (replicates: Float64Array, estimate: number) => ErrorMargins

/** Applies `computeMargins` to the bootstrap replicates. If any replicate is NaN, the margins are unbounded. */
function computeBootstrapMargins(
  expression: Expression,
  draws: number,
  computeMargins: MarginFunction,
): ErrorMargins {
  const replicates = computeBootstrapReplicates(expression, draws)
  if (replicates.includes(NaN)) return UNBOUNDED
  const estimate = evaluateExpression(expression)
  const roundingTolerance = computeRoundingTolerance(
    Math.abs(estimate),
    listCells(expression)[0]!.group.probes.length,
  )
  // Treat replicates within rounding error as ties, so that the result is independent of summation order.
  for (let i = 0; i < draws; i++)
    if (Math.abs(replicates[i]! - estimate) <= roundingTolerance) replicates[i] = estimate
  return computeMargins(replicates, estimate)
}

const computeQuantileMargins = (
  replicates: Float64Array,
  estimate: number,
  lowerLevel: number,
  upperLevel: number,
): ErrorMargins => [
  Math.max(0, estimate - selectQuantile(replicates, lowerLevel)),
  Math.max(0, selectQuantile(replicates, upperLevel) - estimate),
]

export const computePercentileMargins = (
  expression: Expression,
  { draws, tailProbability }: ResolvedStatsOptions,
): ErrorMargins =>
  computeBootstrapMargins(expression, draws, (replicates, estimate) =>
    computeQuantileMargins(replicates, estimate, tailProbability, 1 - tailProbability),
  )

/** Efron's bias-corrected and accelerated interval, with ties counted as half, as SciPy does. */
export const computeBcaMargins = (
  expression: Expression,
  { draws, tailProbability }: ResolvedStatsOptions,
): ErrorMargins =>
  computeBootstrapMargins(expression, draws, (replicates, estimate) =>
    computeQuantileMargins(
      replicates,
      estimate,
      ...computeBcaLevels(expression, replicates, computeNormalQuantile(1 - tailProbability)),
    ),
  )

function computeBcaLevels(expression: Expression, replicates: Float64Array, z: number): [number, number] {
  const estimate = evaluateExpression(expression)
  let belowCount = 0
  for (let i = 0; i < replicates.length; i++)
    belowCount += replicates[i]! < estimate ? 1 : replicates[i] === estimate ? 0.5 : 0
  if (belowCount === 0 || belowCount === replicates.length) return [0, 1]
  const biasCorrection = computeNormalQuantile(belowCount / replicates.length)
  const jackknifeMoments = computeJackknifeReplicates(expression).map(computeMoments)
  const sumOfCubes = computeSum(
    jackknifeMoments.map(({ count, third }) => -third * count * (1 - 1 / count) ** 3),
  )
  const sumOfSquares = computeSum(
    jackknifeMoments.map(({ count, second }) => second * count * (1 - 1 / count) ** 2),
  )
  const acceleration = sumOfCubes / (6 * sumOfSquares ** 1.5) || 0
  const computeAdjustedLevel = (correctedZ: number): number =>
    acceleration * correctedZ < 1
      ? computeNormalCdf(biasCorrection + correctedZ / (1 - acceleration * correctedZ))
      : Number(correctedZ > 0)
  return [computeAdjustedLevel(biasCorrection - z), computeAdjustedLevel(biasCorrection + z)]
}

/**
 * Returns Hesterberg's expanded critical value, which gives a bootstrap interval the width of Student's t
 * interval.
 */
function computeExpandedCriticalValue(expression: Expression, tailProbability: number): number {
  const degreesOfFreedom = Math.min(...listCells(expression).map(({ group }) => group.degreesOfFreedom))
  return computeTQuantile(1 - tailProbability, degreesOfFreedom) * Math.sqrt(1 + 1 / degreesOfFreedom)
}

/**
 * Returns BCa margins at the expanded critical value, each at least that value times the bootstrap standard
 * error. Plain BCa undercovers with few clusters and is unstable for a median.
 */
export function computeExpandedBcaMargins(
  expression: Expression,
  { draws, tailProbability }: ResolvedStatsOptions,
): ErrorMargins {
  const criticalValue = computeExpandedCriticalValue(expression, tailProbability)
  return computeBootstrapMargins(expression, draws, (replicates, estimate) => {
    const [lowerMargin, upperMargin] = computeQuantileMargins(
      replicates,
      estimate,
      ...computeBcaLevels(expression, replicates, criticalValue),
    )
    const minMargin = criticalValue * computeRootMeanSquareError(replicates, estimate)
    return [Math.max(minMargin, lowerMargin), Math.max(minMargin, upperMargin)]
  })
}

export const STANDARD_ERROR_DRAW_COUNT = 100

/**
 * Returns symmetric margins from the bootstrap standard error. With many probes the estimate is approximately
 * normal, so few resamples suffice.
 */
export function computeStandardErrorMargins(
  expression: Expression,
  { tailProbability }: ResolvedStatsOptions,
): ErrorMargins {
  const criticalValue = Math.max(
    computeTQuantile(1 - tailProbability, STANDARD_ERROR_DRAW_COUNT),
    computeExpandedCriticalValue(expression, tailProbability),
  )
  return computeBootstrapMargins(expression, STANDARD_ERROR_DRAW_COUNT, (replicates, estimate) => {
    const margin = criticalValue * computeRootMeanSquareError(replicates, estimate)
    return [margin, margin]
  })
}

const computeRootMeanSquareError = (replicates: Float64Array, estimate: number): number =>
  Math.sqrt(computeMean(replicates.map((value) => (value - estimate) ** 2)))
