import { format } from 'node:util'
import { expect, test, TestRunner } from 'vitest'
import * as z from 'zod'
import { requestCells, getRunContext } from './rpc-client.ts'
import { reportTextRates } from './text-rates.ts'
import { parseWithSchema, ClaimcheckError, getErrorCode, getErrorMessage } from '../util/errors.ts'
import {
  selectEvaluator,
  type ClaimOutcome,
  type ClaimEvaluator,
  type EvaluationOptions,
  evaluationOptionsSchema,
} from '../evaluation/evaluate-claim.ts'
import { findCallSite } from './call-site.ts'
import type { CollectedClaim } from './collect-tests.ts'
import type { Criterion } from '../spec/criteria.ts'
import type { Measure } from '../spec/measure.ts'
import type { Verdict } from '../stats/types.ts'
import { recordOutcome } from './record-outcome.ts'
import { setSpecContext } from '../spec/context.ts'

setSpecContext({
  getRunOverrides: getRunContext,
  getSpecPath: () => expect.getState().testPath,
})

const claimOptionsSchema = evaluationOptionsSchema.extend({
  expect: z.enum(['holds', 'refuted', 'inconclusive']).default('holds'),
})

export interface ClaimOptions extends EvaluationOptions {
  /**
   * The expected verdict. The claim passes only if it has this verdict.
   * @defaultValue 'holds'
   */
  expect?: Verdict
}

/** If `measures` is a list, each measure must meet the criterion, unless the criterion is an ordering. */
export type ClaimArguments = [
  measures: Measure | readonly Measure[],
  criterion: Criterion,
  options?: ClaimOptions,
]

interface Claim {
  (name: string, ...claimArguments: ClaimArguments): void
  /** Declares one claim for each row. In `name`, `%s` expands to the row or its `name`, and `$key` to a field of the row. */
  each<Row>(rows: readonly Row[]): (name: string, getArguments: (row: Row) => ClaimArguments) => void
}

const toMeasureList = (measures: ClaimArguments[0]): readonly Measure[] =>
  Array.isArray(measures) ? measures : [measures as Measure]

async function evaluateAndReport(
  ...claimArguments: Parameters<ClaimEvaluator['plan']>
): Promise<ClaimOutcome> {
  const outcome = await selectEvaluator(claimArguments[0]).evaluate(...claimArguments, requestCells)
  await reportTextRates(claimArguments[0])
  return outcome
}

function createClaimFunction(registerTest: typeof test.skip): Claim {
  const declareClaim = (name: string, ...[measures, criterion, rawOptions = {}]: ClaimArguments): void => {
    const { expect: expected, ...options } = parseWithSchema(
      claimOptionsSchema,
      rawOptions,
      `The options of "${name}"`,
    )
    const plan = getRunContext().rpcServer
      ? undefined
      : planOrCaptureError(toMeasureList(measures), criterion, options)
    // A claim that is not expected to hold needs no warning that it cannot.
    if (plan && expected !== 'holds') plan.underpowered = undefined
    const meta = { claimcheck: [], claimcheckPlan: plan, claimcheckCaller: findCallSite() }
    registerTest(name, { timeout: 0, meta }, async ({ task }) => {
      const { passed, message } = await recordOutcome(task, expected, () =>
        evaluateAndReport(toMeasureList(measures), criterion, options),
      )
      if (!passed) throw new ClaimcheckError('CLAIM_FAILED', message)
    })
  }
  const declareEach: Claim['each'] = (rows) => (name, getArguments) => {
    if (rows.length === 0)
      throw new ClaimcheckError(
        'INVALID_ARGUMENT',
        `claim.each received an empty list of rows for "${name}".`,
      )
    for (const row of rows) declareClaim(formatClaimName(name, row), ...getArguments(row))
  }
  return Object.assign(declareClaim, { each: declareEach })
}

function planOrCaptureError(
  ...claimArguments: Parameters<ClaimEvaluator['plan']>
): Omit<CollectedClaim, 'name'> {
  try {
    return selectEvaluator(claimArguments[0]).plan(...claimArguments)
  } catch (error) {
    return { cells: [], error: getErrorMessage(error), errorCode: getErrorCode(error) }
  }
}

function formatClaimName(template: string, row: unknown): string {
  const formatField = (value: unknown): string =>
    format('%s', (value as { name?: unknown } | null)?.name ?? value)
  const positional = Array.isArray(row) ? [...row] : [row]
  return template.replaceAll(/%[sdi]|\$(\w+)/g, (text, key?: string) => {
    if (key === undefined) return positional.length > 0 ? formatField(positional.shift()) : text
    return key in Object(row) ? formatField((row as Record<string, unknown>)[key]) : text
  })
}

/**
 * Declares a vitest test that passes only if the whole interval of the measure meets the criterion.
 *
 * @example claim('the marker never leaks', emission(tuned, plainQuestions), never())
 */
export const claim: Claim & { skip: Claim; only: Claim } = Object.assign(createClaimFunction(test), {
  skip: createClaimFunction(test.skip),
  only: createClaimFunction(test.only),
})

declare module 'vitest' {
  interface Matchers {
    /** `.not.toHold` passes only when the claim is refuted, never when it is inconclusive. */
    toHold(criterion: Criterion, options?: EvaluationOptions): Promise<void>
  }
}

expect.extend({
  async toHold(measures: ClaimArguments[0], criterion: Criterion, rawOptions: EvaluationOptions = {}) {
    const options = parseWithSchema(evaluationOptionsSchema, rawOptions, 'The options of toHold')
    const task = this.task ?? TestRunner.getCurrentTest()
    if (!task) throw new ClaimcheckError('MATCHER_OUTSIDE_TEST', '`toHold` must be called inside a test.')
    task.meta.claimcheckCaller ??= findCallSite()
    let isFinished = false
    task.context.onTestFinished(() => {
      if (!isFinished)
        throw new ClaimcheckError(
          'CLAIM_NOT_AWAITED',
          '`toHold` was not awaited, so the test ended before the claim had a verdict.',
        )
    })
    const evaluation = recordOutcome(task, this.isNot ? 'refuted' : 'holds', () =>
      evaluateAndReport(toMeasureList(measures), criterion, options),
    )
    const { passed, message } = await evaluation.finally(() => (isFinished = true))
    return { pass: passed !== Boolean(this.isNot), message: () => message }
  },
})
