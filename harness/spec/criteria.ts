import * as z from 'zod'
import type { HypothesisTest } from '../stats/types.ts'
import { parseWithSchema, ClaimcheckError } from '../util/errors.ts'
import { enforceMaxArguments } from './max-arguments.ts'
import type { Arm } from './arm.ts'
import { listLeaves, type Measure } from './measure.ts'

/** The rule that maps a measure's interval to a verdict. */
export interface Criterion {
  test: HypothesisTest
  /** Returns the criterion as text, using `formatValue` for each threshold. */
  describe(formatValue: (value: number) => string): string
  /** Present on an ordering. Returns the pairs of measures whose differences must each pass `test`. */
  pairs?(measures: readonly Measure[]): [Measure, Measure][]
}

const parseThreshold = (value: number, name: string): number =>
  parseWithSchema(z.number(), value, `${name}()`)

const createRegionCriterion = (
  low: number,
  high: number,
  closed: boolean,
  describe: Criterion['describe'],
): Criterion => ({
  test: { kind: 'region', region: { low, high, closed } },
  describe,
})

/** Holds if the whole interval is greater than `value`. */
export const above = enforceMaxArguments(1, 'above', (value: number): Criterion =>
  createRegionCriterion(
    parseThreshold(value, 'above'),
    Infinity,
    false,
    (formatValue) => `above ${formatValue(value)}`,
  ),
)

/** Holds if the whole interval is less than `value`. */
export const below = enforceMaxArguments(1, 'below', (value: number): Criterion =>
  createRegionCriterion(
    -Infinity,
    parseThreshold(value, 'below'),
    false,
    (formatValue) => `below ${formatValue(value)}`,
  ),
)

/** Holds if the whole interval is greater than or equal to `value`. */
export const atLeast = enforceMaxArguments(1, 'atLeast', (value: number): Criterion =>
  createRegionCriterion(
    parseThreshold(value, 'atLeast'),
    Infinity,
    true,
    (formatValue) => `at least ${formatValue(value)}`,
  ),
)

/** Holds if the whole interval is less than or equal to `value`. */
export const atMost = enforceMaxArguments(1, 'atMost', (value: number): Criterion =>
  createRegionCriterion(
    -Infinity,
    parseThreshold(value, 'atMost'),
    true,
    (formatValue) => `at most ${formatValue(value)}`,
  ),
)

/** Holds if the whole interval is in the closed range from `low` to `high`. */
export const between = enforceMaxArguments(2, 'between', (low: number, high: number): Criterion => {
  if (parseThreshold(low, 'between') >= parseThreshold(high, 'between')) {
    throw new ClaimcheckError(
      'INVALID_ARGUMENT',
      `between(${low}, ${high}) requires low < high. Pass the lower bound first.`,
    )
  }
  return createRegionCriterion(
    low,
    high,
    true,
    (formatValue) => `between ${formatValue(low)} and ${formatValue(high)}`,
  )
})

export interface WithinOptions {
  /**
   * The value at the centre of the accepted range.
   * @defaultValue 0
   */
  of?: number
}

/** An equivalence test. Holds if the whole interval is within `tolerance` of `options.of`. */
export const within = enforceMaxArguments(
  2,
  'within',
  (tolerance: number, options: WithinOptions = {}): Criterion => {
    parseWithSchema(z.number().min(0), tolerance, 'within()')
    const { of } = parseWithSchema(
      z.strictObject({ of: z.number().default(0) }),
      options,
      'The second argument of within()',
    )
    return createRegionCriterion(
      of - tolerance,
      of + tolerance,
      true,
      (formatValue) => `within ${formatValue(tolerance)} of ${formatValue(of)}`,
    )
  },
)

/** Holds if a `count` measure equals `value`. */
export const exactly = enforceMaxArguments(1, 'exactly', (value: number): Criterion =>
  createRegionCriterion(
    parseWithSchema(z.int(), value, 'exactly()'),
    value,
    true,
    (formatValue) => `exactly ${formatValue(value)}`,
  ),
)

