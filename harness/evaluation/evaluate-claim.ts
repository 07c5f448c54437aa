import * as z from 'zod'
import {
  type ResolveCells,
  type CellRequest,
  type PlannedClaim,
  toShownProbe,
} from '../schema/cell-request.ts'
import { isImported } from '../schema/imported.ts'
import { describeRequiredSampleSize } from './estimates.ts'
import type { ClaimResult, Example, Warning } from '../schema/result.ts'
import { createCellRequests } from '../spec/arm.ts'
import type { Criterion } from '../spec/criteria.ts'
import { type MeasureLeaf, listLeaves, Measure } from '../spec/measure.ts'
import { INTERVAL_METHODS, findMinSampleSize, computeUnseenSeedBound } from '../stats/index.ts'
import { groupBy } from '../util/collections.ts'
import { ClaimcheckError } from '../util/errors.ts'
import { countAnswers } from './answers.ts'
import { evaluateMeasures, type EvaluatedMeasure, estimateMeasure } from './evaluate-measure.ts'
import { type Evidence, type LeafObservations, getLeafValues } from './evidence.ts'
import { getImportWarnings } from './imported.ts'
import { assertDistinct, assertNotSelectedOn } from './validate-claim.ts'
import { buildPlaceholderQuantity } from './quantity.ts'
import { listAmbiguousProbes, getLeafWarnings } from './validity.ts'
import { formatValue } from '../util/format-number.ts'
import { fetchObservations } from './fetch-observations.ts'
import { getMeasuresToTest } from '../spec/validate-criterion.ts'
import type { ProbeSet } from '../spec/probes.ts'

export interface EvaluationOptions {
  /**
   * The confidence level of the interval, as a fraction that is at least 0.5 and less than 1.
   * @defaultValue 0.95
   */
  level?: number
  /**
   * The method that computes the interval. `'auto'` selects one that is calibrated for the measure.
   * @defaultValue 'auto'
   */
  method?: (typeof INTERVAL_METHODS)[number]
  /**
   * The number of bootstrap resamples, at least 1,000. Only the bootstrap methods use it.
   * @defaultValue 10000
   */
  draws?: number
  /**
   * With several training seeds, whether the claim is about each seed that ran or about the recipe's mean over seeds.
   * @defaultValue `'each'`, plus a test against run-to-run noise when trained arms are compared
   */
  scope?: 'recipe' | 'each'
  /**
   * Whether the claim is about the population that the probes sample, or about exactly these probes (`'fixed'`).
   * @defaultValue 'sampled'
   */
  population?: 'sampled' | 'fixed'
  /**
   * The claim holds only if at most this fraction of other training seeds could fail it. 0.2 requires 17 seeds.
   * @defaultValue no requirement; the result only reports the bound
   */
  unseenSeedBound?: number
}

export const evaluationOptionsSchema = z.strictObject({
  level: z.number().min(0.5).lt(1, 'expected a fraction: write 0.95 for 95%').optional(),
  method: z.enum(INTERVAL_METHODS).optional(),
  draws: z.int().min(1000).optional(),
  scope: z.enum(['recipe', 'each']).optional(),
  population: z.enum(['sampled', 'fixed']).optional(),
  unseenSeedBound: z.number().gt(0).lt(1, 'expected a fraction: write 0.2 for 20%').optional(),
}) satisfies z.ZodType<EvaluationOptions, EvaluationOptions>

/** A claim's result without its name, source location and expected verdict. */
export type ClaimOutcome = Omit<ClaimResult, 'name' | 'suite' | 'file' | 'line' | 'expected' | 'passed'>

/** A strategy for planning and evaluating a claim. */
export interface ClaimEvaluator {
  plan: typeof planClaim
  evaluate: typeof evaluateClaim
}

/**
 * A probe set that supplies its own evaluator. A space does, so that specs without one never load the search
 * modules.
 */
export interface ProbeSetWithEvaluator extends ProbeSet {
  evaluator: ClaimEvaluator
}

export const selectEvaluator = (measures: readonly Measure[]): ClaimEvaluator =>
  measures
    .flatMap((measure) => (measure instanceof Measure ? listLeaves(measure) : []))
    .map(({ probes }) => probes)
    .find((probes): probes is ProbeSetWithEvaluator => 'evaluator' in probes)?.evaluator ?? {
    plan: planClaim,
    evaluate: evaluateClaim,
  }

