import { computeSum } from '../../util/collections.ts'
import { addScaled } from '../math.ts'
import type { Interval, Population, Quantity, Sample } from '../types.ts'
import type { SampleCell, Term } from './cell-types.ts'
import {
  createSampleCell,
  type QuantityLeaf,
  validateSampleValues,
  validateSampleShape,
} from './sample-cell.ts'
import { type ProbeGroup, computeLayouts, type Stratum } from './layout.ts'
import { pruneScores } from './prune-scores.ts'
import { findSharedSeeds } from './seed-lists.ts'

export interface Operation {
  kind: 'difference' | 'ratio'
  left: Expression
  right: Expression
}

/** A validated quantity, with its samples paired and its probes and seeds sorted. */
export type Expression = SampleCell | Operation

const listQuantityLeaves = (quantity: Quantity): QuantityLeaf[] =>
  'sample' in quantity
    ? [quantity]
    : [...listQuantityLeaves(quantity.left), ...listQuantityLeaves(quantity.right)]

export function buildExpression(quantity: Quantity, population: Population = 'sampled'): Expression {
  const inputLeaves = listQuantityLeaves(quantity)
  for (const leaf of inputLeaves) {
    validateSampleShape(leaf.sample)
    validateSampleValues(leaf)
  }
  const leaves = pruneScores(inputLeaves.map(({ sample }) => sample)).map((sample, index): QuantityLeaf => ({
    ...inputLeaves[index]!,
    sample,
  }))
  // On a fixed probe set only stochastic values have sampling error, and their draws are independent.
  const samples = leaves.map(({ sample }): Sample =>
    population === 'fixed' ? { ...sample, clusters: sample.probes } : sample,
  )
  const layouts = computeLayouts(samples)
  const sharedSeeds = findSharedSeeds(samples.map(({ seeds }) => seeds))
  const cells = leaves.map((leaf, id) => {
    const { seeds, stochastic } = leaf.sample
    return createSampleCell(leaf, layouts.get(samples[id]!)!, {
      id,
      isExact: leaf.kind === 'count' || (population === 'fixed' && !stochastic),
      seeds: seeds.length > 1 ? (sharedSeeds ?? seeds) : seeds,
    })
  })
  for (const [index, cell] of cells.entries()) {
    const { source } = samples[index]!
    if (source === undefined || cell.kind !== 'mean') continue
    cell.id = cells.findIndex((other, i) => samples[i]!.source === source && hasEqualValues(other, cell))
  }
  const buildNode = (node: Quantity): Expression =>
    'sample' in node
      ? cells.shift()!
      : { kind: node.kind, left: buildNode(node.left), right: buildNode(node.right) }
  return buildNode(quantity)
}

/** Two reads of one measurement can differ by float32 rounding, because they were in different batches. */
export const ROUNDING_TOLERANCE = 1e-3

const hasEqualValues = (first: SampleCell, second: SampleCell): boolean =>
  first.kind === second.kind &&
  first.group === second.group &&
  first.seeds.join() === second.seeds.join() &&
  first.values.every((value, i) => Math.abs(value - second.values[i]!) <= ROUNDING_TOLERANCE)

export const isCell = (expression: Expression): expression is SampleCell => 'rows' in expression

export const listCells = (expression: Expression): SampleCell[] =>
  isCell(expression) ? [expression] : [...listCells(expression.left), ...listCells(expression.right)]

export const listRatios = (expression: Expression): Operation[] =>
  isCell(expression)
    ? []
    : [
        ...(expression.kind === 'ratio' ? [expression] : []),
        ...listRatios(expression.left),
        ...listRatios(expression.right),
      ]

export const isCensus = (expression: Expression): boolean =>
  listCells(expression).every(({ isExact, errorTerms }) => isExact && errorTerms.length === 0)

/** Returns true if a cell pools several samples per probe, has dropped samples or has gold labels. */
export const hasScores = (expression: Expression): boolean =>
  listCells(expression).some(({ weighting }) => weighting)

export const isCount = (expression: Expression): boolean =>
  listCells(expression).every(({ kind }) => kind === 'count')

export const hasStatistic = (expression: Expression): boolean =>
  listCells(expression).some(({ kind, isExact }) => kind === 'statistic' && !isExact)

/** Returns true if `expression` is a linear combination of means and exact values. */
export const isLinear = (expression: Expression): boolean =>
  listRatios(expression).length === 0 && !hasStatistic(expression)

export const hasSeveralSeeds = (expression: Expression): boolean =>
  listCells(expression).some(({ seeds }) => seeds.length > 1)

