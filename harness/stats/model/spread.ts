import { computeSum } from '../../util/collections.ts'
import { findMinMax, computeMean, type Moments, computeMoments, computeVarianceOfMean } from '../math.ts'
import type { Interval } from '../types.ts'
import { type ClusterWeighting, type SampleCell, scaleTerms, type Term } from './cell-types.ts'
import { computeWeightedSum, groupTerms } from './expression.ts'
import type { Stratum } from './layout.ts'

/**
 * With fewer clusters, over 2.5% of resamples repeat a single cluster, so their studentised statistic is
 * undefined.
 */
export const MIN_CLUSTERS = 4

/** The lowest value, in nats, assumed for an unseen probe of a saturated cell. */
const LOG_PROB_FLOOR = -20

/** The non-negative distances from an estimate to the lower and upper ends of its interval. */
export type ErrorMargins = [lower: number, upper: number]

/** Combines the margins of independent error sources as a root sum of squares, separately on each side. */
export const addInQuadrature = (margins: readonly ErrorMargins[]): ErrorMargins => [
  Math.hypot(...margins.map(([lower]) => lower)),
  Math.hypot(...margins.map(([, upper]) => upper)),
]

export interface DistributionShape extends Moments {
  /** The estimate's signed distance from zero, if no cluster has the opposite sign. Otherwise infinite. */
  distanceToZero: number
}

/** The between-cluster distribution of a linear combination within one stratum, after averaging over seeds. */
export interface ProbeSpread extends DistributionShape {
  stratum: Stratum
  influence: Float64Array
  /** The minimum cluster count over the probe groups of the terms. */
  clusterCount: number
  degreesOfFreedom: number
  /** The weighted sum's estimate. */
  center: number
  /** The bounds on the influence of one more cluster. Infinite on a side where some term is unbounded. */
  influenceBounds: ErrorMargins
  /** The part of `influenceBounds` from terms that are saturated, or bounded on both sides. */
  finiteInfluenceBounds: ErrorMargins
  /** The largest influence of an observed cluster, on each side. */
  observedInfluenceBounds: ErrorMargins
  /** Present if the stratum has a single term, whose clusters may have unequal weights. */
  weighting?: ClusterWeighting
}

/** The between-seed distribution of a linear combination, for one seed list. */
export interface SeedSpread extends DistributionShape {
  /**
   * The seed × probe interaction component of the variance of the mean over seeds. The probe variance also
   * includes it.
   */
  residualVariance: number
  /** The distances from the mean over seeds to the bounds that the terms' supports imply. */
  influenceBounds: ErrorMargins
  /** Multiplies the variance of the mean over seeds. It exceeds 1 if another term has a single run. */
  varianceMultiplier: number
}

/** Sums each term's weighted distance from its value to the ends of `getLimits(cell)`. */
function sumDistances(
  terms: readonly Term[],
  getLimits: (cell: SampleCell) => Readonly<Interval>,
  getScale: (cell: SampleCell) => number = () => 1,
): ErrorMargins {
  const distances: ErrorMargins = [0, 0]
  for (const { cell, weight } of terms) {
    if (weight === 0) continue
    const [low, high] = getLimits(cell)
    const magnitude = Math.abs(weight) * getScale(cell)
    distances[weight > 0 ? 0 : 1] += magnitude * Math.max(0, cell.value - low)
    distances[weight > 0 ? 1 : 0] += magnitude * Math.max(0, high - cell.value)
  }
  return distances
}

/** A saturated sample has no information about its lower tail, so the floor replaces that end of the range. */
export const getFlooredRange = ({ range, isSaturated, min }: SampleCell): Readonly<Interval> =>
  isSaturated ? [Math.min(LOG_PROB_FLOOR, min), range[1]] : range

/** The ends of the floored range that the interval must allow for. An end that is winsorised instead is `value`. */
function getFiniteRange(cell: SampleCell): Interval {
  const [low, high] = getFlooredRange(cell)
  if (Number.isFinite(high - low)) return [low, high]
  return [cell.isSaturated ? low : cell.value, cell.value]
}

const getClusterScale = ({ group, weighting }: SampleCell): number =>
  weighting?.maxWeight ?? group.stratum.clusterCount / group.clusterCount

/**
 * Returns `center` if no value in [`center` − `lower`, `center` + `upper`] has the opposite sign, and
 * otherwise Infinity.
 */
const getSignedDistance = (center: number, [lower, upper]: ErrorMargins): number =>
  ((center - lower >= -1e-12 * lower || center + upper <= 1e-12 * upper) && center) || Infinity

const groupTermsByStratum = (terms: readonly Term[]): Map<Stratum, Term[]> =>
  groupTerms(
    terms.filter(({ cell }) => cell.kind === 'mean' && !cell.isExact),
    ({ group }) => group.stratum,
  )

