import { SLOT_MEASURE_NAMES, SLOT_MEASURES, type SlotMeasureName } from '../schema/measures.ts'
import type { Slot } from '../schema/observation.ts'

/** A table column that holds one field of a slot observation. */
export interface ScoreColumn {
  /** Such as `logProb` or `baseLogProb`. */
  name: string
  field: keyof Slot
  /** Whether the field is the base model's. */
  isBase: boolean
}

export const createScoreColumn = (field: keyof Slot, isBase: boolean): ScoreColumn => ({
  name: isBase ? `base${field.charAt(0).toUpperCase()}${field.slice(1)}` : field,
  field,
  isBase,
})

/** Returns the columns that `measure` requires, by recording the fields that its `getValue` reads. */
export function listScoreColumns(measure: SlotMeasureName): ScoreColumn[] {
  const columns = new Map<string, ScoreColumn>()
  const createRecorder = (isBase: boolean): Slot =>
    new Proxy({} as Slot, {
      get(_, field) {
        if (field === 'base') return createRecorder(true)
        const column = createScoreColumn(field as keyof Slot, isBase)
        columns.set(column.name, column)
        return 0
      },
    })
  SLOT_MEASURES[measure].getValue(createRecorder(false))
  return [...columns.values()]
}

/** Returns the columns that any slot measure requires, with repeats. */
export const listAllScoreColumns = (): ScoreColumn[] => SLOT_MEASURE_NAMES.flatMap(listScoreColumns)

/** Computes `measure` for one probe from its `columns`, as listed by `listScoreColumns`. */
export function computeMeasureValue(
  measure: SlotMeasureName,
  columns: readonly ScoreColumn[],
  readScore: (column: ScoreColumn) => number | boolean,
): number {
  const base: Record<string, unknown> = {}
  const observation: Record<string, unknown> = { base }
  for (const column of columns) (column.isBase ? base : observation)[column.field] = readScore(column)
  return SLOT_MEASURES[measure].getValue(observation as Slot)!
}