/** The seeds of the cells that have several or, if none has, of all cells. */
export function listSeeds(expression: Expression): number[] {
  const minimumLength = hasSeveralSeeds(expression) ? 2 : 1
  const lists = listCells(expression).map(({ seeds }) => (seeds.length >= minimumLength ? seeds : []))
  return [...new Set(lists.flat())].sort((a, b) => a - b)
}

export const listGroups = (expression: Expression): ProbeGroup[] => [
  ...new Set(listCells(expression).map(({ group }) => group)),
]

export const listStrata = (expression: Expression): Stratum[] => [
  ...new Set(listGroups(expression).map(({ stratum }) => stratum)),
]

export const countProbes = (expression: Expression): number =>
  computeSum(listGroups(expression).map(({ probes }) => probes.length))

export const applyOperation = (kind: Operation['kind'], left: number, right: number): number =>
  kind === 'difference' ? left - right : left / right

export const evaluateExpression = (expression: Expression): number =>
  isCell(expression)
    ? expression.value
    : applyOperation(
        expression.kind,
        evaluateExpression(expression.left),
        evaluateExpression(expression.right),
      )

/** Returns the first-order Taylor expansion of `expression` at its estimate (the delta method). */
export function linearizeExpression(expression: Expression, weight = 1): Term[] {
  if (isCell(expression)) return [{ cell: expression, weight }]
  const { kind, left, right } = expression
  if (kind === 'difference')
    return mergeTerms([...linearizeExpression(left, weight), ...linearizeExpression(right, -weight)])
  const scale = weight / evaluateExpression(right)
  return mergeTerms([
    ...linearizeExpression(left, scale),
    ...linearizeExpression(right, -scale * evaluateExpression(expression)),
  ])
}

/** Sums the weights of each variable, so that equivalent expressions have the same terms. */
const mergeTerms = (terms: readonly Term[]): Term[] =>
  [...groupTerms(terms, ({ id }) => id).values()].map((sameVariableTerms) => ({
    cell: sameVariableTerms[0]!.cell,
    weight: computeSum(sameVariableTerms.map(({ weight }) => weight)),
  }))

/** The domain of the expression's value. */
export function getExpressionRange(expression: Expression): Interval {
  if (expression.kind === 'ratio') {
    const isNonNegative = [expression.left, expression.right].every(
      (node) => getExpressionRange(node)[0] >= 0,
    )
    return [isNonNegative ? 0 : -Infinity, Infinity]
  }
  if (listRatios(expression).length > 0) return [-Infinity, Infinity]
  const terms = linearizeExpression(expression).filter(({ weight }) => weight !== 0)
  const sumEnds = (side: number): number =>
    computeSum(terms.map(({ cell, weight }) => weight * cell.range[weight > 0 ? side : 1 - side]!))
  return [sumEnds(0), sumEnds(1)]
}

/**
 * Returns the linear contrast that tests whether the true value is `value`. For a ratio it is Fieller's left
 * − value × right, which remains valid far from the estimate, unlike the delta method.
 */
export function getContrastTerms(expression: Expression, value: number): Term[] {
  if (expression.kind !== 'ratio') return linearizeExpression(expression)
  const scale = 1 / evaluateExpression(expression.right)
  return mergeTerms([
    ...linearizeExpression(expression.left, scale),
    ...linearizeExpression(expression.right, -scale * value),
  ])
}

/** Restricts each cell that has `seed` to that seed. Any other cell becomes the fixed mean over its seeds. */
export function restrictToSeed(expression: Expression, seed: number): Expression {
  if (!isCell(expression))
    return {
      ...expression,
      left: restrictToSeed(expression.left, seed),
      right: restrictToSeed(expression.right, seed),
    }
  const row = expression.rows[expression.seeds.indexOf(seed)]
  if (row) return { ...expression, ...row, seeds: [seed], rows: [row] }
  return expression.seeds.length > 1 ? { ...expression, seeds: [] } : expression
}

/** Groups `terms` by a key of their cells. */
export const groupTerms = <Key>(
  terms: readonly Term[],
  getKey: (cell: SampleCell) => Key,
): Map<Key, Term[]> => Map.groupBy(terms, ({ cell }) => getKey(cell))

/** Returns the element-wise weighted sum of `getArray(cell)`. All terms must have the same probes or clusters. */
export function computeWeightedSum(
  terms: readonly Term[],
  getArray: (cell: SampleCell) => Float64Array,
): Float64Array {
  const total = new Float64Array(getArray(terms[0]!.cell).length)
  for (const { cell, weight } of terms) addScaled(total, getArray(cell), weight)
  return total
}
