import { joinNonEmpty } from '../util/text.ts'
import { describeRequiredSampleSize, serializeInterval } from '../evaluation/estimates.ts'
import { listLeaves, type Measure } from '../spec/measure.ts'
import {
  combineVerdicts,
  computeUnseenSeedBound,
  correctRefutations,
  getRequiredSeedCount,
  SIGN_TEST_SEED_COUNT,
} from '../stats/index.ts'
import { countSeeds, findSharedSeeds } from '../stats/model/seed-lists.ts'
import { getIntervalVerdict } from '../stats/region.ts'
import type { Interval, StatsOptions, Region, Verdict } from '../stats/types.ts'
import { type EvaluatedMeasure, RUN_NOISE_ADVICE } from '../evaluation/evaluate-measure.ts'
import type { Evidence } from '../evaluation/evidence.ts'
import {
  computeAnytimeEstimate,
  hasCappedCompletion,
  computeAnytimeIntervals,
  computeConfidenceSequence,
} from './confidence-sequence.ts'

const getSeedVerdicts = (measure: Measure, region: Region, evidence: Evidence, level?: number): Verdict[] =>
  computeAnytimeIntervals(measure, evidence, level).map((interval) => getIntervalVerdict(region, interval))

/** Returns each measure's verdict on the draws so far, with refutations corrected over seeds and measures. */
export function getSequentialVerdicts(
  measures: readonly Measure[],
  region: Region,
  evidence: Evidence,
  level = 0.95,
): Verdict[] {
  function getVerdict(measureIndex: number, measureLevel: number): Verdict {
    const cache = new Map<number, Verdict[]>()
    const getVerdicts = (seedLevel: number): Verdict[] =>
      cache.getOrInsertComputed(seedLevel, () =>
        getSeedVerdicts(measures[measureIndex]!, region, evidence, seedLevel),
      )
    return combineVerdicts(
      correctRefutations(
        getVerdicts(measureLevel),
        measureLevel,
        (index, seedLevel) => getVerdicts(seedLevel)[index]!,
      ),
    )
  }
  return correctRefutations(
    measures.map((_, index) => getVerdict(index, level)),
    level,
    getVerdict,
  )
}

/**
 * Returns the number of seeds that the measure's arms share. Without shared seeds, it returns the length of
 * the shortest list of several seeds or, if there is none, of the longest list.
 */
export function countMeasureSeeds(measure: Measure): number {
  const seedLists = listLeaves(measure).map(({ arm }) =>
    arm.getVariants().flatMap(({ definition: { value } }) => (value.kind === 'trained' ? value.seed : [])),
  )
  return findSharedSeeds(seedLists)?.length ?? countSeeds(seedLists)
}

/** Builds a measure's result once drawing has stopped with `sequentialVerdict`. */
export function createRateCheck(
  measure: Measure,
  sequentialVerdict: Verdict,
  region: Region,
  evidence: Evidence,
  options: StatsOptions,
): EvaluatedMeasure {
  const estimate = computeAnytimeEstimate(measure, evidence, options)
  const { seeds, seedScope, runNoiseInterval } = estimate
  const seedCount = countMeasureSeeds(measure)
  const seedVerdicts = getSeedVerdicts(measure, region, evidence, options.level)
  const perSeed = seeds.map((seed, index) => ({ seed, verdict: seedVerdicts[index] }))
  // The t interval is not anytime-valid, so it is tested once and has no part in the stopping rule.
  const isWithinNoise =
    !!runNoiseInterval && getIntervalVerdict(region, runNoiseInterval as Interval) !== 'holds'
  const requiredSeedCount = getRequiredSeedCount(seedCount, options)
  const needsSeeds = sequentialVerdict === 'holds' && (isWithinNoise || requiredSeedCount !== undefined)
  const advisedSeedCount = Math.max(requiredSeedCount ?? 0, isWithinNoise ? SIGN_TEST_SEED_COUNT : 0)
  const needs = needsSeeds && advisedSeedCount > seedCount ? { seeds: advisedSeedCount } : undefined
  const advice = needsSeeds
    ? joinNonEmpty(
        [
          isWithinNoise ? RUN_NOISE_ADVICE : `unseenSeedBound ${options.unseenSeedBound} is not met`,
          needs && `${describeRequiredSampleSize(needs)} would decide`,
        ],
        '; ',
      )
    : `the space's budget is exhausted: increase budget${hasCappedCompletion(measure, evidence) ? ' or maxTokens' : ''}`
  const verdict = needsSeeds ? 'inconclusive' : sequentialVerdict
  return {
    measure,
    exceptions: [],
    result: {
      ...estimate,
      verdict,
      perSeed: estimate.perSeed?.map((seedEstimate, index) => ({ ...seedEstimate, ...perSeed[index] })),
      unseenSeedBound: seedScope && computeUnseenSeedBound(perSeed, seedCount, options.level),
      accepts: serializeInterval([region.low, region.high]),
      advice: verdict === 'inconclusive' ? advice : undefined,
      needs,
    },
  }
}

/** Returns true if the best-case sample of `budget` values puts the confidence sequence inside `region`. */
export function canHoldWithinBudget(
  { range }: Measure,
  region: Region,
  budget: number,
  level?: number,
): boolean {
  const [low, high] = [Math.max(region.low, range[0]), Math.min(region.high, range[1])]
  const bestCaseValue = low === range[0] ? low : high === range[1] ? high : (low + high) / 2
  return (
    getIntervalVerdict(
      region,
      computeConfidenceSequence(new Float64Array(budget).fill(bestCaseValue), range, level),
    ) === 'holds'
  )
}
