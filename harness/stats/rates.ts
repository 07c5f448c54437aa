import { ClaimcheckError } from '../util/errors.ts'
import { computeTangoMargins, computeWilsonMargins } from './methods/score.ts'
import type { SampleCell } from './model/cell-types.ts'
import { type Expression, isCell } from './model/expression.ts'
import { type ErrorMargins, addInQuadrature } from './model/spread.ts'
import { computeMean } from './math.ts'

export const isRate = (expression: Expression): expression is SampleCell =>
  expression.kind === 'mean' && expression.support === 'binary' && !expression.weighting

export const isPlainRate = (expression: Expression): expression is SampleCell =>
  isRate(expression) && expression.group.clusterCount === expression.group.probes.length

/**
 * Returns the score interval margins for an unclustered rate (Wilson), or for a paired (Tango) or independent
 * (Newcombe) difference of two.
 */
export function computeScoreMargins(
  expression: Expression,
  tailProbability: number,
): { name: string; margins: ErrorMargins } {
  const computeCellMargins = ({ value, values }: SampleCell): ErrorMargins =>
    computeWilsonMargins(value, values.length, tailProbability)
  if (isPlainRate(expression)) return { name: 'Wilson', margins: computeCellMargins(expression) }
  if (!isCell(expression) && expression.kind === 'difference') {
    const { left, right } = expression
    if (isPlainRate(left) && isPlainRate(right)) {
      const computeDiscordantRate = (a: SampleCell, b: SampleCell): number =>
        computeMean(a.values.map((value, i) => Math.max(0, value - b.values[i]!)))
      if (left.group === right.group)
        return {
          name: 'Tango',
          margins: computeTangoMargins(
            computeDiscordantRate(left, right),
            computeDiscordantRate(right, left),
            left.values.length,
            tailProbability,
          ),
        }
      const [lowerMargin, upperMargin] = computeCellMargins(right)
      if (left.group.stratum !== right.group.stratum)
        return {
          name: 'Newcombe',
          margins: addInQuadrature([computeCellMargins(left), [upperMargin, lowerMargin]]),
        }
    }
  }
  throw new ClaimcheckError(
    'INAPPLICABLE_INTERVAL_METHOD',
    'method "wilson" requires a rate, or a difference of two rates, on unclustered probes. Omit method to select one automatically.',
  )
}
