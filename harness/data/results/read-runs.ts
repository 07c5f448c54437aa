import type { DroppedRows } from '../../schema/imported.ts'
import type { ScoreObservation } from '../../schema/observation.ts'
import { ClaimcheckError } from '../../util/errors.ts'
import { assertNotSummaryRow, isBlank, parseSeed, unescapeFormula } from '../cell-values.ts'
import { formatValuePreview } from '../data-file.ts'
import { parseLabel } from '../fields.ts'
import type { Measurements } from '../measurements.ts'
import { formatPosition } from '../samples.ts'
import { type ProjectedRow, projectRows } from './columns.ts'
import { type Condition, toScore } from './conditions.ts'
import { openResultFile } from './formats.ts'
import { getDocumentDigest, type ResultFile } from './result-file.ts'
import { createRowErrorThrower, type RowSelection, selectRows } from './select-rows.ts'

const DEFAULT_PROBE_COLUMNS = ['probe', 'id']

export interface ColumnSelection {
  value: string
  probe?: string
  gold?: string
  range?: readonly [low: number, high: number]
  conditions: readonly Condition[]
}

type ProbeSamples = Omit<ScoreObservation, 'kind' | 'probe'>

/** One seed's samples, by probe. */
export type Run = Measurements<ProbeSamples> & Pick<ResultFile, 'format' | 'model' | 'grades'>

function parseScore(row: ProjectedRow, column: string, { gold, range }: ColumnSelection): number {
  const cell = row.cells[column]
  const score = toScore(cell, row.delimiter)
  const throwValueError = (requirement: string): never =>
    createRowErrorThrower(row)(
      'INVALID_FIELD_VALUE',
      `${column} must be ${requirement}, but is ${formatValuePreview(cell)}.`,
    )
  if (isBlank(cell)) createRowErrorThrower(row)('MISSING_FIELD', `${column} is missing, NaN or infinite.`)
  if (!Number.isFinite(score)) throwValueError('a finite number, true or false')
  if (gold !== undefined && score !== 0 && score !== 1)
    throwValueError('1, 0, true or false to use gold labels')
  if (range && (score < range[0] || score > range[1])) throwValueError(`in the range [${range.join(', ')}]`)
  return score
}

function collectSamples(
  rows: ProjectedRow[],
  selection: RowSelection,
  columns: ColumnSelection,
): ProbeSamples {
  const { value, gold } = columns
  const keptRows = rows.filter((row) => selection.keptRows.has(row))
  const documents = [...new Set(rows.map(({ document }) => document))].sort()
  return {
    values: keptRows.map((row) => parseScore(row, value, columns)),
    droppedCount: rows.filter((row) => selection.selectedRows.has(row)).length - keptRows.length || undefined,
    gold:
      gold === undefined
        ? undefined
        : keptRows.map((row) => (isBlank(row.cells[gold]) ? null : parseScore(row, gold, columns))),
    document: documents.length > 1 ? getDocumentDigest(documents) : documents[0],
  }
}

function getProbeId(row: ProjectedRow, column: string): string {
  const throwError = createRowErrorThrower(row)
  const id =
    parseLabel(row.cells[column] ?? '', column, throwError) ??
    throwError('MISSING_FIELD', `the probe id, ${column}, is missing.`)
  return row.delimiter ? unescapeFormula(id) : id
}

function groupBySeed(rows: ProjectedRow[]): Map<number | undefined, ProjectedRow[]> {
  return Map.groupBy(rows, (row) => {
    const throwError = createRowErrorThrower(row)
    if (isBlank(row.cells.seed) !== isBlank(rows[0]!.cells.seed))
      throwError('INCONSISTENT_SEEDS', 'seed must be set in every row or in none.')
    return isBlank(row.cells.seed) ? undefined : parseSeed(row.cells.seed, throwError)
  })
}

function collectClusters(rowsByProbe: Map<string, ProjectedRow[]>): Map<string, string> {
  const clusters = new Map<string, string>()
  for (const [probe, rows] of rowsByProbe)
    for (const row of rows) {
      if (isBlank(row.cells.cluster)) continue
      const throwError = createRowErrorThrower(row)
      const cluster = parseLabel(row.cells.cluster, 'cluster', throwError)!
      if (clusters.getOrInsert(probe, cluster) !== cluster)
        throwError(
          'INCONSISTENT_CLUSTERS',
          `probe ${formatValuePreview(probe)} is in another cluster on an earlier row.`,
        )
    }
  return clusters
}

function assertHasScores({ path, seed, values }: Run, { gold }: ColumnSelection): void {
  const source = seed === undefined ? path : `${path} (seed ${seed})`
  if (values.every((samples) => samples.values.length === 0))
    throw new ClaimcheckError('NO_MATCHING_ROWS', `No row of ${source} meets the conditions.`)
  if (gold !== undefined && values.every((samples) => samples.gold!.every((label) => label === null)))
    throw new ClaimcheckError(
      'MISSING_FIELD',
      `No kept row of ${source} has a gold label in ${gold}. Label a random sample of each run.`,
    )
}

/** Reads one result file into one run per seed. */
export async function readRuns(
  path: string,
  columns: ColumnSelection,
): Promise<{ runs: Run[]; dropped: DroppedRows[]; notes: string[] }> {
  const { value, probe, gold, conditions } = columns
  const namedColumns = [probe ?? [], gold ?? [], conditions.map(({ column }) => column)].flat()
  const file = await openResultFile(path, [value, ...namedColumns, ...DEFAULT_PROBE_COLUMNS])
  const isTable = file.format === 'table'
  const tableColumns = isTable ? [...DEFAULT_PROBE_COLUMNS, 'seed', 'cluster', 'error'] : []
  const { rows, hasColumn, assertColumn } = await projectRows(
    file.rows,
    [value, ...namedColumns, ...tableColumns, ...file.armColumns, ...file.variantColumns],
    path,
  )
  for (const column of [value, ...namedColumns]) assertColumn(column)
  const probeColumn = probe ?? (isTable ? DEFAULT_PROBE_COLUMNS.find(hasColumn) : undefined)
  const lastRow = rows.at(-1)!
  if (lastRow.delimiter)
    for (const label of [lastRow.firstCell, probeColumn && lastRow.cells[probeColumn]])
      assertNotSummaryRow(String(label), createRowErrorThrower(lastRow))

  const selection = selectRows(rows, conditions, file, { path, value })
  const hasProbeIds = !isTable || probeColumn !== undefined
  const runs = Array.from(groupBySeed(selection.armRows), ([seed, seedRows]): Run => {
    const rowsByProbe = Map.groupBy(seedRows, (row, index) =>
      probeColumn === undefined
        ? (row.probe ?? formatPosition(index, seedRows.length))
        : getProbeId(row, probeColumn),
    )
    const { format, model, grades } = file
    return {
      path,
      seed,
      format,
      model,
      grades,
      cell: '',
      probes: hasProbeIds ? [...rowsByProbe.keys()] : undefined,
      clusters: collectClusters(rowsByProbe),
      values: Array.from(rowsByProbe.values(), (probeRows) => collectSamples(probeRows, selection, columns)),
    }
  })
  for (const run of runs) assertHasScores(run, columns)
  const idNotes = hasProbeIds
    ? []
    : [
        'Each row counts as an independent probe. If rows share a question, name its column as the probe (--probe).',
      ]
  return { runs, dropped: selection.dropped, notes: [...file.notes, ...selection.notes, ...idNotes] }
}
