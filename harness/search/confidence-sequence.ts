import { serializeInterval } from '../evaluation/estimates.ts'
import type { EstimateResult } from '../schema/result.ts'
import { listLeaves, type Measure } from '../spec/measure.ts'
import { computeSequentialRateInterval } from '../stats/index.ts'
import { findSharedSeeds } from '../stats/model/seed-lists.ts'
import { computeIntervalHull, computeMean } from '../stats/math.ts'
import type { Interval, StatsOptions } from '../stats/types.ts'
import { estimateUnambiguous, estimateMeasure } from '../evaluation/evaluate-measure.ts'
import { type Evidence, getLeafValues } from '../evaluation/evidence.ts'
import { listAmbiguousProbes } from '../evaluation/validity.ts'

/**
 * Returns true if the measure is the mean of one bounded value per draw, which an anytime-valid interval
 * requires.
 */
export const isBoundedMean = ({ expression, range }: Measure): boolean =>
  'kind' in expression
    ? expression.kind === 'difference' && isBoundedMean(expression.left) && isBoundedMean(expression.right)
    : expression.summary === 'mean' && range.every(Number.isFinite)

/** Returns one row of values for each seed, with ambiguous values set to maximise (or minimise) the measure. */
function computeExtremeRows(
  { expression }: Measure,
  evidence: Evidence,
  maximize: boolean,
  seeds: number[],
): Float64Array[] {
  if ('kind' in expression) {
    const right = computeExtremeRows(expression.right, evidence, !maximize, seeds)
    return computeExtremeRows(expression.left, evidence, maximize, seeds).map((row, seed) =>
      row.map((value, index) => value - right[seed]![index]!),
    )
  }
  const observations = evidence.get(expression)!
  const rows = getLeafValues(expression, observations, Number(maximize))
  if (seeds.length === 0) return rows
  // For a seed that the arm lacks, the mean over the arm's own seeds is used.
  const average = rows[0]!.map((_, index) => computeMean(rows.map((row) => row[index]!)))
  return seeds.map((seed) => rows[observations.cells.findIndex((cell) => cell.seed === seed)] ?? average)
}

/** Returns the seeds at which `measure` is evaluated separately. */
function listEvaluatedSeeds(measure: Measure, evidence: Evidence): number[] {
  const seedLists = listLeaves(measure).map((leaf) =>
    evidence.get(leaf)!.cells.flatMap(({ seed }) => seed ?? []),
  )
  const seeds = findSharedSeeds(seedLists) ?? new Set(seedLists.filter(({ length }) => length > 1).flat())
  return [...seeds].sort((a, b) => a - b)
}

/**
 * Extends `computeSequentialRateInterval` to any finite range. The interval always contains the mean of
 * `values`, so a verdict never contradicts the estimate.
 */
export function computeConfidenceSequence(
  values: Float64Array,
  [min, max]: Measure['range'],
  level?: number,
): Interval {
  const fractions = values.map((value) => (value - min) / (max - min))
  const [low, high] = computeSequentialRateInterval(fractions, level).map(
    (fraction) => min + fraction * (max - min),
  )
  return [Math.min(low!, computeMean(values)), Math.max(high!, computeMean(values))]
}

/**
 * Returns, for each seed, an interval that is valid at any stopping time and under every interpretation of
 * the ambiguous observations.
 */
export function computeAnytimeIntervals(measure: Measure, evidence: Evidence, level?: number): Interval[] {
  const [lows, highs] = [false, true].map((maximize) =>
    computeExtremeRows(measure, evidence, maximize, listEvaluatedSeeds(measure, evidence)).map((row) =>
      computeConfidenceSequence(row, measure.range, level),
    ),
  )
  return lows!.map((low, seed) => computeIntervalHull([low, highs![seed]!]))
}

export const hasCappedCompletion = (measure: Measure, evidence: Evidence): boolean =>
  listLeaves(measure).some((leaf) =>
    listAmbiguousProbes(leaf, evidence.get(leaf)!).some(({ kind }) => kind === 'capped'),
  )

export function computeAnytimeEstimate(
  measure: Measure,
  evidence: Evidence,
  { level, scope }: StatsOptions,
): EstimateResult {
  const fixedSampleEstimate = estimateMeasure(measure, evidence, { level, scope: scope && 'each' })
  const [intervals, seeds] = [
    computeAnytimeIntervals(measure, evidence, level),
    listEvaluatedSeeds(measure, evidence),
  ]
  // The measure is bounded, so no end is null.
  const runNoiseInterval = fixedSampleEstimate.runNoiseInterval as Interval | undefined
  return {
    ...fixedSampleEstimate,
    interval: serializeInterval(
      computeIntervalHull(runNoiseInterval ? [...intervals, runNoiseInterval] : intervals),
    ),
    method: 'anytime-valid, by betting',
    perSeed: fixedSampleEstimate.perSeed?.map((seedEstimate) => ({
      ...seedEstimate,
      interval: serializeInterval(intervals[seeds.indexOf(seedEstimate.seed)]!),
    })),
    ...(hasCappedCompletion(measure, evidence) && {
      estimate: estimateUnambiguous(measure, evidence),
      count: undefined,
      effect: undefined,
      perSeed: undefined,
    }),
  }
}
