import type { DroppedRows } from '../../schema/imported.ts'
import { ClaimcheckError, formatTruncatedList } from '../../util/errors.ts'
import { isBlank, toBoolean, toNumber, toTrimmedString } from '../cell-values.ts'
import { formatValuePreview, type ThrowLineError } from '../data-file.ts'
import { normalizeColumnName } from '../table.ts'
import type { ProjectedRow } from './columns.ts'
import type { Condition } from './conditions.ts'
import type { ResultFile } from './result-file.ts'

export const createRowErrorThrower =
  ({ location }: ProjectedRow): ThrowLineError =>
  (code, cause) => {
    throw new ClaimcheckError(code, `${location}: ${cause}`)
  }

export interface RowSelection {
  /** The rows of the selected arm. They define its seeds and probes. */
  armRows: ProjectedRow[]
  /** Those that the selecting conditions keep. They are the samples of each probe. */
  selectedRows: Set<ProjectedRow>
  /** Those that every condition keeps. */
  keptRows: Set<ProjectedRow>
  dropped: DroppedRows[]
  notes: string[]
}

const listDistinctCells = (rows: readonly ProjectedRow[], column: string): string[] =>
  [...new Set(rows.map(({ cells }) => cells[column]).filter((cell) => !isBlank(cell)))].map(
    formatValuePreview,
  )

/** Returns the message in a table's `error` column. A number there is a measurement. */
function findErrorCell({ cells: { error }, delimiter }: ProjectedRow): string | undefined {
  const isEmpty =
    isBlank(error) || toBoolean(error) === false || /^(none|null|nan?)$/i.test(toTrimmedString(error))
  if (isEmpty || !Number.isNaN(toNumber(error, delimiter))) return undefined
  return typeof error === 'string' ? error : JSON.stringify(error)
}

function assertNoErrors(
  rows: readonly ProjectedRow[],
  getError: (row: ProjectedRow) => string | undefined,
): void {
  const failedRows = rows.filter((row) => getError(row) !== undefined)
  if (failedRows.length === 0) return
  createRowErrorThrower(failedRows[0]!)(
    'SAMPLE_ERROR',
    `the sample has an error instead of a score: ${formatValuePreview(getError(failedRows[0]!))}. ` +
      `${failedRows.length} of ${rows.length} samples have one. Run them again.`,
  )
}

/** Applies `conditions`. Throws if the rows that remain belong to several arms, or if one of them has an error. */
export function selectRows(
  allRows: ProjectedRow[],
  conditions: readonly Condition[],
  { armColumns, variantColumns }: ResultFile,
  { path, value: valueColumn }: { path: string; value: string },
): RowSelection {
  const dropped: DroppedRows[] = []
  function applyCondition(
    rows: ProjectedRow[],
    { text, column, test, isNearMiss }: Condition,
  ): ProjectedRow[] {
    const nearMiss = rows.find(({ cells }) => isNearMiss?.(cells[column]))
    if (nearMiss) {
      createRowErrorThrower(nearMiss)(
        'INVALID_FIELD_VALUE',
        `${column} is ${formatValuePreview(nearMiss.cells[column])}, which almost matches ${text}. Use one spelling.`,
      )
    }
    const keptRows = rows.filter(
      (row) =>
        test(row.cells[column], row.delimiter) ??
        createRowErrorThrower(row)(
          'INVALID_FIELD_VALUE',
          `${text} requires a number, but ${column} is ${formatValuePreview(row.cells[column])}. To drop such rows, put a != condition first.`,
        ),
    )
    if (keptRows.length === 0) {
      throw new ClaimcheckError(
        'NO_MATCHING_ROWS',
        `No row of ${path} meets ${text}. The values of ${column} are ${formatTruncatedList(listDistinctCells(rows, column))}.`,
      )
    }
    dropped.push({ condition: text, count: rows.length - keptRows.length, total: rows.length })
    return keptRows
  }

  const identifyingColumns = new Set([...armColumns, ...variantColumns, 'seed'].map(normalizeColumnName))
  const {
    arm = [],
    selection = [],
    filter = [],
  } = Object.groupBy(conditions, ({ column, isSelection }) =>
    identifyingColumns.has(normalizeColumnName(column)) ? 'arm' : isSelection ? 'selection' : 'filter',
  )
  const armRows = arm.reduce(applyCondition, allRows)
  const selectedRows = selection.reduce(applyCondition, armRows)
  assertNoErrors(armRows, ({ error }) => error)
  const keptRows = filter.reduce(applyCondition, selectedRows)
  if (normalizeColumnName(valueColumn) !== 'error') assertNoErrors(keptRows, findErrorCell)

  const describeValues = (column: string): string[] => {
    const values = listDistinctCells(selectedRows, column)
    if (values.length < 2) return []
    return [`${path} has ${values.length} values of ${column}: ${formatTruncatedList(values, 4)}.`]
  }
  for (const column of armColumns)
    for (const description of describeValues(column))
      throw new ClaimcheckError(
        'MULTIPLE_CELLS_IN_FILE',
        `${description} Select one with the condition ${column}=VALUE (--where).`,
      )
  const notes = variantColumns.flatMap((column) =>
    describeValues(column).map(
      (text) => `${text} They are pooled, unless ${column}=VALUE (--where) selects one.`,
    ),
  )
  return { armRows, selectedRows: new Set(selectedRows), keptRows: new Set(keptRows), dropped, notes }
}
