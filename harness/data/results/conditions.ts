import { ClaimcheckError } from '../../util/errors.ts'
import { isBlank, toBoolean, toNumber, toTrimmedString } from '../cell-values.ts'

const COMPARISONS = {
  '<': (cell: number, operand: number) => cell < operand,
  '<=': (cell: number, operand: number) => cell <= operand,
  '>': (cell: number, operand: number) => cell > operand,
  '>=': (cell: number, operand: number) => cell >= operand,
}

/** One `where` condition. */
export interface Condition {
  text: string
  column: string
  /**
   * True if the condition selects the rows that the estimate is about, as `persona=pirate` does. Otherwise it drops
   * samples by their outcome, and a probe loses weight with each.
   */
  isSelection: boolean
  /** Returns true if `cell` differs from the text of an = or != condition only in case, width or a final period. */
  isNearMiss?(cell: unknown): boolean
  /** Returns undefined if the comparison needs a number and `cell` is not one. */
  test(cell: unknown, delimiter?: string): boolean | undefined
}

/** Returns a cell as a number, with 1 and 0 for true and false, or NaN. */
export const toScore = (cell: unknown, delimiter?: string): number =>
  typeof cell === 'number' ? cell : Number(toBoolean(cell) ?? toNumber(cell, delimiter))

const normalizeLabel = (label: string): string => label.normalize('NFKC').toLowerCase().replace(/\.$/, '')

function parseCondition(text: string): Condition {
  const throwSyntaxError = (cause: string): never => {
    throw new ClaimcheckError('INVALID_CONDITION', `The condition ${JSON.stringify(text)} ${cause}.`)
  }
  const [, column, operator, rawOperand] =
    /^\s*([^=!<>]*[^=!<>\s])\s*(==?|!=|<=?|>=?)(?![=<>])(.*)$/s.exec(text) ??
    throwSyntaxError(
      "must be a column, one of = != < <= > >=, and a value. In a shell, quote it: 'coherent>=50'",
    )
  const operand = rawOperand!.trim().replace(/^(["'])(.*)\1$/s, '$2')
  const number = toScore(operand)
  if (/^[<>]/.test(operator!)) {
    if (!Number.isFinite(number)) throwSyntaxError(`must have a number after ${operator}`)
    const compare = COMPARISONS[operator as keyof typeof COMPARISONS]
    const test: Condition['test'] = (cell, delimiter) => {
      const value = toScore(cell, delimiter)
      return Number.isNaN(value) ? undefined : compare(value, number)
    }
    return { text, column: column!, isSelection: false, test }
  }
  const isEquality = operator !== '!='
  const isEqual = (cell: unknown, delimiter?: string): boolean =>
    operand === '' ? isBlank(cell) : toScore(cell, delimiter) === number || toTrimmedString(cell) === operand
  return {
    text,
    column: column!,
    isSelection: isEquality && operand !== '' && toBoolean(operand) === undefined,
    isNearMiss: (cell) =>
      Number.isNaN(number) &&
      operand !== '' &&
      !isEqual(cell) &&
      normalizeLabel(toTrimmedString(cell)) === normalizeLabel(operand),
    test: (cell, delimiter) => isEqual(cell, delimiter) === isEquality,
  }
}

/** Parses the conditions, and sorts the selections first, so that a dropped share is one of the selected rows. */
export const parseConditions = (texts: readonly string[]): Condition[] =>
  [...new Set(texts)].map(parseCondition).sort((a, b) => Number(b.isSelection) - Number(a.isSelection))
