import { findMinProbeCount } from './sample-size-advice.ts'
import { assertMethodApplies } from './interval.ts'
import { computeBoundedMargins } from './methods/bounded.ts'
import {
  listCells,
  type Expression,
  buildExpression,
  getExpressionRange,
  isCell,
  isCensus,
  isCount,
  isLinear,
  countProbes,
  listRatios,
  linearizeExpression,
} from './model/expression.ts'
import { SATURATION_THRESHOLD } from './model/sample-cell.ts'
import {
  MIN_CLUSTERS,
  getFlooredRange,
  computeProbeSpreads,
  type ErrorMargins,
  addInQuadrature,
} from './model/spread.ts'
import { isPlainRate } from './rates.ts'
import { isInRegion, getAcceptanceRegion, getIntervalVerdict } from './region.ts'
import { getRequiredSeedCount, getSeedCount } from './seed-inference.ts'
import { type ResolvedStatsOptions, resolveOptions } from './options.ts'
import type { SampleSizeAdvice, StatsOptions, Quantity, Region, HypothesisTest } from './types.ts'

/**
 * Returns undefined if the best-case outcome would hold at the current sample size, and otherwise the minimum
 * probe or seed count. It reads no observed value. If the best case is not known exactly it assumes that the
 * claim can hold, so it never rejects a feasible design.
 */
export function findMinSampleSize(
  quantity: Quantity,
  test: HypothesisTest,
  options?: StatsOptions,
): SampleSizeAdvice | undefined {
  const expression = buildExpression(replaceValuesWithPlaceholders(quantity), options?.population)
  const region = getAcceptanceRegion(test, expression)
  const resolvedOptions = resolveOptions(options)
  assertMethodApplies(expression, resolvedOptions)
  const canHold = isCount(expression)
    ? (scaleFactor: number) => canCountHold(expression, region, scaleFactor)
    : createBestCasePredicate(
        expression,
        region,
        test.kind === 'every' ? { ...resolvedOptions, method: 'auto' } : resolvedOptions,
      )
  const seeds = getRequiredSeedCount(getSeedCount(expression), resolvedOptions)
  if (canHold(1)) return seeds === undefined ? undefined : { seeds }
  const probes = findMinProbeCount(canHold, countProbes(expression))
  return probes === undefined ? {} : { probes, ...(seeds && { seeds }) }
}

function replaceValuesWithPlaceholders(quantity: Quantity): Quantity {
  if (!('sample' in quantity))
    return {
      ...quantity,
      left: replaceValuesWithPlaceholders(quantity.left),
      right: replaceValuesWithPlaceholders(quantity.right),
    }
  const { probes, seeds, range: [low, high] = [0, 0] } = quantity.sample
  const row = new Float64Array(probes.length).fill(Math.min(high, Math.max(low, 0)))
  const sample = { ...quantity.sample, values: Array.from({ length: seeds.length || 1 }, () => row) }
  return quantity.kind === 'statistic' ? { ...quantity, sample, of: () => 0 } : { ...quantity, sample }
}

function canCountHold(expression: Expression, region: Region, scaleFactor: number): boolean {
  if (listRatios(expression).length > 0) return true
  let [min, max] = [0, 0]
  for (const { cell, weight } of linearizeExpression(expression))
    if (weight > 0) max += Math.round(scaleFactor * cell.values.length)
    else min -= Math.round(scaleFactor * cell.values.length)
  const lowestCount = Math.max(min, Math.ceil(region.low))
  return [lowestCount, lowestCount + 1].some((count) => count <= max && isInRegion(region, count))
}

const GRID_STEP_COUNT = 64

/**
 * Returns a predicate: can any outcome hold with `scaleFactor` times as many probes? In the best case all
 * seeds agree, so they add no variance.
 */
function createBestCasePredicate(
  expression: Expression,
  region: Region,
  { method, tailProbability }: ResolvedStatsOptions,
): (scaleFactor: number) => boolean {
  const usesBootstrap = method === 'percentile' || method === 'bca' || method === 'studentised'
  const cellsRequiringClusters = listCells(expression).filter(
    (cell) => !cell.isExact && (usesBootstrap || !getFlooredRange(cell).every(Number.isFinite)),
  )
  const hasEnoughClusters = (scaleFactor: number): boolean =>
    cellsRequiringClusters.every(({ group }) => group.clusterCount * scaleFactor > MIN_CLUSTERS - 1e-9)
  const terms = linearizeExpression(expression)
  if (isCensus(expression) || !isLinear(expression)) return hasEnoughClusters
  // A mean log-probability above half the saturation threshold implies saturation, so the floor applies.
  const [min, max] =
    isCell(expression) && region.low >= SATURATION_THRESHOLD / 2
      ? getFlooredRange(expression)
      : getExpressionRange(expression)
  if (!Number.isFinite(max - min) || listCells(expression).some(({ isExact }) => isExact))
    return hasEnoughClusters
  const [low, high] = [Math.max(region.low, min), Math.min(region.high, max)]
  if (!(low < high)) return () => false
  if (method !== 'auto' && method !== 'exact') return hasEnoughClusters
  const spreads = computeProbeSpreads(terms)
  // A constant sample gives the narrowest interval at a value, except for a rate, whose mean determines its
  // variance.
  const isBinomial = isPlainRate(expression) && expression.seeds.length <= 1
  const canHoldAt = (value: number, scaleFactor: number): boolean => {
    const probeCount = Math.round(spreads[0]!.count * scaleFactor)
    if (isBinomial) value = Math.round(value * probeCount) / probeCount
    const proportion = (value - min) / (max - min)
    const second = isBinomial ? proportion * (1 - proportion) : 0
    const margins = addInQuadrature(
      spreads.map(({ count, influenceBounds }): ErrorMargins => {
        const rangeWidth = influenceBounds[0] + influenceBounds[1]
        return computeBoundedMargins(
          {
            count: count * scaleFactor,
            second,
            third: second * (1 - 2 * proportion),
            influenceBounds: [proportion * rangeWidth, (1 - proportion) * rangeWidth],
          },
          tailProbability,
        )
      }),
    )
    return getIntervalVerdict(region, [value - margins[0], value + margins[1]]) === 'holds'
  }
  const gridValues = Array.from(
    { length: GRID_STEP_COUNT + 1 },
    (_, step) => low + ((high - low) * step) / GRID_STEP_COUNT,
  )
  return (scaleFactor) => gridValues.some((value) => canHoldAt(value, scaleFactor))
}
