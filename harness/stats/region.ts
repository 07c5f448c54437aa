import { ClaimcheckError } from '../util/errors.ts'
import { type Expression, isCell } from './model/expression.ts'
import type { Interval, Region, HypothesisTest, Verdict } from './types.ts'

export const isInRegion = ({ low, high, closed }: Region, value: number): boolean =>
  (value > low || (value === low && (closed || low === -Infinity))) &&
  (value < high || (value === high && (closed || high === Infinity)))

export function getIntervalVerdict(region: Region, [low, high]: Interval): Verdict {
  if (isInRegion(region, low) && isInRegion(region, high)) return 'holds'
  const isDisjoint = region.closed
    ? high < region.low || low > region.high
    : high <= region.low || low >= region.high
  return isDisjoint ? 'refuted' : 'inconclusive'
}

/** Returns the region that must contain the entire confidence interval for `test` to hold. */
export function getAcceptanceRegion(test: HypothesisTest, expression: Expression): Region {
  if (test.kind === 'region') {
    const { low, high, closed } = test.region
    if (!(low < high || (low === high && closed && Number.isFinite(low))))
      throw new ClaimcheckError(
        'EMPTY_ACCEPTANCE_REGION',
        `The criterion's acceptance region, from ${low} to ${high}, is empty. Set the lower limit below the upper limit.`,
      )
    return test.region
  }
  const { value, tolerance } = test
  if (!isCell(expression) || expression.kind === 'statistic' || expression.support !== 'binary')
    throw new ClaimcheckError(
      'BINARY_MEASURE_REQUIRED',
      'never() and always() require a single binary measure (0 or 1 on each probe). For any other measure, use a threshold such as above() or below().',
    )
  if (!(tolerance >= 0 && tolerance < 1))
    throw new ClaimcheckError(
      'INVALID_TOLERANCE',
      `tolerance must be a proportion, at least 0 and below 1, such as 0.1; got ${tolerance}.`,
    )
  // A count is a census, so without exceptions it needs no confidence bound.
  if (expression.kind === 'count') return { low: -Infinity, high: Infinity, closed: true }
  return value === 0
    ? { low: -Infinity, high: tolerance, closed: true }
    : { low: 1 - tolerance, high: Infinity, closed: true }
}