const MAX_COUNTEREXAMPLES = 5
const MAX_SAMPLES = 3

const listLeafRequests = (leaf: MeasureLeaf): CellRequest[] =>
  createCellRequests(leaf, leaf.arm.getVariants())

/** Throws if the claim is invalid, and otherwise returns the measures to test. */
export function validateClaim(
  measures: readonly Measure[],
  criterion: Criterion,
  { scope, population }: EvaluationOptions = {},
): Measure[] {
  const checks = getMeasuresToTest(measures, criterion)
  if (population !== 'fixed') checks.flatMap(listLeaves).forEach(assertNotSelectedOn)
  if (
    scope === 'recipe' &&
    checks.some((measure) => listLeaves(measure).every((leaf) => listLeafRequests(leaf).length < 2))
  ) {
    throw new ClaimcheckError(
      'TOO_FEW_SEEDS',
      "scope: 'recipe' requires at least 2 training seeds. Add seeds to the arm, or remove `scope`.",
    )
  }
  const getDefinitionKey = (leaf: MeasureLeaf): unknown => [
    leaf.arm.stoppingRule && leaf.arm.label,
    listLeafRequests(leaf).map(({ model, arm, step }) => [model, arm.digest, step]),
  ]
  for (const measure of checks) assertDistinct(measure, listLeafRequests, getDefinitionKey)
  return checks
}

/** Returns the cells that a claim requires and, if its sample is too small to hold, the reason. No model runs. */
export function planClaim(
  measures: readonly Measure[],
  criterion: Criterion,
  options: EvaluationOptions,
): Omit<PlannedClaim, 'name'> {
  // The best case of an imported arm depends on its samples, which a placeholder lacks.
  const requiredSizes = validateClaim(measures, criterion, options)
    .filter((measure) => listLeaves(measure).every(({ arm }) => !arm.scores))
    .map((measure) =>
      findMinSampleSize(buildPlaceholderQuantity(measure, listLeafRequests), criterion.test, options),
    )
  const shortfall = requiredSizes.find((size) => size !== undefined)
  const requiredSize = describeRequiredSampleSize(shortfall)
  return {
    cells: measures
      .flatMap(listLeaves)
      .flatMap(listLeafRequests)
      .filter((request) => !isImported(request)),
    underpowered:
      shortfall && (requiredSize ? `it needs ${requiredSize}` : 'no number of probes is sufficient'),
  }
}

/** Returns the verdict of `criterion` on `measures`. `resolveCells` supplies every observation. */
export async function evaluateClaim(
  measures: readonly Measure[],
  criterion: Criterion,
  options: EvaluationOptions,
  resolveCells: ResolveCells,
): Promise<ClaimOutcome> {
  const measuresToTest = validateClaim(measures, criterion, options)
  const evidence = await fetchObservations(measures, resolveCells)
  return {
    ...createClaimOutcome(
      evaluateMeasures(measuresToTest, criterion.test, evidence, options),
      criterion,
      evidence,
    ),
    terms: criterion.pairs && measures.map((measure) => estimateMeasure(measure, evidence, options)),
  }
}

/** Combines the checks of a claim into its outcome. */
export function createClaimOutcome(
  checks: EvaluatedMeasure[],
  criterion: Criterion,
  evidence: Evidence,
): ClaimOutcome {
  const getDigestKey = (leaf: MeasureLeaf): unknown =>
    evidence
      .get(leaf)!
      .cells.map(({ arm, seed, step, provenance: { model, revision, adapterDigest } }) => [
        model,
        revision,
        adapterDigest ?? [arm, seed, step],
      ])
  // Two user functions are treated as identical if they have the same source text and return the same values.
  const getIdentity = (leaf: MeasureLeaf): unknown =>
    typeof leaf.identity === 'function'
      ? `${leaf.identity} ${getLeafValues(leaf, evidence.get(leaf)!).join()}`
      : leaf.identity
  for (const { measure } of checks)
    assertDistinct(measure, (leaf) => evidence.get(leaf)!.requests, getDigestKey, getIdentity)

  const deciding = selectDecidingCheck(checks)
  const cells = [...evidence.values()].flatMap((observations) => observations.cells)
  const sources = new Set(cells.map(({ source }) => source))
  const warnings = [
    ...[...evidence].flatMap(([leaf, observations]) => getLeafWarnings(leaf, observations)),
    ...checks.flatMap(getSignFlipWarnings),
    ...getImportWarnings(
      checks.map(({ measure }) => measure),
      deciding.result.population,
    ),
  ]
  return {
    ...deciding.result,
    unseenSeedBound: combineSeedBounds(checks),
    criterion: criterion.describe((value) => formatValue(value, deciding.measure.unit)),
    source: sources.size > 1 ? 'mixed' : cells[0]!.source,
    checks: checks.length > 1 ? checks.map(({ result }) => result) : undefined,
    counterexamples: checks
      .flatMap((check) => listCounterexamples(check, evidence))
      .slice(0, MAX_COUNTEREXAMPLES),
    samples: listSampleCompletions(deciding.measure, evidence),
    answers: countAnswers(evidence.get(listLeaves(deciding.measure)[0]!)!.cells),
    warnings: groupBy(warnings, ({ message }) => message).map(([first]) => first),
    cells: [...new Set(cells.map(({ id }) => id))],
  }
}

