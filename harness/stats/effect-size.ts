import { computeSum } from '../util/collections.ts'
import {
  listCells,
  computeWeightedSum,
  type Expression,
  hasScores,
  isCell,
  isLinear,
  groupTerms,
  linearizeExpression,
  evaluateExpression,
} from './model/expression.ts'
import { computeRoundingTolerance } from './model/spread.ts'
import { computeMoments } from './math.ts'
import { isRate } from './rates.ts'
import type { Estimate } from './types.ts'

/**
 * Returns Cohen's h for two rates, dz for paired means or d for independent means. Several seeds are averaged
 * first.
 */
export function computeEffectSize(expression: Expression): Estimate['effect'] {
  const cells = listCells(expression)
  if (isCell(expression) || !isLinear(expression) || cells.some(({ kind }) => kind !== 'mean'))
    return undefined
  if (hasScores(expression)) return undefined
  const { left, right } = expression
  const applyArcsineTransform = (rate: number): number => 2 * Math.asin(Math.sqrt(rate))
  if (isRate(left) && isRate(right))
    return { name: 'h', value: applyArcsineTransform(left.value) - applyArcsineTransform(right.value) }
  const groupMoments = [...groupTerms(linearizeExpression(expression), ({ group }) => group).values()].map(
    (terms) => computeMoments(computeWeightedSum(terms, (cell) => cell.values)),
  )
  const probeCount = computeSum(groupMoments.map(({ count }) => count))
  const pooledSd = Math.sqrt(
    computeSum(groupMoments.map(({ count, second }) => count * second)) / (probeCount - groupMoments.length),
  )
  const magnitude = computeSum(cells.map(({ value }) => Math.abs(value)))
  if (groupMoments.length > 2 || !(pooledSd > computeRoundingTolerance(magnitude, probeCount)))
    return undefined
  return { name: groupMoments.length === 1 ? 'dz' : 'd', value: evaluateExpression(expression) / pooledSd }
}
