import { computeSum } from '../util/collections.ts'
import { computeEffectSize } from './effect-size.ts'
import { getEstimand, mergeEstimands } from './estimand.ts'
import { computeInterval } from './interval.ts'
import {
  restrictToSeed,
  listCells,
  type Expression,
  buildExpression,
  hasSeveralSeeds,
  hasStatistic,
  isCount,
  countProbes,
  listSeeds,
  listStrata,
  linearizeExpression,
  evaluateExpression,
} from './model/expression.ts'
import {
  getSingleRunCells,
  computeProbeSpreads,
  computeSeedSpreads,
  computeSeedVariance,
} from './model/spread.ts'
import { computeBootstrapReplicates } from './methods/replicates.ts'
import { STANDARD_ERROR_DRAW_COUNT } from './methods/bootstrap.ts'
import { computeIntervalHull, computeMoments, computeVarianceOfMean } from './math.ts'
import { isRate } from './rates.ts'
import { computeRunNoiseInterval } from './seed-inference.ts'
import { type ResolvedStatsOptions, resolveOptions } from './options.ts'
import type { Estimate, StatsOptions, Quantity } from './types.ts'

/**
 * Returns the point estimate and confidence interval of `quantity`.
 * @example estimateQuantity({ kind: 'mean', sample }).interval
 */
export const estimateQuantity = (quantity: Quantity, options?: StatsOptions): Estimate =>
  estimateExpression(buildExpression(quantity, options?.population), resolveOptions(options))

/**
 * Returns true if inference is about each seed that ran, and false if it is about one model or the mean over
 * seeds.
 */
const isPerSeed = (expression: Expression, { scope }: ResolvedStatsOptions): boolean =>
  hasSeveralSeeds(expression) && (scope !== 'recipe' || isCount(expression))

export function estimateExpression(expression: Expression, resolvedOptions: ResolvedStatsOptions): Estimate {
  const effect = computeEffectSize(expression)
  const seeds = listSeeds(expression)
  const commonFields = {
    estimate: evaluateExpression(expression),
    level: resolvedOptions.level,
    population: resolvedOptions.population,
    ...(effect && { effect }),
    probes: countProbes(expression),
    clusters: computeSum(listStrata(expression).map(({ clusterCount }) => clusterCount)),
    seeds,
  }
  function computeBounds(
    target: Expression,
  ): Pick<Estimate, 'interval' | 'method' | 'quantity' | 'unboundedReasons'> {
    const { interval, method, unboundedReason } = computeInterval(target, resolvedOptions)
    const isClipped = resolvedOptions.method === 'auto' && !unboundedReason
    return {
      interval,
      method,
      quantity: getEstimand(target, isClipped),
      ...(unboundedReason && { unboundedReasons: [unboundedReason] }),
    }
  }
  if (!hasSeveralSeeds(expression))
    return {
      ...commonFields,
      ...computeBounds(expression),
      ...(isRate(expression) && { count: computeSum(expression.values) }),
    }

  const results = seeds.map((seed) => {
    const seedExpression = restrictToSeed(expression, seed)
    return { seed, estimate: evaluateExpression(seedExpression), ...computeBounds(seedExpression) }
  })
  const variance = computeVarianceComponents(expression)
  const acrossSeeds = {
    ...commonFields,
    ...findUnreplicatedRuns(expression),
    perSeed: results.map(({ seed, estimate, interval, quantity: { limits } }) => ({
      seed,
      estimate,
      interval,
      ...(limits && { limits }),
    })),
    ...(variance && { variance }),
    signFlip: results.some(({ estimate }) => estimate > 0) && results.some(({ estimate }) => estimate < 0),
  }
  if (!isPerSeed(expression, resolvedOptions))
    return { ...acrossSeeds, ...computeBounds(expression), seedScope: 'recipe' }

  const runNoiseInterval = computeRunNoiseInterval(expression, resolvedOptions)
  const intervals = results.map(({ interval }) => interval)
  const methods = [...new Set(results.map(({ method }) => method))].join('; ')
  const unboundedReasons = [...new Set(results.flatMap((result) => result.unboundedReasons ?? []))]
  return {
    ...acrossSeeds,
    seedScope: 'each',
    quantity: mergeEstimands(results.map(({ quantity }) => quantity)),
    interval: computeIntervalHull(runNoiseInterval ? [...intervals, runNoiseInterval] : intervals),
    method: `${methods}, for each seed${runNoiseInterval ? ', and t across seeds' : ''}`,
    ...(unboundedReasons.length > 0 && { unboundedReasons }),
    ...(runNoiseInterval && { runNoiseInterval }),
  }
}

function findUnreplicatedRuns(expression: Expression): Pick<Estimate, 'singleRuns' | 'unpairedSeeds'> {
  const singleRuns = getSingleRunCells(linearizeExpression(expression)).map(({ arm, seeds: [seed] }) => ({
    arm,
    seed,
  }))
  const unpairedSeeds = [...new Set(listCells(expression).flatMap((cell) => cell.unpairedSeeds))]
  return {
    ...(singleRuns.length > 0 && { singleRuns }),
    ...(unpairedSeeds.length > 0 && { unpairedSeeds: unpairedSeeds.sort((a, b) => a - b) }),
  }
}

/** Returns the variance of the estimate due to probe sampling. For a custom statistic it is a bootstrap estimate. */
export const computeProbeVariance = (expression: Expression): number =>
  hasStatistic(expression)
    ? computeMoments(computeBootstrapReplicates(expression, STANDARD_ERROR_DRAW_COUNT)).second
    : computeSum(computeProbeSpreads(linearizeExpression(expression)).map(computeVarianceOfMean))

function computeVarianceComponents(expression: Expression): Estimate['variance'] {
  const seedVariance = computeSum(
    computeSeedSpreads(linearizeExpression(expression)).map(computeSeedVariance),
  )
  const totalVariance = seedVariance + computeProbeVariance(expression)
  if (!Number.isFinite(totalVariance)) return undefined
  const seedProportion = totalVariance > 0 ? seedVariance / totalVariance : 0
  return { seeds: seedProportion, probes: 1 - seedProportion }
}
