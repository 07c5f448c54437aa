import { formatTruncatedList } from '../util/errors.ts'
import {
  createLineError,
  type FileEntry,
  formatValuePreview,
  type ThrowLineError,
  warnAboutFile,
} from './data-file.ts'
import { normalizeColumnName } from './table.ts'

export interface FieldSpec<Name extends string> {
  /** The aliases of each field. */
  fields: Record<Name, readonly string[]>
  /** The normalized column of each field that the file has. It replaces the matching by name and alias. */
  layout?: ReadonlyMap<Name, string>
  /** The fields whose misspelling is an error. By default, all of them. */
  spellCheckedFields?: readonly Name[]
  /** Columns to skip without a warning. */
  ignore?: readonly string[]
  /** Columns that are an error, because skipping them would change the meaning of a row. */
  rejectedColumns?: readonly string[]
}

export const isRecord = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value)

export const isBlank = (value: unknown): boolean =>
  value === undefined || value === null || value === '' || (Array.isArray(value) && value.length === 0)

export const parseString = (value: unknown, name: string, throwError: ThrowLineError): string =>
  typeof value === 'string'
    ? value
    : throwError('INVALID_FIELD_VALUE', `${name} must be a string, but is ${formatValuePreview(value)}.`)

export type Fields<Name extends string> = Partial<Record<Name, unknown>>

/** Maps each entry's columns to the fields of `fieldSpec`, and logs a warning that lists all other columns. */
export function mapColumnsToFields<Name extends string>(
  entries: FileEntry[],
  path: string,
  fieldSpec: FieldSpec<Name>,
): Fields<Name>[] {
  const names = Object.keys(fieldSpec.fields) as Name[]
  const fieldsByColumn = new Map(
    fieldSpec.layout?.entries().map(([name, column]) => [column, name] as const) ??
      names.flatMap((name) =>
        [name, ...fieldSpec.fields[name]].map((alias) => [normalizeColumnName(alias), name] as const),
      ),
  )
  const [ignoredColumns, rejectedColumns] = [
    new Set(fieldSpec.ignore?.map(normalizeColumnName)),
    new Set(fieldSpec.rejectedColumns?.map(normalizeColumnName)),
  ]
  const suggestionsBySkippedColumn = new Map<string, Name | undefined>()

  const rows = entries.map(({ line, value }) => {
    if (!isRecord(value)) {
      throw createLineError(
        path,
        line,
        'INVALID_DATA_FILE',
        `expected an object with fields such as "${names[0]}", but found ${formatValuePreview(value)}.`,
      )
    }
    const fields: Fields<Name> = {}
    const unknownColumns: string[] = []
    for (const [column, cell] of Object.entries(value)) {
      const name = fieldsByColumn.get(normalizeColumnName(column))
      if (cell === null || ignoredColumns.has(normalizeColumnName(column))) continue
      if (name === undefined) unknownColumns.push(...(isBlank(cell) ? [] : [column]))
      else if (name in fields)
        throw createLineError(
          path,
          line,
          'DUPLICATE_COLUMN',
          `${formatValuePreview(column)} and another column both map to the field "${name}". Remove one.`,
        )
      else fields[name] = cell
    }
    for (const column of unknownColumns) {
      if (!suggestionsBySkippedColumn.has(column))
        suggestionsBySkippedColumn.set(
          column,
          (fieldSpec.spellCheckedFields ?? names).find((name) =>
            isTypo(normalizeColumnName(column), normalizeColumnName(name)),
          ),
        )
      const suggestedField = suggestionsBySkippedColumn.get(column)
      if (suggestedField !== undefined && !(suggestedField in fields)) {
        throw createLineError(
          path,
          line,
          'UNSUPPORTED_COLUMN',
          `unknown column ${formatValuePreview(column)}. Did you mean "${suggestedField}"?`,
        )
      }
      if (rejectedColumns.has(normalizeColumnName(column))) {
        const cause = `the column ${formatValuePreview(column)} is not supported, and skipping it would change the row. Map it to one of ${names.join(', ')}, or ignore it.`
        throw createLineError(path, line, 'UNSUPPORTED_COLUMN', cause)
      }
    }
    return fields
  })
  const skippedColumns = formatTruncatedList([...suggestionsBySkippedColumn.keys()].map(formatValuePreview))
  if (skippedColumns) warnAboutFile(path, `skipped unknown columns: ${skippedColumns}.`)
  return rows
}

/** Returns true if inserting, deleting, replacing or moving one letter converts `column` to `name`. */
function isTypo(column: string, name: string): boolean {
  if (column === name || name.length < 5 || Math.abs(column.length - name.length) > 1) return false
  const listDeletions = (word: string): string[] => [
    word,
    ...Array.from(word, (_, index) => word.slice(0, index) + word.slice(index + 1)),
  ]
  return listDeletions(column).some((word) => listDeletions(name).includes(word))
}

/** Parses an id or a cluster, which must be a string or a safe integer. Returns undefined for a blank value. */
export function parseLabel(value: unknown, name: string, throwError: ThrowLineError): string | undefined {
  if (value === undefined || value === '') return undefined
  if (typeof value === 'string' || Number.isSafeInteger(value)) return String(value)
  return throwError(
    'INVALID_FIELD_VALUE',
    `${name} must be a string or a safe integer, but is ${formatValuePreview(value)}.`,
  )
}
