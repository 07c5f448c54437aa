import { formatTruncatedList } from '../util/errors.ts'
import {
  addEntry,
  countNewlines,
  createLineError,
  type FileEntry,
  formatValuePreview,
  warnAboutFile,
} from './data-file.ts'
import { type ColumnOptions, parseTableEntries } from './table.ts'
import { detectDelimiter, findHeader, isCommentLine } from './table-header.ts'

type TextLine = FileEntry & { value: string }

const UNDERLINE = /^([-=*_~])\1{2,}$/
const SENTENCE_END = /\p{Sentence_Terminal}["'”’)]*$/u
/** The number of lines at the start of a file that can be its title. */
const MAX_TITLE_LINES = 3

const formatLines = (lines: TextLine[]): string =>
  formatTruncatedList(
    lines.map(({ line, value }) => `${formatValuePreview(value)} (line ${line})`),
    3,
  )

/**
 * Returns each line as a prompt or, under a tab-separated header, the table's rows. Plain text has no syntax for
 * titles and comments, so a warning names each line that is skipped as one, or that is kept but may be one.
 */
export function parseTextEntries(text: string, path: string, columns: ColumnOptions): FileEntry[] {
  // Spreadsheets save tab-separated tables as .txt.
  if (findHeader(text, columns.required)?.delimiter === '\t') return parseTableEntries(text, path, columns)
  const allLines: TextLine[] = []
  let [lineNumber, offset] = [1, 0]
  for (const { 0: prompt, index } of text.matchAll(/\S[^\n]*/g)) {
    lineNumber += countNewlines(text, offset, index)
    offset = index
    addEntry(allLines, { line: lineNumber, value: prompt.trimEnd() }, path)
  }
  const lines = allLines.filter(({ value }) => !isCommentLine(value) && !UNDERLINE.test(value))
  const titleCount = countTitleLines(lines, columns.required)
  const prompts = lines.slice(titleCount)
  assertPlainText(prompts, path, columns.required)

  if (prompts.length < allLines.length) {
    const promptSet = new Set(prompts)
    const skippedLines = formatLines(allLines.filter((line) => !promptSet.has(line)))
    warnAboutFile(
      path,
      `skipped as titles or comments: ${skippedLines}. To use such a prompt, write JSON Lines.`,
    )
  }
  const doubtfulLines = prompts.filter(
    ({ value }, index) => value.startsWith('#') || (index === 0 && mayStartWithTitle(prompts)),
  )
  if (doubtfulLines.length > 0) {
    warnAboutFile(
      path,
      `read as prompts, but may be titles or comments: ${formatLines(doubtfulLines)}. To skip a line, start it with "# ".`,
    )
  }
  return prompts
}

const isSentence = ({ value }: TextLine): boolean => SENTENCE_END.test(value)

const isMostlySentences = (lines: TextLine[]): boolean => lines.filter(isSentence).length > lines.length / 2

/** Returns the number of lines above the first gap, or 0 if there are many or if gaps separate all lines. */
function countLinesSetApart(lines: TextLine[]): number {
  const hasGapAbove = (index: number): boolean => lines[index]!.line > lines[index - 1]!.line + 1
  const count = lines.slice(0, MAX_TITLE_LINES + 1).findIndex((_, index) => index > 0 && hasGapAbove(index))
  return count > 0 && lines.some((_, index) => index > count && !hasGapAbove(index)) ? count : 0
}

/** Counts the leading lines that are set apart and unlike the prompts, or that end with a column's name. */
function countTitleLines(lines: TextLine[], columns: readonly string[]): number {
  const isColumnName = ({ value }: TextLine): boolean =>
    !/[,;|\t]/.test(value) &&
    [/:$/, /s:?$/i].some((suffix) => detectDelimiter(value.replace(suffix, ''), columns) !== undefined)
  const headerIndex = lines.slice(0, MAX_TITLE_LINES + 1).findIndex(isColumnName)
  const count = headerIndex >= 0 ? headerIndex + 1 : countLinesSetApart(lines)
  if (count === 0 || lines.slice(0, count).some(isSentence)) return 0
  return headerIndex >= 0 || isMostlySentences(lines.slice(count)) ? count : 0
}

const mayStartWithTitle = (lines: TextLine[]): boolean =>
  countLinesSetApart(lines) > 0 ||
  (!isSentence(lines[0]!) &&
    (isMostlySentences(lines.slice(1)) || /\b(prompts|questions|probes)\b/i.test(lines[0]!.value)))

/** Throws if the lines are a table or JSON. */
function assertPlainText(lines: TextLine[], path: string, columns: readonly string[]): void {
  const [first] = lines
  if (!first) return
  const isTable = lines.length > 1 && lines.every(({ value }) => value.includes('\t'))
  const isHeader = !isSentence(first) && detectDelimiter(first.value, columns) !== undefined
  if (!isTable && !isHeader && !/^\[?\s*\{\s*"|^\[$/.test(first.value)) return
  throw createLineError(
    path,
    first.line,
    'INVALID_DATA_FILE',
    `${formatValuePreview(first.value)} looks like a table or JSON, not a prompt. Remove the line, or change the extension to .csv or .jsonl.`,
  )
}