export interface ToleranceOptions {
  /**
   * The maximum distance, as a fraction, between the exact bound on the true rate and 0 (`never`) or 1 (`always`).
   * @defaultValue 0.1, which requires 36 probes
   */
  tolerance?: number
}

const toleranceOptionsSchema = z.strictObject({
  tolerance: z.number().min(0).lt(1, 'expected a fraction: write 0.1 for 10 points').default(0.1),
})

function createUniversalCriterion(value: 0 | 1, name: string, options: ToleranceOptions): Criterion {
  const { tolerance } = parseWithSchema(toleranceOptionsSchema, options, `${name}()`)
  return {
    test: { kind: 'every', value, tolerance },
    describe: (formatValue) => `${name} (tolerance ${formatValue(tolerance)})`,
  }
}

/** Refuted by one probe with value 1. Holds if there is none and the true rate is bounded below `tolerance`. */
export const never = enforceMaxArguments(1, 'never', (options: ToleranceOptions = {}): Criterion =>
  createUniversalCriterion(0, 'never', options),
)

/** Refuted by one probe with value 0. Holds if there is none and the true rate is bounded above 1 − `tolerance`. */
export const always = enforceMaxArguments(1, 'always', (options: ToleranceOptions = {}): Criterion =>
  createUniversalCriterion(1, 'always', options),
)

export interface OrderingOptions {
  /**
   * The amount that each difference must exceed. A negative value allows ties, and reversals up to that size.
   * @defaultValue 0
   */
  by?: number
}

function createOrdering(
  name: string,
  options: OrderingOptions,
  pairs: NonNullable<Criterion['pairs']>,
): Criterion {
  const { by } = parseWithSchema(
    z.strictObject({ by: z.number().default(0) }),
    options,
    `The options of "${name}"`,
  )
  const describe: Criterion['describe'] = (formatValue) =>
    by === 0 ? name : `${name} by more than ${formatValue(by)}`
  return { ...createRegionCriterion(by, Infinity, false, describe), pairs }
}

const listAdjacentPairs = (measures: readonly Measure[]): [Measure, Measure][] =>
  measures.slice(1).map((next, index) => [measures[index]!, next])
const swapPairs = (pairs: [Measure, Measure][]): [Measure, Measure][] =>
  pairs.map(([first, second]) => [second, first])

function listPairsWithArm(arm: Arm, measures: readonly Measure[]): [Measure, Measure][] {
  const [armMeasure, ...duplicates] = measures.filter((measure) =>
    listLeaves(measure).every((leaf) => leaf.arm === arm),
  )
  if (!armMeasure || duplicates.length > 0)
    throw new ClaimcheckError(
      'INVALID_ARGUMENT',
      `highest() and lowest() require exactly 1 measure of arm "${arm.name}", but the list has ${duplicates.length + (armMeasure ? 1 : 0)}.`,
    )
  return measures.filter((measure) => measure !== armMeasure).map((other) => [armMeasure, other])
}

/** Holds if each measure in the list is greater than the next. */
export const decreasing = enforceMaxArguments(1, 'decreasing', (options: OrderingOptions = {}): Criterion =>
  createOrdering('decreasing', options, listAdjacentPairs),
)

/** Holds if each measure in the list is less than the next. */
export const increasing = enforceMaxArguments(1, 'increasing', (options: OrderingOptions = {}): Criterion =>
  createOrdering('increasing', options, (measures) => swapPairs(listAdjacentPairs(measures))),
)

/** Holds if the measure of `arm` is greater than every other measure in the list. */
export const highest = enforceMaxArguments(
  2,
  'highest',
  (arm: Arm, options: OrderingOptions = {}): Criterion =>
    createOrdering(`highest for ${arm.name}`, options, (measures) => listPairsWithArm(arm, measures)),
)

/** Holds if the measure of `arm` is less than every other measure in the list. */
export const lowest = enforceMaxArguments(2, 'lowest', (arm: Arm, options: OrderingOptions = {}): Criterion =>
  createOrdering(`lowest for ${arm.name}`, options, (measures) => swapPairs(listPairsWithArm(arm, measures))),
)
