import { ClaimcheckError, formatTruncatedList } from '../../util/errors.ts'
import { formatValuePreview } from '../data-file.ts'
import { normalizeColumnName } from '../table.ts'
import type { ResultRow } from './result-file.ts'

type Fields = Record<string, unknown>

const isFields = (value: unknown): value is Fields =>
  typeof value === 'object' && value !== null && !Array.isArray(value)

/** A row that keeps only the requested columns, so that the rest of a large log is not held in memory. */
export interface ProjectedRow extends Omit<ResultRow, 'fields'> {
  /** The cells by requested name. A column that the row lacks is absent. */
  cells: Fields
  /** The text of the first cell of a table row. */
  firstCell?: string
}

export interface Projection {
  rows: ProjectedRow[]
  hasColumn(column: string): boolean
  /** Throws if no row has `column`. */
  assertColumn(column: string): void
}

const listColumnNames = (fields: Fields): string[] =>
  Object.entries(fields).flatMap(([name, value]) =>
    isFields(value) ? Object.keys(value).map((key) => `${name}.${key}`) : value === undefined ? [] : name,
  )

/** Reads `columns` from every row. Names match as a table's do, and `a.b` is the field b of an object a. */
export async function projectRows(
  source: Iterable<ResultRow> | AsyncIterable<ResultRow>,
  columns: readonly string[],
  path: string,
): Promise<Projection> {
  const normalizedNames = new Map<string, string>()
  const normalizeName = (name: string): string =>
    normalizedNames.getOrInsertComputed(name, normalizeColumnName)
  function findCell(fields: Fields, column: string): unknown {
    if (Object.hasOwn(fields, column)) return fields[column]
    const target = normalizeName(column)
    for (const name in fields) if (normalizeName(name) === target) return fields[name]
    const dotIndex = column.indexOf('.')
    const parent = dotIndex > 0 && findCell(fields, column.slice(0, dotIndex))
    return isFields(parent) ? findCell(parent, column.slice(dotIndex + 1)) : undefined
  }

  const rows: ProjectedRow[] = []
  const foundColumns = new Set<string>()
  let columnNames: string[] | undefined
  for await (const { fields, location, delimiter, probe, document, error } of source) {
    if (error === undefined) columnNames ??= listColumnNames(fields)
    const cells: Fields = Object.create(null)
    for (const column of columns) {
      const cell = findCell(fields, column)
      if (cell === undefined) continue
      cells[column] = cell
      foundColumns.add(column)
    }
    const firstCell = delimiter && (Object.values(fields)[0] as string)
    rows.push({ location, delimiter, probe, document, error, cells, firstCell })
  }
  if (rows.length === 0) throw new ClaimcheckError('EMPTY_DATA_FILE', `${path} has no rows.`)
  return {
    rows,
    hasColumn: (column) => foundColumns.has(column),
    assertColumn(column) {
      // If every sample has an error, that error is the cause to report.
      if (foundColumns.has(column) || !columnNames) return
      throw new ClaimcheckError(
        'MISSING_FIELD',
        `${path} has no column ${formatValuePreview(column)}. It has ${formatTruncatedList(columnNames.map(formatValuePreview), 30)}.`,
      )
    },
  }
}
