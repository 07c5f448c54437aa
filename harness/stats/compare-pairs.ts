import { ClaimcheckError } from '../util/errors.ts'
import { estimateQuantity, estimateExpression } from './estimate.ts'
import { computeInterval } from './interval.ts'
import type { SampleCell } from './model/cell-types.ts'
import { listCells, type Expression, buildExpression } from './model/expression.ts'
import { MIN_CLUSTERS } from './model/spread.ts'
import { resolveOptions } from './options.ts'
import type { PairComparison, Estimate, Interval, StatsOptions, SamplePair, Quantity } from './types.ts'

/**
 * Estimates `now` minus `before` for each pair. The status is `moved` if the change is significant after
 * Holm's correction across all pairs and exceeds `tolerance`, and `unchanged` if it is shown to be within
 * `tolerance`.
 */
export function comparePairs(pairs: readonly SamplePair[], options: StatsOptions = {}): PairComparison[] {
  // Changes are inferred for the recipe, with the default method: a plain bootstrap gives false positives
  // when few probes change.
  const comparisonOptions: StatsOptions = { ...options, scope: 'recipe', method: 'auto' }
  const resolvedOptions = resolveOptions(comparisonOptions)
  const changes = pairs.map(({ now, before, tolerance }) => {
    if (!(tolerance >= 0))
      throw new ClaimcheckError('INVALID_TOLERANCE', `tolerance must be non-negative; got ${tolerance}.`)
    const difference: Quantity = {
      kind: 'difference',
      left: { kind: 'mean', sample: now },
      right: { kind: 'mean', sample: before },
    }
    const expression = buildExpression(difference, resolvedOptions.population)
    const [left, right] = listCells(expression) as [SampleCell, SampleCell]
    const result = isReproduced(expression, 0)
      ? { ...estimateOnFixedProbes(difference, options), method: 'identical values' }
      : estimateExpression(expression, resolvedOptions)
    return { difference, expression, tolerance, result, isTestable: !isSeedSwap(left, right) }
  })
  const candidates = changes.filter(({ isTestable, result }) => isTestable && excludesZero(result.interval))
  const significant = applyHolmProcedure(
    candidates.map(({ expression }) => expression),
    pairs.length,
    resolvedOptions.level,
    comparisonOptions,
  )
  return changes.map(({ difference, expression, tolerance, result }) => {
    if (significant.has(expression) && Math.abs(result.estimate) > tolerance)
      return { ...result, status: 'moved' }
    const [low, high] = result.interval
    if (low >= -tolerance && high <= tolerance) return { ...result, status: 'unchanged' }
    if (!isReproduced(expression, tolerance)) return { ...result, status: 'undecided' }
    return { ...estimateOnFixedProbes(difference, options), status: 'unchanged' }
  })
}

const estimateOnFixedProbes = (difference: Quantity, { level }: StatsOptions): Estimate =>
  estimateQuantity(difference, { level, population: 'fixed', scope: 'each' })

const excludesZero = ([low, high]: Interval): boolean => low > 0 || high < 0

/**
 * Returns true if each side has one seed and they differ, which confounds a change with between-seed
 * variation.
 */
const isSeedSwap = (now: SampleCell, before: SampleCell): boolean =>
  now.seeds.length === 1 && before.seeds.length === 1 && now.seeds[0] !== before.seeds[0]

/**
 * Returns true if the same seeds gave every probe the same score, within `tolerance`. That shows no change on these
 * probes, even where a saturated cell has a wide interval for other probes. Binary values can agree by chance.
 */
function isReproduced(difference: Expression, tolerance: number): boolean {
  const [now, before] = listCells(difference) as [SampleCell, SampleCell]
  return (
    now.support !== 'binary' &&
    now.group === before.group &&
    now.group.clusterCount >= MIN_CLUSTERS &&
    now.seeds.join() === before.seeds.join() &&
    now.rows.every(({ values }, seedIndex) =>
      values.every((value, i) => Math.abs(value - before.rows[seedIndex]!.values[i]!) <= tolerance),
    )
  )
}

/**
 * Holm's step-down procedure on intervals: divides the error rate among the remaining tests until no further
 * interval excludes zero. Returns the candidates whose null hypothesis is rejected.
 */
function applyHolmProcedure(
  candidates: readonly Expression[],
  testCount: number,
  level: number,
  options: StatsOptions,
): Set<Expression> {
  const rejected = new Set<Expression>()
  for (let previousCount = -1; previousCount < rejected.size && rejected.size < candidates.length;) {
    previousCount = rejected.size
    const correctedOptions = resolveOptions({
      ...options,
      level: 1 - (1 - level) / (testCount - rejected.size),
    })
    for (const expression of candidates)
      if (!rejected.has(expression) && excludesZero(computeInterval(expression, correctedOptions).interval))
        rejected.add(expression)
  }
  return rejected
}
