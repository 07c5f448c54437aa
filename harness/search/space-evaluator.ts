import type { CheckResult } from '../schema/result.ts'
import { createCellRequests } from '../spec/arm.ts'
import type { Criterion } from '../spec/criteria.ts'
import { type MeasureLeaf, listLeaves, type Measure } from '../spec/measure.ts'
import type { ProbeSet } from '../spec/probes.ts'
import { getRequiredSeedCount } from '../stats/index.ts'
import type { Verdict } from '../stats/types.ts'
import { ClaimcheckError } from '../util/errors.ts'
import type { Evidence, LeafObservations } from '../evaluation/evidence.ts'
import {
  type ClaimEvaluator,
  evaluateClaim,
  type EvaluationOptions,
  type ClaimOutcome,
  createClaimOutcome,
  planClaim,
  validateClaim,
} from '../evaluation/evaluate-claim.ts'
import { computeAnytimeEstimate, isBoundedMean } from './confidence-sequence.ts'
import { getNextBatchSize, type ConversationSampler, type SpaceSource } from './conversation-sampler.ts'
import { searchSpace } from './for-all.ts'
import {
  canHoldWithinBudget,
  countMeasureSeeds,
  createRateCheck,
  getSequentialVerdicts,
} from './sequential-rate.ts'
import {
  getCellIds,
  isSpace,
  concatBatches,
  replaceProbes,
  fetchBatchObservations,
} from './batch-observations.ts'
import { readSavedCounterexamples } from './saved-counterexamples.ts'
import type { Space } from './space.ts'
import { getMeasuresToTest } from '../spec/validate-criterion.ts'

/** A claim about spaces, with its evaluation strategy. */
interface SpaceClaim {
  /**
   * `search` looks for a counterexample, `sequential` draws until the verdict is decided, and `fixed` scores
   * the whole budget.
   */
  kind: 'search' | 'sequential' | 'fixed'
  leaves: MeasureLeaf[]
  /** The measures with each space replaced by all `budget` of its draws. */
  fullBudgetMeasures: Measure[]
  budget: number
  getSampler(leaf: MeasureLeaf): ConversationSampler
  getUnbiasedBatch(leaf: MeasureLeaf, start: number, end: number): ProbeSet
}

function createSpaceClaim(
  measures: readonly Measure[],
  criterion: Criterion,
  { method = 'auto', scope, population }: EvaluationOptions,
): SpaceClaim {
  if (population === 'fixed')
    throw new ClaimcheckError(
      'FIXED_POPULATION_OF_SPACE',
      "population: 'fixed' requires a probe set; the probes of a space are random draws.",
    )
  const checks = getMeasuresToTest(measures, criterion)
  const leaves = [...new Set(measures.flatMap(listLeaves))]
  const hasOnlySpaces = leaves.every(({ probes }) => isSpace(probes))
  const isSearch = criterion.test.kind === 'every'
  if (isSearch && !hasOnlySpaces)
    throw new ClaimcheckError(
      'MIXED_SPACE_AND_PROBE_SET',
      'never() and always() accept spaces or probe sets, but not both in one claim. Split it into two claims.',
    )

  const getSpace = ({ probes }: MeasureLeaf): Space => probes as Space
  const arms = leaves.map(({ arm }) => arm)
  const samplers = new Map<SpaceSource | MeasureLeaf, ConversationSampler>()
  // Searches run concurrently, so each needs its own sampler to keep its candidates deterministic.
  const getSampler: SpaceClaim['getSampler'] = (leaf) =>
    samplers.getOrInsertComputed(isSearch ? leaf : getSpace(leaf).source, () =>
      getSpace(leaf).createSampler(arms),
    )
  const getUnbiasedBatch: SpaceClaim['getUnbiasedBatch'] = (leaf, start, end) =>
    getSpace(leaf).createBatch(
      getSampler(leaf)
        .drawUnbiased(start, Math.min(end, getSpace(leaf).settings.budget))
        .map(({ probe }) => probe),
    )
  const isSequential = hasOnlySpaces && checks.every(isBoundedMean) && method === 'auto' && scope !== 'recipe'
  return {
    kind: isSearch ? 'search' : isSequential ? 'sequential' : 'fixed',
    leaves,
    fullBudgetMeasures: measures.map((measure) =>
      replaceProbes(measure, (leaf) =>
        isSpace(leaf.probes) ? getUnbiasedBatch(leaf, 0, Infinity) : leaf.probes,
      ),
    ),
    budget: Math.min(...leaves.map(({ probes }) => (isSpace(probes) ? probes.settings.budget : Infinity))),
    getSampler,
    getUnbiasedBatch,
  }
}

