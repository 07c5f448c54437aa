import type { StoppingRule, Variant } from '../spec/arm.ts'
import type { Measure } from '../spec/measure.ts'
import { isInRegion } from '../stats/region.ts'
import { ClaimcheckError, formatTruncatedList } from '../util/errors.ts'
import { formatValue } from '../util/format-number.ts'
import { evaluateMeasure } from './evaluate-measure.ts'
import type { Evidence } from './evidence.ts'

/** Returns, for each seed, the first checkpoint whose estimate is in the rule's region. */
export function selectCheckpoints(
  { checkpoints, createMeasure, region, description }: StoppingRule,
  fetchEvidence: (measure: Measure) => Promise<Evidence>,
): Promise<Variant[]> {
  async function selectCheckpoint({ definition: { value } }: Variant, seedIndex: number): Promise<Variant> {
    const history: string[] = []
    let wasLow: boolean | undefined
    const createError = (cause: string, advice: string): ClaimcheckError =>
      new ClaimcheckError(
        'NO_CHECKPOINT_IN_BAND',
        `Arm "${checkpoints[0]!.name}"${'seed' in value ? ` at seed ${value.seed}` : ''} ${cause} where ${description}: ` +
          `${formatTruncatedList(history.toReversed(), 5, '; ')}. ${advice}`,
      )
    for (const checkpoint of checkpoints) {
      const variant = checkpoint.getVariants()[seedIndex]!
      const measure = createMeasure({ ...checkpoint, getVariants: () => [variant] })
      const { estimate } = evaluateMeasure(
        measure,
        { kind: 'region', region },
        await fetchEvidence(measure),
        {},
      ).result
      if (estimate === null)
        throw new ClaimcheckError(
          'NO_CHECKPOINT_IN_BAND',
          `${measure.label} has no estimate, so until() cannot select a checkpoint.`,
        )
      if (isInRegion(region, estimate)) return variant
      history.push(`${formatValue(estimate, measure.unit)} at step ${variant.step}`)
      const isLow = estimate <= region.low
      if (wasLow === !isLow)
        throw createError('skips the band', 'Decrease `every`, widen the band or lower the learning rate.')
      wasLow = isLow
    }
    throw createError(
      'has no checkpoint',
      'Train for more steps or, if the first checkpoint is already past the band, decrease `every`.',
    )
  }
  return Promise.all(checkpoints[0]!.getVariants().map(selectCheckpoint))
}
