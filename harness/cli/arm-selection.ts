import { type CellRequest, getRequestSeed } from '../schema/cell-request.ts'
import { getTemplateFields } from '../schema/definition-keys.ts'
import { countSteps } from '../schema/recipe.ts'
import { groupBy } from '../util/collections.ts'
import { ClaimcheckError, formatTruncatedList } from '../util/errors.ts'
import type { CollectedClaim } from '../vitest/collect-tests.ts'
import type { ArmFlags } from './arm-options.ts'

/** Either name may contain a slash, so identifiers are compared whole and never split. */
export const getArmId = ({ study, armName }: CellRequest): string => `${study}/${armName}`

/** Returns the step whose weights `request` measures, or undefined if claimcheck does not train its arm. */
export const getTrainingStep = ({ arm: { value: arm }, step }: CellRequest): number | undefined =>
  arm.kind === 'trained' ? (step ?? countSteps(arm.recipe, arm.rows.length)) : undefined

/** Throws the first validation error, because the claim or spec file that has it may define or use the arm. */
export function assertValidClaims(claims: readonly CollectedClaim[]): void {
  const invalid = claims.find(({ error }) => error !== undefined)
  if (invalid)
    throw new ClaimcheckError(
      invalid.errorCode as ClaimcheckError['code'],
      `"${invalid.name}": ${invalid.error}`,
    )
}

/** Returns the requests for the arm `armId` at one seed. They can differ in step, probes and reading. */
export function selectArmRequests(
  requests: readonly CellRequest[],
  armId: string,
  { seed, step }: ArmFlags,
): [CellRequest, ...CellRequest[]] {
  const armRequests = requests.filter((request) => getArmId(request) === armId)
  if (armRequests.length === 0) {
    const armIds = formatTruncatedList([...new Set(requests.map(getArmId))].sort(), 30)
    throw new ClaimcheckError(
      'UNKNOWN_ARM',
      `No claim uses an arm "${armId}". Pass STUDY/ARM as one of: ${armIds || '(the specs use no arm)'}.`,
    )
  }
  const seeds = [...new Set(armRequests.map(getRequestSeed))].filter((value) => value !== null)
  if (seeds.length === 0 && (seed ?? step) !== undefined) {
    throw new ClaimcheckError(
      'ARM_NOT_TRAINED',
      `--seed and --step do not apply to ${armId}, because claimcheck does not train it.`,
    )
  }
  const seedList = formatTruncatedList(seeds.map(String))
  if (seed === undefined && seeds.length > 1)
    throw new ClaimcheckError('MISSING_OPTION', `${armId} has the seeds ${seedList}. Select one with --seed.`)
  if (seed !== undefined && !seeds.includes(seed))
    throw new ClaimcheckError('INVALID_OPTION', `--seed ${seed} is not a seed of ${armId}: ${seedList}.`)

  const definitions = groupBy(
    armRequests.filter((request) => seed === undefined || getRequestSeed(request) === seed),
    ({ arm, model, template, backend }) =>
      JSON.stringify([arm.digest, model, getTemplateFields(template), backend]),
  )
  if (definitions.length > 1) {
    throw new ClaimcheckError(
      'AMBIGUOUS_ARM',
      `The specs define ${armId} in ${definitions.length} different ways. Give each definition its own study or arm name.`,
    )
  }
  const [selected] = definitions
  const lastStep = getTrainingStep({ ...selected![0], step: undefined })
  if (step !== undefined && step > lastStep!) {
    throw new ClaimcheckError(
      'CHECKPOINT_OUT_OF_RANGE',
      `${armId} has no checkpoint at --step ${step}. Pass a step from 1 to ${lastStep}.`,
    )
  }
  return selected!
}
