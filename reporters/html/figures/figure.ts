import {
  SLOT_MEASURES,
  SUMMARIZED_MEASURE_NAMES,
  type SummarizedMeasureName,
} from '../../../harness/schema/measures.ts'
import type { ClaimResult, EstimateResult, Summary } from '../../../harness/schema/result.ts'
import { formatLevel } from '../../format-numbers.ts'
import { joinNonEmpty } from '../../../harness/util/text.ts'
import type { PageCell } from '../payload.ts'

/** The summarized measures whose unit is nats. */
export type NatsMeasure = {
  [Name in SummarizedMeasureName]: (typeof SLOT_MEASURES)[Name]['unit'] extends 'nats' ? Name : never
}[SummarizedMeasureName]

/** The measures that figures offer, in alphabetical order. */
export const FIGURE_MEASURES = SUMMARIZED_MEASURE_NAMES.toSorted()

export const NATS_MEASURES = FIGURE_MEASURES.filter(
  (name): name is NatsMeasure => SLOT_MEASURES[name].unit === 'nats',
)

/** A run's data for one study, excluding probes that a search sampled. */
export interface StudyData {
  name: string
  arms: string[]
  probeSets: string[]
  /** Summaries of the final models, excluding checkpoints. */
  summaries: Summary[]
  checkpoints: Summary[]
  cells: PageCell[]
  claims: ClaimResult[]
}

export interface Drawing {
  caption: string
  /** Returns the plotted data as one record per CSV row. */
  getRows(): object[]
  draw(width: number): SVGSVGElement
}

/** A figure with variants that the reader can select, such as one per measure. */
export interface Figure {
  title: string
  variants: [name: string, drawing: Drawing][]
}

export const MEASURE_LABELS: Record<
  SummarizedMeasureName,
  { name: string; axisLabel: string; description: string }
> = {
  emission: {
    name: 'Emission',
    axisLabel: 'emission (%)',
    description: 'The share of probes where the target is the argmax',
  },
  gain: {
    name: 'Gain',
    axisLabel: 'gain (nats)',
    description: 'The target’s log-probability minus the base model’s',
  },
  logProb: {
    name: 'Log-probability',
    axisLabel: 'log-probability (nats)',
    description: 'The target’s log-probability',
  },
  margin: {
    name: 'Margin',
    axisLabel: 'margin (nats)',
    description: 'The target’s log-probability minus its best rival’s',
  },
}

export const dedupeValues = <Value>(values: Value[]): Value[] => [...new Set(values)]

/** Returns a variant for each of `measures` that occurs in `items`. */
export function createMeasureVariants<Item extends Summary>(
  measures: SummarizedMeasureName[],
  items: Item[],
  createDrawing: (items: Item[], measure: SummarizedMeasureName) => Drawing,
): Figure['variants'] {
  return measures.flatMap((measure) => {
    const measureItems = items.filter((item) => item.measure === measure)
    return measureItems.length === 0
      ? []
      : [[MEASURE_LABELS[measure].name, createDrawing(measureItems, measure)]]
  })
}

/** Returns a caption sentence with the confidence level, method, probe count and scope of the intervals. */
export function describeIntervals(estimates: EstimateResult[]): string {
  const joinDistinct = (getText: (estimate: EstimateResult) => string): string =>
    dedupeValues(estimates.map(getText)).join('; ')
  const probeCounts = estimates.map(({ probes }) => probes)
  const probes = dedupeValues([Math.min(...probeCounts), Math.max(...probeCounts)]).join(' to ')
  return `${joinDistinct(({ level }) => formatLevel(level))} intervals (${joinDistinct(({ method }) => method)}), ${probes} probes each, ${joinDistinct(({ scope }) => scope.split(',')[0]!)}.`
}

export function toEstimateRow(
  result: Partial<EstimateResult> & Partial<Pick<Summary, 'arm' | 'probeSet' | 'step'>>,
): object {
  const {
    arm,
    probeSet,
    step,
    measure,
    unit,
    estimate,
    interval,
    level,
    method,
    probes,
    scope,
    effect,
    perSeed = [],
  } = result
  return {
    ...(arm !== undefined && { arm, probeSet, step }),
    measure,
    unit,
    estimate,
    low: interval?.[0],
    high: interval?.[1],
    level,
    method,
    effect: effect?.value,
    effectName: effect?.name,
    probes,
    scope,
    ...Object.fromEntries(perSeed.map((seedResult) => [`seed${seedResult.seed}`, seedResult.estimate])),
  }
}

export const joinSentences = (...parts: (string | false)[]): string => joinNonEmpty(parts, ' ')
