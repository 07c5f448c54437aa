// Converts the cells of result files, which may be JSON values or a spreadsheet's text.
import { formatValuePreview, type ThrowLineError } from './data-file.ts'
import { FORMULA_PATTERN } from './export.ts'

export const isBlank = (value: unknown): boolean => value === undefined || value === null || value === ''

export const toTrimmedString = (value: unknown): string =>
  typeof value === 'object' ? '' : String(value).trim()

/** Returns NaN unless `value` is a decimal number. `delimiter` is that of the value's table. */
export function toNumber(value: unknown, delimiter?: string): number {
  if (typeof value === 'number') return value
  const text = toTrimmedString(value).replace(/^\u2212/, '-')
  // In locales with a decimal comma, spreadsheets use the semicolon as the delimiter.
  const decimal = delimiter === ';' ? text.replace(/^([^.,]*),/, '$1.') : text
  return /^[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?$/i.test(decimal) ? Number(decimal) : Number.NaN
}

/** Returns undefined unless `value` is true, false, yes or no, in any case. */
export function toBoolean(value: unknown): boolean | undefined {
  const text = toTrimmedString(value)
  return /^(true|yes)$/i.test(text) ? true : /^(false|no)$/i.test(text) ? false : undefined
}

export function parseSeed(value: unknown, throwError: ThrowLineError): number {
  const digits = /^([-+]?\d{1,15})(\.0*)?$/.exec(toTrimmedString(value))?.[1]
  return digits
    ? Number(digits)
    : throwError('INVALID_FIELD_VALUE', `seed must be an integer, but is ${formatValuePreview(value)}.`)
}

/** Removes the apostrophe with which a CSV export escapes a formula. */
export const unescapeFormula = (cell: string): string =>
  cell.startsWith("'") && FORMULA_PATTERN.test(cell) ? cell.slice(1) : cell

/** Throws if `label`, from a table's last row, marks a total or a mean. */
export function assertNotSummaryRow(label: string, throwError: ThrowLineError): void {
  if (!/^(totals?|sum|mean|average):?$/i.test(label)) return
  throwError(
    'SUMMARY_ROW',
    `${formatValuePreview(label)} looks like a summary of the rows above, not a probe. Remove it, or rename it.`,
  )
}
