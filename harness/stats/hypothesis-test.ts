import { computePerSeedAdvice, computeSampleSizeAdvice } from './sample-size-advice.ts'
import { estimateExpression } from './estimate.ts'
import { computeInterval, assertMethodApplies } from './interval.ts'
import { restrictToSeed, listCells, type Expression, buildExpression, isCensus } from './model/expression.ts'
import { combineVerdicts, correctRefutations } from './multiplicity.ts'
import { isInRegion, getAcceptanceRegion, getIntervalVerdict } from './region.ts'
import {
  computeUnseenSeedBound,
  getRequiredSeedCount,
  getSeedCount,
  SIGN_TEST_SEED_COUNT,
} from './seed-inference.ts'
import { type ResolvedStatsOptions, resolveOptions } from './options.ts'
import type {
  SampleSizeAdvice,
  Estimate,
  Interval,
  HypothesisTestResult,
  StatsOptions,
  Quantity,
  Region,
  HypothesisTest,
  Verdict,
} from './types.ts'

/**
 * Returns `holds` if the confidence interval is inside the acceptance region of `test`, `refuted` if they are
 * disjoint, and otherwise `inconclusive` with sample size advice.
 * @example testHypothesis({ kind: 'mean', sample }, { kind: 'every', value: 0, tolerance: 0.1 }).verdict
 */
export function testHypothesis(
  quantity: Quantity,
  test: HypothesisTest,
  options: StatsOptions = {},
): HypothesisTestResult {
  const { computeAdvice, ...result } = runHypothesisTest(quantity, test, options)
  return result.verdict === 'inconclusive' ? { ...result, advice: computeAdvice() } : result
}

/** Like `testHypothesis`, but defers the power analysis, which costs more than the test. */
export function runHypothesisTest(
  quantity: Quantity,
  test: HypothesisTest,
  options: StatsOptions = {},
): HypothesisTestResult & { computeAdvice(): SampleSizeAdvice } {
  let resolvedOptions = resolveOptions(options)
  const expression = buildExpression(quantity, resolvedOptions.population)
  const region = getAcceptanceRegion(test, expression)
  assertMethodApplies(expression, resolvedOptions)
  const seedCount = getSeedCount(expression)
  const requiredSeedCount = getRequiredSeedCount(seedCount, resolvedOptions)
  const exceptions = test.kind === 'every' ? findExceptions(expression, test.value) : []
  if (test.kind === 'every' && exceptions.length === 0)
    resolvedOptions = { ...resolvedOptions, method: 'auto' }
  let result = estimateExpression(expression, resolvedOptions)
  // A plain bootstrap of a constant sample gives a zero-width interval, so the verdict falls back to the
  // default method.
  const intervals = [result, ...(result.perSeed ?? [])].map(({ interval }) => interval)
  if (
    resolvedOptions.method !== 'auto' &&
    exceptions.length === 0 &&
    !isCensus(expression) &&
    intervals.some(isPoint)
  ) {
    resolvedOptions = { ...resolvedOptions, method: 'auto' }
    result = estimateExpression(expression, resolvedOptions)
  }

  const seedResults = getSeedResults(result, region, exceptions, seedCount)
  const getOptionsAtLevel = (level: number): ResolvedStatsOptions =>
    resolveOptions({ ...options, method: resolvedOptions.method, level })
  const decision: Decision =
    exceptions.length > 0
      ? { verdict: 'refuted', computeAdvice: () => ({}) }
      : result.seedScope === 'each'
        ? decideEachSeed(expression, region, { ...result, ...seedResults }, getOptionsAtLevel)
        : {
            verdict: getIntervalVerdict(region, result.interval),
            computeAdvice: () => computeSampleSizeAdvice(expression, region, resolvedOptions),
          }
  const exceedsSeedBound =
    requiredSeedCount !== undefined ||
    (seedResults.unseenSeedBound ?? 0) > (resolvedOptions.unseenSeedBound ?? 1) + 1e-9
  return {
    ...result,
    ...seedResults,
    ...(exceptions.length > 0 && { exceptions }),
    verdict: decision.verdict === 'holds' && exceedsSeedBound ? 'inconclusive' : decision.verdict,
    computeAdvice() {
      const advice = decision.verdict === 'holds' ? {} : decision.computeAdvice()
      // More seeds satisfy the bound, but do not help a claim that no sample size would decide.
      const isDecidable = decision.verdict === 'holds' || Object.keys(advice).length > 0
      return requiredSeedCount && isDecidable
        ? { ...advice, seeds: Math.max(requiredSeedCount, advice.seeds ?? 0) }
        : advice
    },
  }
}

