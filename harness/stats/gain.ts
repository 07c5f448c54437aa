import { ROUNDING_TOLERANCE } from './model/expression.ts'
import type { Quantity, Sample } from './types.ts'

/**
 * Returns `logProbs` minus the base model's log-probabilities, which `baseRows` gives once for each seed. Keeping
 * the two terms apart lets the interval account for saturation in either, and lets a shared base cancel.
 */
export function createGainQuantity(
  logProbs: Sample,
  baseRows: readonly ArrayLike<number>[],
  baseSource?: string,
): Quantity {
  const firstRow = Float64Array.from(baseRows[0]!)
  const isSameAtEachSeed = baseRows.every((row) =>
    firstRow.every((value, i) => Math.abs(value - row[i]!) <= ROUNDING_TOLERANCE),
  )
  const base: Sample = {
    ...logProbs,
    source: baseSource,
    ...(isSameAtEachSeed ? { seeds: [], values: [firstRow], arm: undefined } : { values: baseRows }),
  }
  return {
    kind: 'difference',
    left: { kind: 'mean', sample: logProbs },
    right: { kind: 'mean', sample: base },
  }
}
