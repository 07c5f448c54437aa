import type { ModelCard } from '../../reporters/model-card.ts'
import type { CellExecutor } from '../executor/cell-executor.ts'
import type { AdapterRef } from '../schema/backend.ts'
import type { CellRequest, ResolvedCell } from '../schema/cell-request.ts'
import type { Reporter } from '../schema/reporter.ts'
import type { ClaimResult } from '../schema/result.ts'
import { ClaimcheckError, formatTruncatedList } from '../util/errors.ts'
import type { CollectedTests } from '../vitest/collect-tests.ts'
import { ReporterList } from '../vitest/reporter-list.ts'
import { runWithVitest } from '../vitest/run-with-vitest.ts'
import type { FinishedRun } from '../vitest/session.ts'
import type { ArmFlags } from './arm-options.ts'
import { assertValidClaims, getArmId, getTrainingStep, selectArmRequests } from './arm-selection.ts'
import { createSelection, type SelectionFlags } from './options.ts'

type ArmEvaluation = Omit<ModelCard, 'base'> & { adapter: AdapterRef }

/** Evaluates every claim that can involve the arm, so that no verdict comes from an earlier run or other weights. */
export async function evaluateArm(
  armId: string,
  flags: ArmFlags & SelectionFlags,
  reporter: Reporter,
): Promise<ArmEvaluation> {
  const selection = createSelection([], flags)
  const reporters = new ReporterList([reporter])
  let finishedRun: FinishedRun | undefined
  return runWithVitest(
    { ...selection, overrides: { ...selection.overrides, baseline: null } },
    { command: 'claimcheck export', reporters, onRunEnd: (run) => void (finishedRun = run) },
    async ({ vitest, session, selectFiles }) => {
      const files = await selectFiles()
      vitest.setGlobalTestNamePattern(createNamePattern(await session.collectTests(files), armId, flags))
      await vitest.standalone()
      await vitest.runTestSpecifications(files, true)
      const { result, cells } = finishedRun!
      // `skipped` counts the claims about other arms.
      await reporters.emitFinish({ ...result, skipped: 0 }, cells)
      if (result.outcome === 'error') {
        throw new ClaimcheckError(
          'EXPORT_NOT_WRITTEN',
          `The run had errors, so the model card could lack a verdict. ${armId} was not exported.`,
        )
      }
      const { request, cell } = selectCell(cells, armId, flags)
      const listClaims = (isMatch: (candidate: ResolvedCell) => boolean): ClaimResult[] => {
        const cellIds = new Set(cells.filter(isMatch).map((candidate) => candidate.cell.id))
        return result.claims.filter((claim) => claim.cells.some((id) => cellIds.has(id)))
      }
      const claims = listClaims(
        (other) => other.cell.provenance.adapterDigest === cell.provenance.adapterDigest,
      )
      const armClaims = listClaims((other) => getArmId(other.request) === armId)
      return {
        adapter: await resolveAdapter(session.createExecutor([]), { request, cell }),
        cell,
        step: getTrainingStep(request)!,
        result,
        claims,
        otherClaims: armClaims.filter((claim) => !claims.includes(claim)),
      }
    },
  )
}

function selectTrainedArm(requests: readonly CellRequest[], armId: string, flags: ArmFlags): CellRequest[] {
  const selected = selectArmRequests(requests, armId, flags)
  if (selected[0].arm.value.kind === 'trained') return selected
  throw new ClaimcheckError(
    'ARM_NOT_TRAINED',
    `${armId} cannot be exported, because claimcheck does not train it.`,
  )
}

/**
 * Returns a pattern that selects the claims on the arm's definition under any name, and every hand-written test,
 * whose arms are unknown until it runs.
 */
function createNamePattern({ claims, testNames }: CollectedTests, armId: string, flags: ArmFlags): RegExp {
  assertValidClaims(claims)
  const requests = claims.flatMap(({ cells }) => cells)
  if (testNames.length === 0) selectTrainedArm(requests, armId, flags)
  const digests = new Set(
    requests.filter((request) => getArmId(request) === armId).map(({ arm }) => arm.digest),
  )
  const names = [
    ...claims.filter(({ cells }) => cells.some(({ arm }) => digests.has(arm.digest))).map(({ name }) => name),
    ...testNames.map((fullName) => fullName.split(' > ').at(-1)!),
  ]
  return new RegExp(`(${names.map((name) => RegExp.escape(name.trim())).join('|')})\\s*$`)
}

/** Returns a cell that was measured on the requested weights. */
function selectCell(cells: readonly ResolvedCell[], armId: string, flags: ArmFlags): ResolvedCell {
  const requests = selectTrainedArm(
    cells.map(({ request }) => request),
    armId,
    flags,
  )
  const step = getTrainingStep({ ...requests[0]!, step: flags.step })
  const matches = cells.filter(
    ({ request }) => requests.includes(request) && getTrainingStep(request) === step,
  )
  // A claim can read a cached cell before another claim retrains the pruned adapter.
  if (new Set(matches.map(({ cell }) => cell.provenance.adapterDigest)).size > 1)
    throw createRetrainedError(armId)
  if (matches[0]) return matches[0]
  const steps = [...new Set(requests.map(getTrainingStep))].map(String)
  throw new ClaimcheckError(
    'UNMEASURED_CHECKPOINT',
    `No claim measures ${armId} at step ${step}. Pass --step as one of: ${formatTruncatedList(steps)}.`,
  )
}

/** Returns the adapter that `cell` was measured on. Pruning can remove an adapter and keep its cells. */
async function resolveAdapter(executor: CellExecutor, { request, cell }: ResolvedCell): Promise<AdapterRef> {
  const { adapterDigest } = cell.provenance
  const stored = adapterDigest && (await executor.backendPool.cache.store.findAdapter(adapterDigest))
  if (stored) return stored
  if (cell.source === 'replayed') {
    throw new ClaimcheckError(
      'ARM_IS_REPLAYED',
      `${getArmId(request)} is replayed from a recording, and its adapter is not in the store. Add --live to train it.`,
    )
  }
  const retrained = await executor.trainArm(request)
  if (retrained.digest === adapterDigest) return retrained
  throw createRetrainedError(getArmId(request))
}

const createRetrainedError = (armId: string): ClaimcheckError =>
  new ClaimcheckError(
    'EXPORT_NOT_WRITTEN',
    `The adapter of ${armId} was no longer in the store, and retraining gave different weights. ` +
      'Run the command again to evaluate the claims on them.',
  )
