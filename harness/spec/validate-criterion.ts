import type { HypothesisTest } from '../stats/types.ts'
import { ClaimcheckError } from '../util/errors.ts'
import type { Criterion } from './criteria.ts'
import { assertMeasure, type Measure } from './measure.ts'

/**
 * Validates a claim and returns the measures to test: the pairwise differences for an ordering, otherwise
 * `measures`.
 */
export function getMeasuresToTest(measures: readonly Measure[], criterion: Criterion): Measure[] {
  if (typeof criterion?.describe !== 'function') {
    throw new ClaimcheckError(
      'INVALID_CRITERION',
      `Expected a criterion, such as never() or above(0.5), but received a value of type ${typeof criterion}. ` +
        'Include the parentheses.',
    )
  }
  measures.forEach(assertMeasure)
  const measuresToTest = criterion.pairs?.(measures).map(([larger, smaller]) => larger.minus(smaller)) ?? [
    ...measures,
  ]
  if (measuresToTest.length === 0) {
    throw new ClaimcheckError(
      'TOO_FEW_MEASURES',
      criterion.pairs
        ? `An ordering requires at least 2 measures, but received ${measures.length}.`
        : 'A claim requires at least 1 measure, but the list is empty.',
    )
  }
  for (const measure of measuresToTest) assertTestApplies(criterion.test, measure)
  return measuresToTest
}

/** Throws if `test` does not apply to the measure, has a threshold outside its range, or cannot fail. */
function assertTestApplies(
  test: HypothesisTest,
  { label, unit, range: [min, max], expression }: Measure,
): void {
  if (test.kind === 'every') {
    if ('support' in expression && expression.support === 'binary' && expression.summary === 'mean') return
    throw new ClaimcheckError(
      'BINARY_MEASURE_REQUIRED',
      `never() and always() require a binary rate, and ${label} is not one. Use a threshold such as below().`,
    )
  }
  const { low, high, closed } = test.region
  const isFraction = unit === 'rate' || unit === 'points'
  const formatPercentHint = (value: number): string =>
    isFraction && Math.abs(value) >= 1 ? ` For ${value}%, write ${value / 100}.` : ''
  const invalidThreshold = [low, high].find((end) => Number.isFinite(end) && (end < min || end > max))
  if (invalidThreshold !== undefined) {
    throw new ClaimcheckError(
      'THRESHOLD_OUT_OF_RANGE',
      `The threshold ${invalidThreshold} is outside the range of ${label}, which is [${min}, ${max}].${formatPercentHint(invalidThreshold)}`,
    )
  }
  // below(1) on a rate almost always means 1%, and would accept almost any value.
  const isCount = 'summary' in expression && expression.summary === 'count'
  const attainableMax = isCount ? expression.probes.getProbes(expression.arm).value.length : max
  if (low <= min && high >= attainableMax && (closed || high === attainableMax || min === -1)) {
    throw new ClaimcheckError(
      'VACUOUS_CRITERION',
      `This criterion accepts all, or all but one, of the values that ${label} can take.${formatPercentHint(high === Infinity ? low : high)}`,
    )
  }
}
