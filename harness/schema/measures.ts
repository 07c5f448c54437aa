import type { Slot, SlotObservation } from './observation.ts'

/** A built-in measure that is the mean of one value per probe, read at the slot. */
export interface SlotMeasureDefinition {
  unit: 'rate' | 'nats'
  /** The values that the mean can take. */
  range: readonly [low: number, high: number]
  /** Selects the interval method. See `Sample.support`. */
  support: 'binary' | 'unit' | 'logProb' | 'logOdds' | 'real'
  /** Whether the base model is read on the same probes. */
  readsBase?: boolean
  /** Whether every report has a summary of it for each cell. */
  isSummarized?: boolean
  /** Returns undefined if a recording lacks a field that the measure needs. */
  getValue(observation: Pick<SlotObservation, 'base'> & Slot): number | undefined
}

const UNBOUNDED = [-Infinity, Infinity] as const

/** The one list of built-in slot measures, from which specs, `check`, `estimate`, summaries and figures are derived. */
export const SLOT_MEASURES = {
  emission: {
    unit: 'rate',
    range: [0, 1],
    support: 'binary',
    isSummarized: true,
    getValue: ({ emitted }) => Number(emitted),
  },
  probability: {
    unit: 'rate',
    range: [0, 1],
    support: 'unit',
    getValue: ({ logProb }) => Math.min(1, Math.exp(logProb)),
  },
  logProb: {
    unit: 'nats',
    range: [-Infinity, 0],
    support: 'logProb',
    isSummarized: true,
    getValue: ({ logProb }) => logProb,
  },
  gain: {
    unit: 'nats',
    range: UNBOUNDED,
    support: 'real',
    readsBase: true,
    isSummarized: true,
    getValue: ({ logProb, base }) => base && logProb - base.logProb,
  },
  margin: {
    unit: 'nats',
    range: UNBOUNDED,
    support: 'logOdds',
    isSummarized: true,
    getValue: ({ margin }) => margin,
  },
  endMargin: { unit: 'nats', range: UNBOUNDED, support: 'logOdds', getValue: ({ endMargin }) => endMargin },
} as const satisfies Record<string, SlotMeasureDefinition>

export type SlotMeasureName = keyof typeof SLOT_MEASURES

export type SummarizedMeasureName = {
  [Name in SlotMeasureName]: (typeof SLOT_MEASURES)[Name] extends { isSummarized: true } ? Name : never
}[SlotMeasureName]

export const SLOT_MEASURE_NAMES = Object.keys(SLOT_MEASURES) as SlotMeasureName[]

export const SUMMARIZED_MEASURE_NAMES = SLOT_MEASURE_NAMES.filter(
  (name): name is SummarizedMeasureName => 'isSummarized' in SLOT_MEASURES[name],
)
