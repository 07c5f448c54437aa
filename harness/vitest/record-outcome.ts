import type { RunnerTestCase } from 'vitest'
import type { ErrorCode } from '../util/error-codes.ts'
import { explainClaim } from '../../reporters/format-claim.ts'
import type { ClaimResult } from '../schema/result.ts'
import { getRunContext } from './rpc-client.ts'
import type { Verdict } from '../stats/types.ts'
import { getErrorCode, ClaimcheckError, getErrorMessage } from '../util/errors.ts'
import type { ClaimOutcome } from '../evaluation/evaluate-claim.ts'
import type { CallSite } from './call-site.ts'
import type { CollectedClaim } from './collect-tests.ts'

declare module 'vitest' {
  interface TaskMeta {
    /** Set in the planning pass. */
    claimcheckPlan?: Omit<CollectedClaim, 'name'>
    /** Set on every claim, and on a test that uses `toHold`. */
    claimcheck?: ClaimResult[]
    /** The fallback location. vitest has one only if the spec file is in the stack that declared the test. */
    claimcheckCaller?: CallSite
    /** The number of the test's claims that have no verdict yet. */
    claimcheckPendingCount?: number
  }
}

const attemptByTask = new WeakMap<object, string>()

const createErrorOutcome = (error: unknown): ClaimOutcome => ({
  verdict: 'error',
  error: getErrorMessage(error),
  errorCode: getErrorCode(error),
  counterexamples: [],
  samples: [],
  warnings: [],
  cells: [],
})

/** Evaluates a claim and stores its result in `task.meta` for the reporters. Throws if the verdict is `error`. */
export async function recordOutcome(
  task: Readonly<RunnerTestCase>,
  expected: Verdict,
  evaluate: () => Promise<ClaimOutcome>,
): Promise<{ passed: boolean; message: string }> {
  task.meta.claimcheckPendingCount = (task.meta.claimcheckPendingCount ?? 0) + 1
  const outcome = await evaluate().catch(createErrorOutcome)
  task.meta.claimcheckPendingCount--
  const passed = outcome.verdict === expected
  const result: ClaimResult = {
    name: task.name,
    suite: [],
    file: task.file.name,
    ...outcome,
    expected,
    passed,
  }
  // A retry or a repeat discards the results of the previous attempt.
  const attempt = `${task.result?.retryCount} ${task.result?.repeatCount}`
  task.meta.claimcheck = [
    ...(attemptByTask.get(task) === attempt ? (task.meta.claimcheck ?? []) : []),
    result,
  ]
  attemptByTask.set(task, attempt)
  if (outcome.verdict === 'error') throw new ClaimcheckError(outcome.errorCode as ErrorCode, outcome.error!)

  const message = explainClaim(result)
  if (getRunContext().showsFigures) {
    const { formatClaimCaption, renderClaimFigure } = await import('../../reporters/claim-figure.ts')
    await task.context.annotate(formatClaimCaption(result), {
      body: Buffer.from(renderClaimFigure(result)),
      contentType: 'image/svg+xml',
    })
  }
  return { passed, message }
}
