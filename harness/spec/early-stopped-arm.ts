import { ClaimcheckError } from '../util/errors.ts'
import { formatValue } from '../util/format-number.ts'
import type { Arm } from './arm.ts'
import type { Criterion } from './criteria.ts'
import { listLeaves, type Measure } from './measure.ts'
import { getMeasuresToTest } from './validate-criterion.ts'

/** Returns `arm` at, for each seed, the first of its `checkpoints` where the measure's estimate is in `band`. */
export function createEarlyStoppedArm(
  band: Criterion,
  createMeasure: (arm: Arm) => Measure,
  arm: Arm,
  checkpoints: Arm[],
): Arm {
  if (typeof createMeasure !== 'function' || band?.test?.kind !== 'region' || band.pairs) {
    throw new ClaimcheckError(
      'INVALID_ARGUMENT',
      'until() expects a function from an arm to a measure as its first argument, and a band such as between(5, 10) as its second.',
    )
  }
  const [measure] = getMeasuresToTest([createMeasure(arm)], band) as [Measure]
  const description = `${measure.label} is ${band.describe((value) => formatValue(value, measure.unit))}`
  const probeSets = listLeaves(measure).map(({ probes }) => probes)
  return {
    ...arm,
    label: `${arm.name} once ${description}`,
    getVariants: () => checkpoints[0]!.getVariants(),
    stoppingRule: { checkpoints, createMeasure, region: band.test.region, description, probeSets },
  }
}
