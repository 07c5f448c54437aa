import { computeBoundedMargins } from './methods/bounded.ts'
import {
  computeBootstrapCriticalValues,
  widenCriticalValues,
  computeAsymptoticCriticalValues,
} from './methods/studentised.ts'
import { computeWeightedMargins } from './methods/weighted.ts'
import { MIN_CLUSTERS, type ProbeSpread, type ErrorMargins } from './model/spread.ts'
import { computeTQuantile, computeVarianceOfMean } from './math.ts'
import type { ResolvedStatsOptions } from './options.ts'
import type { UnboundedReason } from './types.ts'

/** Above this cluster count, resampling is expensive and the asymptotic approximation is equally accurate. */
export const MAX_RESAMPLED_CLUSTERS = 2000

/**
 * Maps one stratum's spread to error margins. Its critical values are fitted once and reused for similar
 * spreads.
 */
export interface MarginRule {
  name: string
  unboundedReason?: UnboundedReason
  computeMargins(spread: ProbeSpread): ErrorMargins
}

/** The `method` text of an unbounded interval. It is for display only. */
export const UNBOUNDED_METHOD_NAMES: Record<UnboundedReason, string> = {
  tooFewClusters: `unbounded: fewer than ${MIN_CLUSTERS} independent probes`,
  zeroVariance: 'unbounded: no variation to go by',
  zeroDenominator: 'unbounded: the denominator may be zero',
}

const createUnboundedRule = (unboundedReason: UnboundedReason): MarginRule => ({
  name: UNBOUNDED_METHOD_NAMES[unboundedReason],
  unboundedReason,
  computeMargins: () => [Infinity, Infinity],
})

export const isBounded = ({ influenceBounds }: Pick<ProbeSpread, 'influenceBounds'>): boolean =>
  influenceBounds.every(Number.isFinite)

export function selectMarginRule(
  spread: ProbeSpread,
  options: ResolvedStatsOptions,
  { resample = true } = {},
): MarginRule {
  const { tailProbability } = options
  const isPlainStudentised = options.method === 'studentised'
  if (isBounded(spread) && !isPlainStudentised)
    return {
      name: 'Gaffke bound',
      computeMargins(targetSpread) {
        // An unbounded term can have zero weight at a ratio's estimate and nonzero weight elsewhere.
        if (!isBounded(targetSpread))
          return selectMarginRule(targetSpread, options, { resample: false }).computeMargins(targetSpread)
        return targetSpread.weighting
          ? computeWeightedMargins(targetSpread, targetSpread.weighting, tailProbability)
          : computeBoundedMargins(targetSpread, tailProbability)
      },
    }
  if (spread.clusterCount < MIN_CLUSTERS) return createUnboundedRule('tooFewClusters')
  if (spread.second === 0) return createUnboundedRule('zeroVariance')
  const usesBootstrap = resample && (isPlainStudentised || spread.count <= MAX_RESAMPLED_CLUSTERS)
  const unadjustedValues = usesBootstrap
    ? computeBootstrapCriticalValues(spread, options)
    : computeAsymptoticCriticalValues(spread, tailProbability)
  const criticalValues = isPlainStudentised
    ? unadjustedValues
    : widenCriticalValues(unadjustedValues, spread, tailProbability)
  const tCriticalValue = computeTQuantile(1 - tailProbability, spread.degreesOfFreedom)
  const name = usesBootstrap ? 'studentised bootstrap' : 'skew-corrected t'
  const hasBoundedSide = spread.finiteInfluenceBounds.some(
    (bound, side) => bound > spread.observedInfluenceBounds[side]!,
  )
  return {
    name: hasBoundedSide && !isPlainStudentised ? `${name} and Gaffke bound` : name,
    computeMargins(targetSpread) {
      const standardError = Math.sqrt(computeVarianceOfMean(targetSpread))
      const margins = criticalValues.map((criticalValue) => criticalValue * standardError) as ErrorMargins
      return isPlainStudentised
        ? margins
        : limitMargins(margins, tCriticalValue * standardError, targetSpread, tailProbability)
    },
  }
}

/** The margin is capped at the Gaffke bound for an unseen value this many times as extreme as any observed. */
const MAX_EXTRAPOLATION = 3

/**
 * Caps each margin, because one outlier makes the studentised bootstrap diverge. Then raises it to the Gaffke
 * bound where a bounded or saturated term could be more extreme than any observed cluster.
 */
function limitMargins(
  margins: ErrorMargins,
  studentMargin: number,
  spread: ProbeSpread,
  tailProbability: number,
): ErrorMargins {
  const { observedInfluenceBounds, finiteInfluenceBounds, influenceBounds } = spread
  return margins.map((margin, side) => {
    const computeGaffkeMargin = (distance: number): number =>
      computeBoundedMargins(
        { ...spread, influenceBounds: side === 0 ? [distance, 0] : [0, distance] },
        tailProbability,
      )[side]!
    const cap = computeGaffkeMargin(
      Math.min(influenceBounds[side]!, MAX_EXTRAPOLATION * observedInfluenceBounds[side]!),
    )
    const capped = Math.min(margin, Math.max(studentMargin, cap))
    return finiteInfluenceBounds[side]! > observedInfluenceBounds[side]!
      ? Math.max(capped, computeGaffkeMargin(finiteInfluenceBounds[side]!))
      : capped
  }) as ErrorMargins
}
