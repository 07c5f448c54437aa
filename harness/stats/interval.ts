import { ClaimcheckError } from '../util/errors.ts'
import {
  computeBcaMargins,
  computeExpandedBcaMargins,
  STANDARD_ERROR_DRAW_COUNT,
  computePercentileMargins,
  computeStandardErrorMargins,
} from './methods/bootstrap.ts'
import { addSeedMargins } from './methods/seeds.ts'
import {
  listCells,
  getContrastTerms,
  type Expression,
  getExpressionRange,
  hasScores,
  hasSeveralSeeds,
  hasStatistic,
  isCensus,
  isCount,
  listRatios,
  linearizeExpression,
  evaluateExpression,
} from './model/expression.ts'
import {
  MIN_CLUSTERS,
  computeProbeSpreads,
  type ErrorMargins,
  computeSeedSpreads,
  addInQuadrature,
} from './model/spread.ts'
import { findRoot, computeIntervalHull } from './math.ts'
import { isPlainRate, computeScoreMargins } from './rates.ts'
import { MAX_RESAMPLED_CLUSTERS, selectMarginRule, UNBOUNDED_METHOD_NAMES } from './margin-rule.ts'
import type { ResolvedStatsOptions } from './options.ts'
import type { Interval, UnboundedReason } from './types.ts'

export interface IntervalResult {
  interval: Interval
  method: string
  unboundedReason?: UnboundedReason
}

const createUnboundedResult = (unboundedReason: UnboundedReason): IntervalResult => ({
  interval: [-Infinity, Infinity],
  method: UNBOUNDED_METHOD_NAMES[unboundedReason],
  unboundedReason,
})

/**
 * Selects the method for `expression` and returns its confidence interval. Several seeds are treated as a
 * random factor.
 */
export function computeInterval(expression: Expression, options: ResolvedStatsOptions): IntervalResult {
  const value = evaluateExpression(expression)
  assertMethodApplies(expression, options)
  for (const { right } of listRatios(expression)) {
    // Test the denominator with the default method: a plain bootstrap of a constant denominator has zero
    // width.
    const [low, high] = computeInterval(right, { ...options, method: 'auto' }).interval
    if (!(low > 0 || high < 0)) return createUnboundedResult('zeroDenominator')
  }
  if (isCount(expression) || (isCensus(expression) && !hasSeveralSeeds(expression)))
    return { interval: [value, value], method: 'census' }
  const { interval, method, unboundedReason } = (
    isCensus(expression) ? computeLinearInterval : computeIntervalByMethod
  )(expression, options)
  return {
    interval: clipToRange(interval, expression),
    method: hasSeveralSeeds(expression) && !unboundedReason ? `${method}, with t across seeds` : method,
    unboundedReason,
  }
}

/** Intersects `interval` with the expression's domain. A NaN end becomes the end of the domain. */
export function clipToRange([low, high]: Interval, expression: Expression): Interval {
  const [minimum, maximum] = getExpressionRange(expression)
  return [low > minimum ? low : minimum, high < maximum ? high : maximum]
}

export function assertMethodApplies(
  expression: Expression,
  { method, tailProbability }: ResolvedStatsOptions,
): void {
  if (isCensus(expression)) return
  if (method !== 'auto' && hasScores(expression))
    throw new ClaimcheckError(
      'INAPPLICABLE_INTERVAL_METHOD',
      `method "${method}" requires one score per probe and no gold labels. Omit method to select one automatically.`,
    )
  if (method === 'wilson') computeScoreMargins(expression, tailProbability)
  if (method === 'exact' && !isPlainRate(expression))
    throw new ClaimcheckError(
      'INAPPLICABLE_INTERVAL_METHOD',
      'method "exact" requires a single rate on unclustered probes. Omit method to select one automatically.',
    )
  if (method === 'studentised' && hasStatistic(expression))
    throw new ClaimcheckError(
      'INAPPLICABLE_INTERVAL_METHOD',
      'method "studentised" requires a standard error, which a custom statistic does not have. Use "bca", or omit method to select one automatically.',
    )
}

