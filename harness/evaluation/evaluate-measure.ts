import { joinNonEmpty } from '../util/text.ts'
import { describeRequiredSampleSize, serializeInterval, toEstimateResult } from './estimates.ts'
import type { CheckResult, EstimateResult } from '../schema/result.ts'
import { type AmbiguityKind, type MeasureLeaf, listLeaves, type Measure } from '../spec/measure.ts'
import { correctRefutations, estimateQuantity, testHypothesis } from '../stats/index.ts'
import type {
  Estimate,
  Interval,
  HypothesisTestResult,
  StatsOptions,
  Population,
  HypothesisTest,
} from '../stats/types.ts'
import type { Evidence } from './evidence.ts'
import { describeImportedAdvice, getImportedFields } from './imported.ts'
import { buildQuantity } from './quantity.ts'
import { AMBIGUITY_MESSAGES, listAmbiguousProbes, computeRateBounds } from './validity.ts'

const toMeasureResult = (measure: Measure, estimate: Estimate): EstimateResult => ({
  measure: measure.label,
  kind: measure.kind,
  ...toEstimateResult(estimate, measure.unit),
  ...getImportedFields(measure),
})

export const estimateMeasure = (
  measure: Measure,
  evidence: Evidence,
  options: StatsOptions,
): EstimateResult => toMeasureResult(measure, estimateQuantity(buildQuantity(measure, evidence), options))

export function getAcceptedInterval(test: HypothesisTest): Interval {
  if (test.kind === 'region') return [test.region.low, test.region.high]
  return test.value === 0 ? [0, test.tolerance] : [1 - test.tolerance, 1]
}

export const RUN_NOISE_ADVICE = 'run-to-run noise could explain the difference'

function formatAdvice(
  measure: Measure,
  testResult: HypothesisTestResult,
  { unseenSeedBound: requiredBound }: StatsOptions,
): string | undefined {
  const { verdict, advice, dissentingSeeds = [], perSeed, runNoiseInterval, unseenSeedBound = 1 } = testResult
  if (verdict !== 'inconclusive') return undefined
  const requiredSize = describeRequiredSampleSize(advice)
  const missesBound = requiredBound !== undefined && unseenSeedBound > requiredBound
  const holdsAtEachSeed = perSeed?.every((seedResult) => seedResult.verdict === 'holds')
  return joinNonEmpty(
    [
      dissentingSeeds.length > 0 &&
        `the estimate is outside the accepted range at seed ${dissentingSeeds.join(', ')}`,
      missesBound
        ? `unseenSeedBound ${requiredBound} is not met`
        : holdsAtEachSeed && runNoiseInterval && RUN_NOISE_ADVICE,
      requiredSize ? `${requiredSize} would decide` : 'more probes or seeds are unlikely to decide it',
      describeImportedAdvice(measure) ??
        (testResult.unboundedReasons?.includes('zeroVariance') &&
          'custom(…, { range }) bounds a constant score'),
    ],
    '; ',
  )
}

export interface EvaluatedMeasure {
  measure: Measure
  result: CheckResult
  exceptions: NonNullable<HypothesisTestResult['exceptions']>
}

/**
 * Tests one measure. The verdict is inconclusive unless it is the same under every interpretation of the
 * ambiguous observations.
 */
