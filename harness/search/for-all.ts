import { formatCount } from '../util/text.ts'
import type { Probe } from '../schema/conversation.ts'
import { handleObservation } from '../schema/observation.ts'
import type { CheckResult, Example } from '../schema/result.ts'
import { type AmbiguityKind, listLeaves, type Measure } from '../spec/measure.ts'
import { probes, type ProbeSet } from '../spec/probes.ts'
import { getTailProbability } from '../stats/options.ts'
import type { HypothesisTest } from '../stats/types.ts'
import { evaluateMeasure } from '../evaluation/evaluate-measure.ts'
import { findAmbiguities, type LeafObservations } from '../evaluation/evidence.ts'
import { createExample, type EvaluationOptions } from '../evaluation/evaluate-claim.ts'
import { AMBIGUITY_MESSAGES } from '../evaluation/validity.ts'
import { computeAnytimeEstimate } from './confidence-sequence.ts'
import { getNextBatchSize, type ConversationSampler } from './conversation-sampler.ts'
import { findCounterexample, type Trial } from './find-counterexample.ts'
import { concatBatches, fetchBatchObservations } from './batch-observations.ts'
import { readSavedCounterexamples, saveCounterexample } from './saved-counterexamples.ts'
import type { Space } from './space.ts'
import type { ResolveCells } from '../schema/cell-request.ts'

type UniversalTest = Extract<HypothesisTest, { kind: 'every' }>

interface ProbeTrial extends Trial {
  probe: Probe
  /** The example at the first seed where the probe fails unambiguously. */
  example?: Example
  ambiguity?: AmbiguityKind
}

export interface SearchResult {
  result: CheckResult
  /** The unbiased draws. */
  sample: LeafObservations
  batches: LeafObservations[]
  counterexample?: Example
}

/**
 * Returns the number of unbiased draws that puts the exact bound within `tolerance` if none fails. It is at
 * least half of `budget`, so that a wrong surrogate model at most doubles the cost of a random search.
 */
export function computeUnbiasedDrawCount(budget: number, tolerance: number, level = 0.95): number {
  const requiredCount =
    tolerance === 0 ? Infinity : Math.ceil(Math.log(getTailProbability(level)) / Math.log1p(-tolerance))
  return Math.min(budget, Math.max(requiredCount, Math.ceil(budget / 2)))
}

function createTrials(
  measure: Measure,
  { value: expectedValue }: UniversalTest,
  observations: LeafObservations,
): ProbeTrial[] {
  const leaf = listLeaves(measure)[0]!
  const ambiguities = observations.cells.map((cell) => findAmbiguities(leaf, cell, observations.probes))
  return observations.probes.map((probe, index) => {
    const seedTrials = observations.cells.map((cell, cellIndex) => {
      const observation = cell.observations[index]!
      const ambiguity = ambiguities[cellIndex]![index]?.kind
      const margin = handleObservation(observation, {
        slot: (slot) => slot.margin ?? 0,
        text: () => 0,
        score: () => 0,
      })
      const fails = !ambiguity && leaf.getValue(observation, probe) !== expectedValue
      return {
        seed: cell.seed ?? undefined,
        ambiguity,
        fails,
        distance: expectedValue === 1 ? margin : -margin,
      }
    })
    const failing = seedTrials.find(({ fails }) => fails)
    return {
      probe,
      fails: failing !== undefined,
      example: failing && createExample(measure.label, observations, failing.seed, index),
      ambiguity: seedTrials.find(({ ambiguity }) => ambiguity)?.ambiguity,
      distance: Math.min(...seedTrials.map(({ distance }) => distance)),
    }
  })
}

/**
 * Searches a space for a counterexample. A failure in any draw refutes the claim. Only the unbiased draws
 * bound the rate, and their number is fixed in advance, so the claim can hold only after the whole budget is
 * spent.
 */