/** Returns an upper bound on the fraction of unseen seeds that fail at least one check. */
function combineSeedBounds(checks: EvaluatedMeasure[]): number | undefined {
  const results = checks.map(({ result }) => result).filter((result) => result.unseenSeedBound !== undefined)
  if (results.length === 0) return undefined
  const jointBound = computeUnseenSeedBound(
    results.flatMap(({ perSeed = [] }) => perSeed),
    Math.min(...results.map(({ seeds }) => seeds.length)),
    results[0]!.level,
  )
  return Math.max(jointBound, ...results.map(({ unseenSeedBound }) => unseenSeedBound!))
}

/** Returns the check with the worst verdict. Ties go to the one whose interval is closest to failing. */
function selectDecidingCheck(checks: EvaluatedMeasure[]): EvaluatedMeasure {
  const getVerdictRank = ({ result }: EvaluatedMeasure): number =>
    ['refuted', 'inconclusive', 'holds'].indexOf(result.verdict)
  const computeSlack = ({ result: { interval, accepts } }: EvaluatedMeasure): number =>
    Math.min(
      accepts[0] === null ? Infinity : (interval[0] ?? -Infinity) - accepts[0],
      accepts[1] === null ? Infinity : accepts[1] - (interval[1] ?? Infinity),
    )
  return checks.toSorted(
    (first, second) =>
      getVerdictRank(first) - getVerdictRank(second) || computeSlack(first) - computeSlack(second),
  )[0]!
}

const getSignFlipWarnings = ({ result }: EvaluatedMeasure): Warning[] =>
  result.signFlip
    ? [{ kind: 'sign-flip', message: `${result.measure} is positive at some seeds and negative at others` }]
    : []

export function createExample(
  label: string,
  { cells, probes }: LeafObservations,
  seed: number | undefined,
  index: number,
): Example {
  const cell = cells.find((candidate) => candidate.seed === seed) ?? cells[0]!
  return {
    label: cell.seed === null ? label : `${label} at seed ${cell.seed}`,
    observation: cell.observations[index]!,
    ...toShownProbe(probes[index]!, cell),
  }
}

function listCounterexamples({ measure, exceptions }: EvaluatedMeasure, evidence: Evidence): Example[] {
  const observations = evidence.get(listLeaves(measure)[0]!)!
  return exceptions.slice(0, MAX_COUNTEREXAMPLES).map(({ probe, seed }) =>
    createExample(
      measure.label,
      observations,
      seed,
      observations.probes.findIndex(({ id }) => id === probe),
    ),
  )
}

function listSampleCompletions(measure: Measure, evidence: Evidence): Example[] {
  const leaf = listLeaves(measure).find(({ reading }) => reading.kind === 'text')
  const observations = leaf && evidence.get(leaf)!
  if (!observations) return []
  // Ambiguous completions come first, because the user must inspect them.
  const candidates = [
    ...listAmbiguousProbes(leaf, observations).slice(0, MAX_SAMPLES),
    ...observations.probes.slice(0, MAX_SAMPLES).map((_, index) => ({ index, cell: observations.cells[0]! })),
  ]
  return groupBy(candidates, ({ index }) => String(index))
    .slice(0, MAX_SAMPLES)
    .map(([{ index, cell }]) => createExample(measure.label, observations, cell.seed ?? undefined, index))
}