function computeIntervalByMethod(expression: Expression, options: ResolvedStatsOptions): IntervalResult {
  const { method, tailProbability } = options
  const value = evaluateExpression(expression)
  const createResult = (name: string, margins: ErrorMargins): IntervalResult => {
    const [lowerMargin, upperMargin] = addSeedMargins(
      margins,
      computeSeedSpreads(linearizeExpression(expression)),
      tailProbability,
    )
    return { interval: [value - lowerMargin, value + upperMargin], method: name }
  }
  if (method === 'wilson') {
    const { name, margins } = computeScoreMargins(expression, tailProbability)
    return createResult(name, margins)
  }
  const groups = listCells(expression).flatMap(({ isExact, group }) => (isExact ? [] : [group]))
  const isBootstrapOnly = method === 'percentile' || method === 'bca' || hasStatistic(expression)
  if (isBootstrapOnly && groups.some(({ clusterCount }) => clusterCount < MIN_CLUSTERS))
    return createUnboundedResult('tooFewClusters')
  if (method === 'percentile')
    return createResult('percentile bootstrap', computePercentileMargins(expression, options))
  if (method === 'bca') return createResult('BCa bootstrap', computeBcaMargins(expression, options))
  if (hasStatistic(expression)) {
    const isLargeSample = groups.some(({ probes }) => probes.length > MAX_RESAMPLED_CLUSTERS)
    const margins = (isLargeSample ? computeStandardErrorMargins : computeExpandedBcaMargins)(
      expression,
      options,
    )
    if (margins[0] + margins[1] === 0) return createUnboundedResult('zeroVariance')
    return createResult(
      isLargeSample
        ? `bootstrap standard error, ${STANDARD_ERROR_DRAW_COUNT} draws`
        : 'expanded BCa bootstrap',
      margins,
    )
  }
  const linearResult = computeLinearInterval(expression, options)
  const hasNestedRatio = listRatios(expression).some((ratio) => ratio !== expression)
  if (!hasNestedRatio || method !== 'auto' || linearResult.unboundedReason) return linearResult
  if (hasScores(expression) || groups.some(({ stratum }) => stratum.clusterCount > MAX_RESAMPLED_CLUSTERS))
    return linearResult
  // The delta method ignores the curvature of a nested ratio, so take the hull with the BCa interval.
  const bcaResult = createResult('', computeBcaMargins(expression, options))
  return {
    interval: computeIntervalHull([linearResult.interval, bcaResult.interval]),
    method: `${linearResult.method} and BCa`,
  }
}

/** Returns the interval of the linearised expression or, for a ratio, Fieller's interval. */
function computeLinearInterval(expression: Expression, options: ResolvedStatsOptions): IntervalResult {
  const value = evaluateExpression(expression)
  const spreadsAtEstimate = computeProbeSpreads(linearizeExpression(expression))
  const rules = spreadsAtEstimate.map((spread) => selectMarginRule(spread, options))
  const names = [...new Set(rules.map(({ name }) => name))]
  const unboundedReason = rules.find((rule) => rule.unboundedReason)?.unboundedReason
  if (unboundedReason) return createUnboundedResult(unboundedReason)
  const computeMarginsAt = (nullValue: number): ErrorMargins => {
    const terms = getContrastTerms(expression, nullValue)
    const spreads = nullValue === value ? spreadsAtEstimate : computeProbeSpreads(terms)
    const probeMargins = addInQuadrature(spreads.map((spread, i) => rules[i]!.computeMargins(spread)))
    return addSeedMargins(probeMargins, computeSeedSpreads(terms), options.tailProbability)
  }
  const [lowerMargin, upperMargin] = computeMarginsAt(value)
  const isBinomial = isPlainRate(expression) && options.method !== 'studentised'
  const goldSuffix = listCells(expression).some(({ hasGold }) => hasGold)
    ? ", stratified by the judge's label"
    : ''
  const method = isCensus(expression)
    ? 'census'
    : isBinomial
      ? 'Clopper-Pearson'
      : names.join(' and ') + goldSuffix
  if (expression.kind !== 'ratio') return { interval: [value - lowerMargin, value + upperMargin], method }
  return {
    interval: [
      value - findFiellerMargin((distance) => computeMarginsAt(value - distance)[0], lowerMargin),
      value + findFiellerMargin((distance) => computeMarginsAt(value + distance)[1], upperMargin),
    ],
    method: `Fieller, by ${method}`,
  }
}

/**
 * Inverts the Fieller test: returns the distance from the estimate at which the margin of error equals that
 * distance, or Infinity if there is none.
 */
function findFiellerMargin(computeMarginAt: (distance: number) => number, initialMargin: number): number {
  if (initialMargin === 0) return 0
  const computeSlack = (distance: number): number => computeMarginAt(distance) - distance
  for (let distance = 2 * initialMargin; distance < 1e12 * initialMargin; distance *= 4)
    if (computeSlack(distance) < 0) return findRoot(computeSlack, 0, distance)
  return Infinity
}
