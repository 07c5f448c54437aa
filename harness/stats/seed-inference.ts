import { ClaimcheckError } from '../util/errors.ts'
import { clipToRange } from './interval.ts'
import {
  listCells,
  type Expression,
  isCount,
  linearizeExpression,
  evaluateExpression,
} from './model/expression.ts'
import { countSeeds } from './model/seed-lists.ts'
import { getSingleRunCells, computeSeedSpreads } from './model/spread.ts'
import { computeBetaQuantile, computeTQuantile, computeVarianceOfMean } from './math.ts'
import { type ResolvedStatsOptions, getTailProbability } from './options.ts'
import type { Interval, SeedEstimate } from './types.ts'

/**
 * With this many seeds, a one-sided sign test between two arms of one recipe has a type I error rate of at
 * most 1/32.
 */
export const SIGN_TEST_SEED_COUNT = 5

export const getSeedCount = (expression: Expression): number =>
  countSeeds(listCells(expression).map(({ seeds }) => seeds))

/** The Clopper-Pearson upper bound on the proportion of all seeds that fail. A seed that does not hold counts as failing. */
export function computeUnseenSeedBound(
  perSeed: readonly Pick<SeedEstimate, 'seed' | 'verdict'>[],
  seedCount: number,
  level = 0.95,
): number {
  const failureCount = new Set(perSeed.flatMap(({ seed, verdict }) => (verdict === 'holds' ? [] : seed))).size
  if (failureCount >= seedCount) return 1
  if (failureCount === 0) return 1 - getTailProbability(level) ** (1 / seedCount)
  return computeBetaQuantile(1 - getTailProbability(level), failureCount + 1, seedCount - failureCount)
}

/** Returns the number of seeds that `unseenSeedBound` requires, or undefined if `seedCount` is sufficient. */
export function getRequiredSeedCount(
  seedCount: number,
  { unseenSeedBound, level = 0.95 }: Partial<ResolvedStatsOptions>,
): number | undefined {
  if (unseenSeedBound === undefined) return undefined
  if (seedCount === 0)
    throw new ClaimcheckError(
      'TRAINING_SEEDS_REQUIRED',
      'unseenSeedBound requires an arm with training seeds, but this measure has none.',
    )
  const requiredCount = Math.ceil(Math.log(getTailProbability(level)) / Math.log1p(-unseenSeedBound) - 1e-9)
  return requiredCount > seedCount ? requiredCount : undefined
}

/**
 * Returns Student's t interval on the seeds' estimates, if the expression compares trained arms on so few runs
 * that agreement between seeds could be run-to-run noise. An explicit `scope` disables it.
 */
export function computeRunNoiseInterval(
  expression: Expression,
  { scope, tailProbability }: ResolvedStatsOptions,
): Interval | undefined {
  if (scope !== undefined || isCount(expression)) return undefined
  const terms = linearizeExpression(expression).filter(({ weight }) => weight !== 0)
  const arms = new Set(terms.flatMap(({ cell }) => cell.arm ?? (cell.seeds.length > 0 ? cell.id : [])))
  const hasEnoughRuns =
    getSeedCount(expression) >= SIGN_TEST_SEED_COUNT && getSingleRunCells(terms).length === 0
  if (arms.size < 2 || hasEnoughRuns) return undefined
  const margin = Math.hypot(
    ...computeSeedSpreads(terms).map(
      (spread) =>
        computeTQuantile(1 - tailProbability, spread.count - 1) *
        Math.sqrt(spread.varianceMultiplier * computeVarianceOfMean(spread)),
    ),
  )
  const value = evaluateExpression(expression)
  return clipToRange([value - margin, value + margin], expression)
}