export function evaluateMeasure(
  measure: Measure,
  test: HypothesisTest,
  evidence: Evidence,
  options: StatsOptions,
): EvaluatedMeasure {
  const toEvaluatedMeasure = (
    testResult: HypothesisTestResult,
    overrides: Partial<CheckResult> = {},
  ): EvaluatedMeasure => ({
    measure,
    exceptions: overrides.verdict ? [] : (testResult.exceptions ?? []),
    result: {
      ...toMeasureResult(measure, testResult),
      verdict: testResult.verdict,
      unseenSeedBound: testResult.unseenSeedBound,
      accepts: serializeInterval(getAcceptedInterval(test)),
      advice: formatAdvice(measure, testResult, options),
      needs: testResult.advice,
      ...overrides,
    },
  })
  const ambiguityKinds = new Set(
    listLeaves(measure).flatMap((leaf) =>
      listAmbiguousProbes(leaf, evidence.get(leaf)!).map(({ kind }) => kind),
    ),
  )
  const runTest = (end?: 'low' | 'high'): HypothesisTestResult =>
    testHypothesis(buildQuantity(measure, evidence, end), test, options)
  if (ambiguityKinds.size === 0) return toEvaluatedMeasure(runTest())

  const [low, high] = [runTest('low'), runTest('high')]
  const hull = serializeInterval([
    Math.min(low.interval[0], high.interval[0]),
    Math.max(low.interval[1], high.interval[1]),
  ])
  // If the two extremes are refuted on opposite sides of the accepted range, a value between them may still
  // hold.
  const [acceptedMin, acceptedMax] = getAcceptedInterval(test)
  const spansAcceptedRange =
    low.verdict === 'refuted' && low.estimate < acceptedMin && high.estimate > acceptedMax
  const inconclusiveFields: Partial<CheckResult> | undefined =
    low.verdict === high.verdict && !spansAcceptedRange
      ? undefined
      : {
          verdict: 'inconclusive',
          interval: hull,
          needs: undefined,
          advice: Object.entries(AMBIGUITY_MESSAGES)
            .flatMap(([kind, { advice }]) => (ambiguityKinds.has(kind as AmbiguityKind) ? advice : []))
            .join('; '),
        }
  const unseenSeedBound = low.unseenSeedBound && Math.max(low.unseenSeedBound, high.unseenSeedBound!)
  if (!ambiguityKinds.has('capped'))
    return toEvaluatedMeasure(runTest(), { unseenSeedBound, ...inconclusiveFields })

  const conservativeResult = test.kind === 'every' && test.value === 1 ? high : low
  const unambiguousFields = {
    estimate: estimateUnambiguous(measure, evidence, options.population),
    count: undefined,
    effect: undefined,
    perSeed: undefined,
  }
  return toEvaluatedMeasure(conservativeResult, {
    interval: hull,
    unseenSeedBound,
    ...unambiguousFields,
    ...inconclusiveFields,
  })
}

/**
 * Tests each measure of a list or ordering. Any one can refute the claim, so refutations are corrected for
 * multiple comparisons.
 */
export function evaluateMeasures(
  measures: readonly Measure[],
  test: HypothesisTest,
  evidence: Evidence,
  options: StatsOptions,
): EvaluatedMeasure[] {
  const checks = measures.map((measure) => evaluateMeasure(measure, test, evidence, options))
  const verdicts = correctRefutations(
    checks.map(({ result }) => result.verdict),
    checks[0]!.result.level,
    (index, level) =>
      checks[index]!.exceptions.length > 0
        ? 'refuted'
        : evaluateMeasure(measures[index]!, test, evidence, { ...options, level }).result.verdict,
  )
  const advice = `not refuted after correcting for ${checks.length} comparisons; more probes may decide`
  return checks.map((check, index) =>
    check.result.verdict === verdicts[index]
      ? check
      : { ...check, result: { ...check.result, verdict: 'inconclusive', advice } },
  )
}

/**
 * Returns the estimate with each rate computed over its unambiguous completions, or null if that is
 * undefined.
 */
export function estimateUnambiguous(
  { expression }: Measure,
  evidence: Evidence,
  population?: Population,
): number | null {
  const computeUnambiguousRate = (leaf: MeasureLeaf): number => {
    const [low, high] = computeRateBounds(leaf, evidence.get(leaf)!, population)
    return low / (1 - (high - low))
  }
  const estimateOperand = (measure: Measure): number =>
    estimateUnambiguous(measure, evidence, population) ?? Number.NaN
  const value = !('kind' in expression)
    ? computeUnambiguousRate(expression)
    : expression.kind === 'ratio'
      ? estimateOperand(expression.left) / estimateOperand(expression.right)
      : estimateOperand(expression.left) - estimateOperand(expression.right)
  return Number.isFinite(value) ? value : null
}
