import { countNewlines, createLineError, formatValuePreview, warnAboutFile } from './data-file.ts'

const DELIMITERS = [',', ';', '\t', '|']
/** The number of non-blank lines that are searched for the header. */
const MAX_PREAMBLE_LINES = 100

/** Removes case, spaces, hyphens and underscores, which do not distinguish column names. */
export const normalizeColumnName = (name: string): string => name.toLowerCase().replace(/[\s_-]/g, '')

/** "#" alone may name a column of row numbers, and "#1" may start a prompt, so a space must follow. */
export const isCommentLine = (line: string): boolean => /^\s*"?(#+( |$)|\/\/)/.test(line)

const splitLine = (line: string, delimiter: string): string[] =>
  line
    .replaceAll('"', '')
    .split(delimiter)
    .filter((cell) => cell.trim() !== '')

/** Returns the delimiter that splits `header` into cells of which one is in `columns`, if there is one. */
export function detectDelimiter(header: string, columns: readonly string[]): string | undefined {
  const keys = new Set(columns.map(normalizeColumnName))
  return DELIMITERS.find((delimiter) =>
    splitLine(header, delimiter).some((name) => keys.has(normalizeColumnName(name))),
  )
}

export interface HeaderLocation {
  text: string
  offset: number
  delimiter: string
}

/** Returns the non-blank lines at the start of `text`, without comments and Excel's "sep=" line. */
function listLeadingLines(text: string): { text: string; offset: number }[] {
  return text
    .matchAll(/[^\n]+/g)
    .filter(([line]) => /[^\s,;|"]/.test(line) && !/^"?sep=."?$/i.test(line) && !isCommentLine(line))
    .take(MAX_PREAMBLE_LINES)
    .map(({ 0: line, index }) => ({ text: line, offset: index }))
    .toArray()
}

/** Returns the first line that names one of `columns`, if there is one. */
export function findHeader(text: string, columns: readonly string[]): HeaderLocation | undefined {
  for (const line of listLeadingLines(text)) {
    const delimiter = detectDelimiter(line.text, columns)
    if (delimiter !== undefined) return { ...line, delimiter }
  }
  return undefined
}

/** Like `findHeader`, but throws if there is no header, or if the line above it may be a row and not a title. */
export function locateHeader(
  text: string,
  path: string,
  columns: readonly string[],
  hint?: string,
): HeaderLocation {
  const lines = listLeadingLines(text)
  const header = findHeader(text, columns)
  const previousLine = header && lines.findLast(({ offset }) => offset < header.offset)
  if (header && !previousLine) return header
  if (header && previousLine) {
    const { delimiter } = header
    const columnCount = splitLine(header.text, delimiter).length
    const isSetApart = countNewlines(text, previousLine.offset, header.offset) > 1
    // In a title, a comma is followed by a space or is inside quotes.
    const titleText = previousLine.text.replace(/"[^"]*"/g, 'x')
    const cells = splitLine(
      header.text.includes(`${delimiter} `) ? titleText : titleText.replaceAll(`${delimiter} `, ' '),
      delimiter,
    )
    if (columnCount === 1)
      warnAboutFile(path, `skipped the text above the header: ${formatValuePreview(lines[0]!.text)}.`)
    if (isSetApart || cells.length < Math.max(columnCount, 2)) return header
  }
  const firstLine = lines[0] ?? { text: '', offset: 0 }
  throw createLineError(
    path,
    1 + countNewlines(text, 0, firstLine.offset),
    'INVALID_TABLE_HEADER',
    `expected a header with the column ${columns.map(formatValuePreview).join(' or ')} above the first row, ` +
      `but found ${formatValuePreview(firstLine.text)}.${hint ? ` ${hint}` : ''}`,
  )
}