export function computeProbeSpreads(terms: readonly Term[]): ProbeSpread[] {
  const errorTerms = terms.flatMap(({ cell, weight }) => scaleTerms(cell.errorTerms, weight))
  return [...groupTermsByStratum([...terms, ...errorTerms])].map(([stratum, stratumTerms]) => {
    const influence = computeWeightedSum(stratumTerms, (cell) => cell.influence)
    const moments = computeMoments(influence)
    const magnitude = computeSum(
      stratumTerms.map(({ cell, weight }) => Math.abs(weight) * Math.max(-cell.min, cell.max)),
    )
    const isConstant = Math.sqrt(moments.second) <= computeRoundingTolerance(magnitude, stratum.clusterCount)
    const clusterCount = Math.min(
      ...stratumTerms.map(({ cell }) => (cell.weighting ?? cell.group).clusterCount),
    )
    const center = computeSum(stratumTerms.map(({ cell, weight }) => weight * cell.value))
    const { min, max } = findMinMax(influence)
    const observedInfluenceBounds: ErrorMargins = [Math.max(0, -min), Math.max(0, max)]
    const influenceBounds = sumDistances(stratumTerms, getFlooredRange, getClusterScale)
    // A constant difference of log-probabilities has no variance, so bound an unseen one by `LOG_PROB_FLOOR`.
    if (
      isConstant &&
      clusterCount >= MIN_CLUSTERS &&
      stratumTerms.every(({ cell }) => cell.support === 'logProb')
    )
      for (const side of [0, 1])
        if (influenceBounds[side] === Infinity)
          influenceBounds[side] =
            -LOG_PROB_FLOOR * Math.max(...stratumTerms.map(({ weight }) => Math.abs(weight)))
    return {
      ...(isConstant ? { count: moments.count, second: 0, third: 0 } : moments),
      stratum,
      influence,
      clusterCount,
      degreesOfFreedom: Math.max(1, clusterCount - 1),
      center,
      distanceToZero: getSignedDistance(center, observedInfluenceBounds),
      influenceBounds,
      finiteInfluenceBounds: sumDistances(stratumTerms, getFiniteRange, getClusterScale),
      observedInfluenceBounds,
      weighting: stratumTerms.length === 1 ? stratumTerms[0]!.cell.weighting : undefined,
    }
  })
}

/** Returns a bound on the floating-point error of a sum of `count` numbers of the given `magnitude`. */
export const computeRoundingTolerance = (magnitude: number, count: number): number =>
  magnitude * Number.EPSILON * (100 + count)

/** Returns one cell for each trained arm that has a single run. */
export function getSingleRunCells(terms: readonly Term[]): SampleCell[] {
  const singleRunTerms = terms.filter(
    ({ cell: { seeds, arm } }) => seeds.length === 1 || (seeds.length === 0 && arm !== undefined),
  )
  return [...groupTerms(singleRunTerms, ({ arm, seeds }) => arm ?? seeds[0]).values()].map(
    ([term]) => term!.cell,
  )
}

/**
 * Returns one spread per seed list. Cells with the same seeds are paired by seed, and different lists are
 * independent.
 */
export function computeSeedSpreads(terms: readonly Term[]): SeedSpread[] {
  const replicatedTerms = terms.filter(({ cell }) => cell.seeds.length > 1)
  if (replicatedTerms.length === 0) return []
  const singleRunCount = getSingleRunCells(terms).length
  return [...groupTerms(replicatedTerms, ({ seeds }) => seeds.join()).values()].map((pairedTerms) => {
    const { seeds } = pairedTerms[0]!.cell
    const values = seeds.map((_, seedIndex) =>
      computeSum(pairedTerms.map(({ cell, weight }) => weight * cell.rows[seedIndex]!.value)),
    )
    const varyingTerms = pairedTerms.filter(({ cell }) =>
      cell.rows.some(({ value }) => value !== cell.rows[0]!.value),
    )
    const [firstTerm] = varyingTerms
    const hasOneSign = varyingTerms.length === 1 && (firstTerm!.cell.min >= 0 || firstTerm!.cell.max <= 0)
    return {
      ...computeMoments(values),
      residualVariance: computeSum(
        [...groupTermsByStratum(pairedTerms).values()].map(computeResidualVariance),
      ),
      influenceBounds: sumDistances(varyingTerms, ({ range }) => range),
      distanceToZero:
        (hasOneSign && firstTerm!.cell.kind === 'mean' && firstTerm!.weight * firstTerm!.cell.value) ||
        Infinity,
      // A single run gives no variance estimate, so it is assumed to have the variance of these seeds.
      varianceMultiplier: 1 + singleRunCount * seeds.length,
    }
  })
}

/** Returns the residual mean square of the two-way seeds × clusters table, divided by its number of entries. */
function computeResidualVariance(terms: readonly Term[]): number {
  const { seeds } = terms[0]!.cell
  const pooledMoments = computeMoments(computeWeightedSum(terms, (cell) => cell.influence))
  const perSeedVariances = seeds.map((_, seedIndex) =>
    computeVarianceOfMean(
      computeMoments(computeWeightedSum(terms, (cell) => cell.rows[seedIndex]!.influence)),
    ),
  )
  return (
    Math.max(0, computeMean(perSeedVariances) - computeVarianceOfMean(pooledMoments)) / (seeds.length - 1)
  )
}

/** Returns the between-seed variance component of the estimate, excluding the seed × probe interaction. */
export const computeSeedVariance = (spread: SeedSpread): number =>
  spread.varianceMultiplier * Math.max(0, computeVarianceOfMean(spread) - spread.residualVariance)