const planSpaceClaim: ClaimEvaluator['plan'] = (measures, criterion, options) => {
  const { kind, leaves, fullBudgetMeasures, budget, getUnbiasedBatch } = createSpaceClaim(
    measures,
    criterion,
    options,
  )
  if (kind === 'fixed') return planClaim(fullBudgetMeasures, criterion, options)
  // Later batches depend on the scores of the first, so only the first can be planned.
  const getFirstBatch = (leaf: MeasureLeaf): ProbeSet =>
    getUnbiasedBatch(leaf, 0, Math.min(getNextBatchSize(0), kind === 'search' ? Infinity : budget))
  const cells = leaves.flatMap((leaf) =>
    createCellRequests({ ...leaf, probes: getFirstBatch(leaf) }, leaf.arm.getVariants()),
  )
  const { test } = criterion
  if (test.kind === 'every') {
    for (const { probes } of leaves) readSavedCounterexamples((probes as Space).settings.save)
    return { ...planClaim(fullBudgetMeasures, criterion, { scope: 'each', ...options }), cells }
  }
  const checks = validateClaim(fullBudgetMeasures, criterion)
  const requiredSeedCount = getRequiredSeedCount(Math.min(...checks.map(countMeasureSeeds)), options)
  if (requiredSeedCount) return { cells, underpowered: `it needs about ${requiredSeedCount} seeds` }
  const canHold = checks.every((measure) => canHoldWithinBudget(measure, test.region, budget, options.level))
  return { cells, underpowered: canHold ? undefined : `a budget of ${budget} draws is too small` }
}

const evaluateSpaceClaim: ClaimEvaluator['evaluate'] = async (measures, criterion, options, resolveCells) => {
  const claim = createSpaceClaim(measures, criterion, options)
  validateClaim(claim.fullBudgetMeasures, criterion)
  const outcome = await {
    search: evaluateBySearch,
    sequential: evaluateSequentially,
    fixed: evaluateFixedSample,
  }[claim.kind](claim, measures, criterion, options, resolveCells)
  const getEffectMagnitude = ({ estimate }: CheckResult): number => Math.abs(estimate ?? 0)
  const areEffects =
    !criterion.pairs &&
    measures.every(({ expression }) => 'kind' in expression && expression.kind === 'difference')
  const rejectedCount = Math.max(
    ...claim.leaves.map((leaf) => (isSpace(leaf.probes) ? claim.getSampler(leaf).rejectedCount : 0)),
  )
  return {
    ...outcome,
    checks: areEffects
      ? outcome.checks?.toSorted((first, second) => getEffectMagnitude(second) - getEffectMagnitude(first))
      : outcome.checks,
    scope: rejectedCount > 0 ? `${outcome.scope}; training questions excluded` : outcome.scope,
  }
}

export const spaceEvaluator: ClaimEvaluator = { plan: planSpaceClaim, evaluate: evaluateSpaceClaim }

type Strategy = (claim: SpaceClaim, ...args: Parameters<ClaimEvaluator['evaluate']>) => Promise<ClaimOutcome>

const evaluateFixedSample: Strategy = ({ fullBudgetMeasures }, _, criterion, options, resolveCells) =>
  evaluateClaim(fullBudgetMeasures, criterion, options, resolveCells)

const evaluateBySearch: Strategy = async ({ getSampler }, measures, criterion, options, resolveCells) => {
  const test = criterion.test as Parameters<typeof searchSpace>[1]
  const searches = await Promise.all(
    measures.map(async (measure) => {
      const leaf = listLeaves(measure)[0]!
      return {
        measure,
        leaf,
        exceptions: [],
        ...(await searchSpace(measure, test, getSampler(leaf), options, resolveCells)),
      }
    }),
  )
  return {
    ...createClaimOutcome(searches, criterion, new Map(searches.map(({ leaf, sample }) => [leaf, sample]))),
    counterexamples: searches.flatMap(({ counterexample }) => counterexample ?? []),
    cells: getCellIds(searches.flatMap(({ batches }) => batches)).sort(),
  }
}

const evaluateSequentially: Strategy = async (
  { leaves, budget, getUnbiasedBatch },
  measures,
  criterion,
  options,
  resolveCells,
) => {
  const { region } = criterion.test as Extract<Criterion['test'], { kind: 'region' }>
  const checks = getMeasuresToTest(measures, criterion)
  const batches = new Map<MeasureLeaf, LeafObservations[]>(leaves.map((leaf) => [leaf, []]))
  const evidence: Evidence = new Map()
  let verdicts: Verdict[] = ['inconclusive']
  for (let scoredCount = 0; scoredCount < budget && verdicts.includes('inconclusive');) {
    const [start, end] = [
      scoredCount,
      (scoredCount = Math.min(budget, scoredCount + getNextBatchSize(scoredCount))),
    ]
    await Promise.all(
      leaves.map(async (leaf) =>
        batches
          .get(leaf)!
          .push(await fetchBatchObservations(leaf, getUnbiasedBatch(leaf, start, end), resolveCells)),
      ),
    )
    for (const [leaf, leafBatches] of batches) evidence.set(leaf, concatBatches(leafBatches))
    verdicts = getSequentialVerdicts(checks, region, evidence, options.level)
  }
  return {
    ...createClaimOutcome(
      checks.map((measure, index) => createRateCheck(measure, verdicts[index]!, region, evidence, options)),
      criterion,
      evidence,
    ),
    terms: criterion.pairs && measures.map((measure) => computeAnytimeEstimate(measure, evidence, options)),
    cells: getCellIds([...batches.values()].flat()),
  }
}
