import type { CellRequest, ObservedCell } from './cell-request.ts'
import { getCellNameFields } from './cell-name.ts'
import type { SlotMeasureDefinition, SlotMeasureName } from './measures.ts'
import type { ImportedRun } from './observation.ts'
import { computeDigest } from '../util/digest.ts'
import { ClaimcheckError } from '../util/errors.ts'

/** The number of rows that one `where` condition dropped, of the `total` that the earlier ones kept. */
export interface DroppedRows {
  condition: string
  count: number
  total: number
}

/** One arm's scores from another tool, as `readScores()` returns them. */
export interface ImportedScores {
  /** The column, scorer or metric. */
  name: string
  unit: string
  support: SlotMeasureDefinition['support']
  /** The declared or known domain of a score. */
  range?: readonly [low: number, high: number]
  /** The entry of `SLOT_MEASURES` that the scores are values of, if any. */
  builtIn?: SlotMeasureName
  probes: readonly string[]
  clusters: readonly string[]
  /** One per seed. The observations are in the order of `probes`. */
  runs: ImportedRun[]
  dropped: DroppedRows[]
  /** The assumptions made in reading the files, to display with the estimate. */
  notes: string[]
}

export const isImported = ({ arm }: CellRequest): boolean => arm.value.kind === 'imported'

/** Returns the cell of an imported arm. Its request contains the observations, so no executor is involved. */
export function toImportedCell(request: CellRequest): ObservedCell {
  const { arm, armName, reading } = request
  if (arm.value.kind !== 'imported' || reading.kind !== 'score') {
    throw new ClaimcheckError(
      'INVALID_ARGUMENT',
      `Arm "${armName}" has imported scores and no model, so meanScore() is its only measure.`,
    )
  }
  const { path, format, model, observations } = arm.value
  const names = getCellNameFields(request)
  return {
    ...names,
    provenance: { model: model ?? '', backend: format, precision: '', file: path },
    observations,
    replies: {},
    id: computeDigest([names, arm.digest]).slice(0, 12),
    source: 'imported',
  }
}
