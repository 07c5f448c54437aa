import {
  listCells,
  type Expression,
  listGroups,
  hasScores,
  hasStatistic,
  isCensus,
  isCount,
  listRatios,
  linearizeExpression,
} from './model/expression.ts'
import { getFlooredRange, computeProbeSpreads } from './model/spread.ts'
import { isBounded } from './margin-rule.ts'
import type { Estimand, Interval } from './types.ts'

/**
 * Returns the population quantity that the expression's interval bounds. The mean of an unbounded score has no
 * finite-sample bound, so the default methods bound the mean of values clipped to limits that contain the sample.
 */
export function getEstimand(expression: Expression, allowsClipping: boolean): Estimand {
  const cells = listCells(expression)
  const isCustom = cells.some(({ kind }) => kind === 'statistic')
  const isClustered = cells.some(
    ({ kind, group }) => kind === 'mean' && group.clusterCount < group.probes.length,
  )
  const estimand: Estimand = {
    statistic: isCount(expression) ? 'count' : isCustom ? 'custom' : 'mean',
    weighting: isClustered ? 'cluster' : 'probe',
    clipping: 'none',
  }
  if (!allowsClipping || hasStatistic(expression)) return estimand
  if (cells.every((cell) => isCensus(cell) || cell.range.every(Number.isFinite))) return estimand
  if (listRatios(expression).length > 0 || listGroups(expression).length > 1 || hasScores(expression))
    return { ...estimand, clipping: 'winsorised' }

  const terms = linearizeExpression(expression).filter(({ weight }) => weight !== 0)
  const [term] = terms
  if (!term) return estimand
  if (terms.length === 1 && term.weight === 1 && term.cell.isSaturated && term.cell.support === 'logProb')
    return { ...estimand, clipping: 'floored', limits: [...getFlooredRange(term.cell)] }
  const [spread] = computeProbeSpreads(linearizeExpression(expression))
  if (!spread) return estimand
  const { center, influenceBounds, finiteInfluenceBounds, observedInfluenceBounds } = spread
  const getDistance = (side: 0 | 1): number =>
    isBounded(spread)
      ? influenceBounds[side]
      : Math.max(finiteInfluenceBounds[side], observedInfluenceBounds[side])
  return { ...estimand, clipping: 'winsorised', limits: [center - getDistance(0), center + getDistance(1)] }
}

/** Combines the estimands of several seeds. `limits` is kept only if all seeds have the same. */
export function mergeEstimands(estimands: readonly Estimand[]): Estimand {
  const { limits, ...first } = estimands[0]!
  const hasSameLimits = (other?: Interval): boolean => String(other) === String(limits)
  const hasSameClipping = estimands.every(({ clipping }) => clipping === first.clipping)
  return {
    ...first,
    ...(!hasSameClipping && { clipping: 'winsorised' }),
    ...(limits && estimands.every((other) => hasSameLimits(other.limits)) && { limits }),
  }
}
