import type Papa from 'papaparse'
import { formatCount } from '../util/text.ts'
import {
  addEntry,
  type FileEntry,
  type ThrowLineError,
  createLineErrorThrower,
  requireModule,
  countNewlines,
  formatValuePreview,
} from './data-file.ts'
import { locateHeader, normalizeColumnName } from './table-header.ts'

export { normalizeColumnName }

const QUOTING_HINT =
  'Enclose a cell in double quotes if it contains a delimiter, a quote or a line break, and escape each quote as "".'

export interface ColumnOptions {
  /** The header must name at least one of these. */
  required: readonly string[]
  /** Columns in which a leading space is significant. */
  spaceSensitive?: readonly string[]
  /** A sentence for the error that no header is found. */
  headerHint?: string
}

/**
 * Parses the rows below a table's header into objects with line numbers. Quoted cells are kept verbatim, and others
 * are trimmed.
 */
export function parseTableEntries(
  source: string,
  path: string,
  { required, spaceSensitive = [], headerHint }: ColumnOptions,
): FileEntry[] {
  const { offset, delimiter } = locateHeader(source, path, required, headerHint)
  const text = removeSpacesBeforeQuotes(source.slice(offset), delimiter)
  const [headerLine] = text.split('\n', 1)
  const sensitiveColumns = spaceSensitive.map(normalizeColumnName)

  const entries: FileEntry[] = []
  let header: Column[] | undefined
  let [line, cursor] = [1 + countNewlines(source, 0, offset), 0]
  const throwError: ThrowLineError = (code, cause) => createLineErrorThrower(path, line)(code, cause)
  const papa = requireModule('papaparse') as typeof Papa
  papa.parse<string[]>(text, {
    delimiter,
    newline: '\n',
    fastMode: false,
    step({ data: cells, errors, meta }) {
      if (errors.length > 0) throwError('INVALID_TABLE_ROW', `a quoted cell is not closed. ${QUOTING_HINT}`)
      const rawRow = text.slice(cursor, meta.cursor)
      if (cells.some(isNonBlank)) {
        if (!header) header = parseHeader(cells, sensitiveColumns, throwError)
        else if (rawRow === `${headerLine}\n` || rawRow === headerLine)
          throwError('INVALID_TABLE_HEADER', 'the header is repeated. Remove this line.')
        else
          addEntry(
            entries,
            {
              line,
              value: parseRow(cells, findQuotedCells(cells, rawRow, delimiter), header, throwError),
              delimiter,
            },
            path,
          )
      }
      line += countNewlines(rawRow, 0, rawRow.length)
      cursor = meta.cursor
    },
  })
  return entries
}

/** The parser recognizes a quote only as the first character of a cell. */
function removeSpacesBeforeQuotes(text: string, delimiter: string): string {
  if (!text.includes(' "')) return text
  const boundary = String.raw`[\n${RegExp.escape(delimiter)}]`
  const quotedCell = new RegExp(`(?<=^|${boundary}) *("[^"]*(?:""[^"]*)*")(?= *(?:${boundary}|$))`, 'g')
  return text.replace(quotedCell, '$1')
}

interface Column {
  name: string
  isSpaceSensitive: boolean
  /** The spaces before the header cell, which are padding in the data cells too. */
  padding: string
  /** The padding of the first unquoted data cell. */
  rowPadding?: string
}

const isNonBlank = (cell: string): boolean => cell.trim() !== ''

function parseHeader(
  cells: string[],
  spaceSensitive: readonly string[],
  throwError: ThrowLineError,
): Column[] {
  const seenNames = new Set<string>()
  return cells.slice(0, cells.findLastIndex(isNonBlank) + 1).map((cell, index) => {
    const name = cell.replaceAll('"', '').trim() || `column ${index + 1}`
    if (seenNames.has(normalizeColumnName(name)))
      throwError('DUPLICATE_COLUMN', `the column ${formatValuePreview(name)} appears twice.`)
    seenNames.add(normalizeColumnName(name))
    return {
      name,
      isSpaceSensitive: spaceSensitive.includes(normalizeColumnName(name)),
      padding: /^\s*/.exec(cell)![0],
    }
  })
}

function parseRow(
  cells: string[],
  isQuoted: boolean[],
  header: Column[],
  throwError: ThrowLineError,
): Record<string, string> {
  if (cells.length < header.length || cells.slice(header.length).some(isNonBlank)) {
    throwError(
      'INVALID_TABLE_ROW',
      `the header has ${formatCount(header.length, 'cell')}, but this row has ${cells.length}. ${QUOTING_HINT}`,
    )
  }
  return Object.fromEntries(
    header.map((column, index) => [
      column.name,
      isQuoted[index] ? cells[index]! : trimCell(cells[index]!, column, throwError),
    ]),
  )
}

function trimCell(cell: string, column: Column, throwError: ThrowLineError): string {
  const { name, isSpaceSensitive, padding } = column
  if (!isSpaceSensitive || !isNonBlank(cell)) return cell.trim()
  if (cell.trimEnd() === cell) {
    if (padding === '') return cell
    // A space is padding only if every row has it, and no row has more.
    const cellPadding = /^\s*/.exec(cell)![0]
    column.rowPadding ??= cellPadding
    if (cellPadding === column.rowPadding && [padding, ''].includes(cellPadding)) return cell.trimStart()
  }
  return throwError(
    'AMBIGUOUS_WHITESPACE',
    `${name} is ${formatValuePreview(cell)}, and the spaces around this column's cells may be padding or text. ` +
      'Remove them, or enclose the cells in double quotes.',
  )
}

function findQuotedCells(cells: string[], rawRow: string, delimiter: string): boolean[] {
  let index = 0
  return cells.map((cell) => {
    const isQuoted = rawRow[index] === '"'
    const rawLength = isQuoted ? cell.replaceAll('"', '""').length + 2 : cell.length
    index = rawRow.indexOf(delimiter, index + rawLength) + 1
    return isQuoted
  })
}
