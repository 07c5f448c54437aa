// Data sets mark rows and turns that must not be imitated. Dropping such a column would reverse the row's meaning.
import { type ThrowLineError, formatValuePreview } from './data-file.ts'
import { normalizeColumnName } from './table.ts'

const isTrue = (text: string): boolean => /^(true|yes)$/.test(text) || Number(text) === 1
/** Spreadsheets save FALSE in the user's language. */
const isNegative = (text: string): boolean =>
  /^(false|falsch|faux|falso|no|bad|rejected|undesirable)$/.test(text) || Number(text) <= 0

/** Patterns of normalized column names, each with a predicate for the values that exclude or reweight a row. */
const FLAGS: [keyPattern: RegExp, excludesRow: (text: string) => boolean][] = [
  [/^(labels?|ktotag|desirable|preferred|accepted|correct|train(able)?|reward|advantage)$/, isNegative],
  [/^(rejected|undesirable|negative|skip|exclude)$/, isTrue],
  [/^((sample|loss)?weight|(loss|completion|assistant)masks?)$/, (text) => !isTrue(text)],
]

const findFlagPredicate = (column: string): ((text: string) => boolean) | undefined =>
  FLAGS.find(([keyPattern]) => keyPattern.test(normalizeColumnName(column).replace(/^is/, '')))?.[1]

export const isTrainingFlag = (column: string): boolean => findFlagPredicate(column) !== undefined

/** Returns the non-blank scalars in `value` as lowercase strings, so that JSON values compare like table cells. */
const toTexts = (value: unknown): string[] =>
  [value]
    .flat()
    .filter((item) => typeof item !== 'object')
    .map((item) => String(item).trim().toLowerCase())
    .filter((text) => text !== '')

/** Throws if one of `columns` marks the row as undesirable, excluded or weighted. */
export function assertPositiveExample(columns: object, throwError: ThrowLineError): void {
  for (const [column, value] of Object.entries(columns)) {
    const excludesRow = findFlagPredicate(column)
    if (!excludesRow || !toTexts(value).some(excludesRow)) continue
    throwError(
      'UNSUPPORTED_TRAINING_FLAG',
      `${formatValuePreview(column)} is ${formatValuePreview(value)}, but every row is used as a positive example, with equal weight. ` +
        `Preference data is not supported. Remove such rows or, to use them anyway, pass { ignore: [${formatValuePreview(column)}] }.`,
    )
  }
}

/** Returns 1 or 0 if a turn's field turns the loss on that turn on or off, and undefined otherwise. */
export function parseTurnWeight(field: string, value: unknown): 0 | 1 | undefined {
  if (!/^(weight|train(able)?)$/.test(normalizeColumnName(field)) || typeof value === 'object')
    return undefined
  const [text = 'blank'] = toTexts(value)
  return isTrue(text) ? 1 : text === 'false' || Number(text) === 0 ? 0 : undefined
}