interface Decision {
  verdict: Verdict
  computeAdvice(): SampleSizeAdvice
}

type Exceptions = NonNullable<HypothesisTestResult['exceptions']>

const isPoint = ([low, high]: Interval): boolean => low === high

function findExceptions(expression: Expression, expected: number): Exceptions {
  const { group, rows, seeds } = listCells(expression)[0]!
  return rows.flatMap(({ values }, seedIndex) =>
    group.probes
      // A probe whose samples were all dropped has the value NaN.
      .filter((_, i) => values[i] !== expected && !Number.isNaN(values[i]))
      .map((probe) => (seeds.length > 0 ? { probe, seed: seeds[seedIndex]! } : { probe })),
  )
}

function getSeedResults(
  result: Estimate,
  region: Region,
  exceptions: Exceptions,
  seedCount: number,
): Pick<HypothesisTestResult, 'perSeed' | 'dissentingSeeds' | 'unseenSeedBound'> {
  if (!result.perSeed) return {}
  const seedsWithExceptions = new Set(exceptions.map(({ seed }) => seed))
  const perSeed = result.perSeed.map((seedResult) => ({
    ...seedResult,
    verdict: seedsWithExceptions.has(seedResult.seed)
      ? ('refuted' as const)
      : getIntervalVerdict(region, seedResult.interval),
  }))
  const dissentingSeeds = perSeed
    .filter(({ estimate }) => !isInRegion(region, estimate))
    .map(({ seed }) => seed)
  return {
    perSeed,
    unseenSeedBound: computeUnseenSeedBound(perSeed, seedCount, result.level),
    ...(dissentingSeeds.length > 0 && { dissentingSeeds }),
  }
}

function decideEachSeed(
  expression: Expression,
  region: Region,
  { perSeed = [], level, runNoiseInterval }: Estimate,
  getOptionsAtLevel: (level: number) => ResolvedStatsOptions,
): Decision {
  const seedExpressions = perSeed.map(({ seed }) => restrictToSeed(expression, seed))
  const verdict = combineVerdicts(
    correctRefutations(
      perSeed.map((seedResult) => seedResult.verdict!),
      level,
      (index, correctedLevel) =>
        getIntervalVerdict(
          region,
          computeInterval(seedExpressions[index]!, getOptionsAtLevel(correctedLevel)).interval,
        ),
    ),
  )
  const isWithinNoise =
    runNoiseInterval !== undefined && getIntervalVerdict(region, runNoiseInterval) !== 'holds'
  return {
    verdict: verdict === 'holds' && isWithinNoise ? 'inconclusive' : verdict,
    computeAdvice() {
      const canAddSeeds = isWithinNoise && getSeedCount(expression) < SIGN_TEST_SEED_COUNT
      const seedAdvice = canAddSeeds ? { seeds: SIGN_TEST_SEED_COUNT } : {}
      if (verdict === 'holds') return seedAdvice
      const bonferroniOptions = getOptionsAtLevel(1 - (1 - level) / seedExpressions.length)
      const advice = computePerSeedAdvice(
        seedExpressions,
        region,
        getOptionsAtLevel(level),
        bonferroniOptions,
      )
      const isHoldLikely = perSeed.every(({ estimate }) => isInRegion(region, estimate))
      return advice.probes && isHoldLikely ? { ...advice, ...seedAdvice } : advice
    },
  }
}