export async function searchSpace(
  measure: Measure,
  test: UniversalTest,
  sampler: ConversationSampler,
  options: EvaluationOptions,
  resolveCells: ResolveCells,
): Promise<SearchResult> {
  const leaf = listLeaves(measure)[0]!
  const space = leaf.probes as Space
  const { budget, seed, steer, save: file } = space.settings
  const unbiasedBatches: LeafObservations[] = []
  const otherBatches: LeafObservations[] = []
  const ambiguities: AmbiguityKind[] = []
  const scoreProbes = async (set: ProbeSet, batches: LeafObservations[]): Promise<ProbeTrial[]> => {
    const observations = await fetchBatchObservations(leaf, set, resolveCells)
    const trials = createTrials(measure, test, observations)
    batches.push(observations)
    if (batches === otherBatches) ambiguities.push(...trials.flatMap(({ ambiguity }) => ambiguity ?? []))
    return trials
  }
  // A saved counterexample applies even if it is now a training row. Ids may repeat, so each is its own cell.
  const scoreSavedProbe = (probe: Probe): Promise<ProbeTrial[]> =>
    scoreProbes(
      {
        ...probes(`${space.name} (saved)`, [probe], { target: space.settings.target }),
        rules: { ...space.rules, heldOut: false },
      },
      otherBatches,
    )

  async function findExample(): Promise<Example | undefined> {
    const savedFailure = (await Promise.all(readSavedCounterexamples(file).map(scoreSavedProbe)))
      .flat()
      .find(({ fails }) => fails)?.example
    if (savedFailure) {
      await scoreProbes(
        space.createBatch(
          sampler.drawUnbiased(0, Math.min(budget, getNextBatchSize(0))).map(({ probe }) => probe),
        ),
        unbiasedBatches,
      )
      return { ...savedFailure, label: `${savedFailure.label}, saved in ${file}` }
    }
    // Only for emission is the margin known to predict failure.
    const unbiasedCount =
      steer && leaf.builtIn === 'emission'
        ? computeUnbiasedDrawCount(budget, test.tolerance, options.level)
        : budget
    const counterexample = await findCounterexample(
      sampler,
      { budget, unbiased: unbiasedCount },
      (batch, kind) => {
        const batchProbes = batch.map(({ probe }) => probe)
        return kind === 'unbiased'
          ? scoreProbes(space.createBatch(batchProbes), unbiasedBatches)
          : scoreProbes(space.createBatch(batchProbes, `${space.name} (${kind})`), otherBatches)
      },
    )
    // Scores the saved form too, so that a recording of this run has the cell that the next run requests.
    if (counterexample && file) await scoreSavedProbe(saveCounterexample(file, counterexample.result.probe))
    return (
      counterexample && {
        ...counterexample.result.example!,
        replay: { seed, tried: counterexample.tried, shrinks: counterexample.shrinks },
      }
    )
  }

  const counterexample = await findExample()
  const sample = concatBatches(unbiasedBatches)
  const evidence = new Map([[leaf, sample]])
  const { result } = evaluateMeasure(measure, test, evidence, { scope: 'each', ...options })
  const searchFields = { sample, batches: [...unbiasedBatches, ...otherBatches], counterexample }
  if (counterexample) {
    // The stopping time depended on the data, which invalidates a fixed-sample interval.
    const estimate = computeAnytimeEstimate(measure, evidence, options)
    return {
      ...searchFields,
      result: {
        ...estimate,
        accepts: result.accepts,
        verdict: 'refuted',
        unseenSeedBound: result.unseenSeedBound && 1,
      },
    }
  }
  const otherProbeCount = otherBatches.reduce((total, batch) => total + batch.probes.length, 0)
  const scope = otherProbeCount > 0 ? `${result.scope}; ${otherProbeCount} more searched` : result.scope
  if (result.verdict !== 'holds' || ambiguities.length === 0)
    return { ...searchFields, result: { ...result, scope } }
  const advice = `the search found ${formatCount(ambiguities.length, 'ambiguous conversation')}; ${AMBIGUITY_MESSAGES[ambiguities[0]!].advice}`
  return { ...searchFields, result: { ...result, scope, verdict: 'inconclusive', advice } }
}
