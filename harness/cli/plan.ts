import { Command } from 'commander'
import type { PlannedJob } from '../executor/plan-jobs.ts'
import type { CellRequest } from '../schema/cell-request.ts'
import { EXIT_CODES } from '../schema/outcome.ts'
import { computeSum } from '../util/collections.ts'
import { ClaimcheckError, getErrorCode, getErrorMessage } from '../util/errors.ts'
import { formatCount, toSingleLine } from '../util/text.ts'
import type { CollectedClaim } from '../vitest/collect-tests.ts'
import { addSelectionOptions, createFilterArgument, createSelection, type SelectionFlags } from './options.ts'

/** The output of `plan --json`. */
interface Plan {
  claims: number
  jobs: PlannedJob[]
  /** An upper bound on the tokens in the jobs that are not cached. */
  tokens: number
  cannotHold: { name: string; why: string }[]
  /** The claims that fail validation, and the spec files that fail to load. */
  mistakes: { name: string; why: string; errorCode: CollectedClaim['errorCode'] }[]
  /** The names of hand-written tests, whose jobs are not in `jobs`. */
  notCounted: string[]
}

const JOB_SIZE_UNITS = { generate: 'replies', train: 'steps', score: 'probes' }

export const createPlanCommand = (): Command =>
  addSelectionOptions(new Command('plan'))
    .description(
      'list the jobs of a run, and the claims that are invalid or cannot hold, without running any job',
    )
    .addArgument(createFilterArgument())
    .option('--json', 'print the plan as JSON')
    .action(async (filters: string[], flags: SelectionFlags & { json?: boolean }) => {
      const plan = await buildPlan(filters, flags)
      console.log(flags.json ? JSON.stringify(plan) : formatPlan(plan))
      process.exitCode = EXIT_CODES[plan.mistakes.length > 0 ? 'error' : 'passed']
    })

async function buildPlan(filters: string[], flags: SelectionFlags): Promise<Plan> {
  const { TerminalReporter } = await import('../../reporters/terminal.ts')
  const { planJobs } = await import('../executor/plan-jobs.ts')
  const { ReporterList } = await import('../vitest/reporter-list.ts')
  const { runWithVitest } = await import('../vitest/run-with-vitest.ts')
  const host = {
    command: 'claimcheck plan',
    reporters: new ReporterList([new TerminalReporter(process.stdout)]),
  }
  return runWithVitest(createSelection(filters, flags), host, async ({ session, selectFiles }) => {
    const files = await selectFiles()
    const executor = session.createExecutor(files)
    const { claims, testNames } = await session.collectTests(files)
    if (claims.length + testNames.length === 0)
      throw new ClaimcheckError('NO_CLAIMS', 'The selected spec files declare no claim.')
    const failures: Plan['mistakes'] = []
    const requests: CellRequest[] = []
    for (const { name, cells, error, errorCode } of claims) {
      if (error !== undefined) {
        failures.push({ name, why: error, errorCode })
        continue
      }
      try {
        await executor.validateRequests(cells)
        requests.push(...cells)
      } catch (cause) {
        failures.push({ name, why: getErrorMessage(cause), errorCode: getErrorCode(cause) })
      }
    }
    const jobs = await planJobs(executor, requests)
    return {
      claims: claims.length,
      jobs,
      tokens: computeSum(jobs.map(({ tokens }) => tokens)),
      cannotHold: claims.flatMap(({ name, underpowered }) =>
        underpowered ? { name, why: underpowered } : [],
      ),
      mistakes: failures,
      notCounted: testNames,
    }
  })
}

const formatTokenBound = (count: number): string => `up to ${count.toLocaleString('en')} tokens`

function formatPlan({ claims, jobs, tokens, cannotHold, mistakes: failures, notCounted }: Plan): string {
  const subjectWidth = Math.max(0, ...jobs.map(({ subject }) => subject.length))
  const formatJob = (job: PlannedJob): string =>
    `${job.kind.padEnd(9)}${job.subject.padEnd(subjectWidth)}  ` +
    `${job.size} ${JOB_SIZE_UNITS[job.kind]}`.padEnd(13) +
    (job.state === 'new' ? formatTokenBound(job.tokens) : job.state)
  const newJobCount = jobs.filter(({ state }) => state === 'new').length
  const totals =
    `${formatCount(claims, 'claim')}; ${newJobCount} of ${formatCount(jobs.length, 'job')} left to run` +
    (newJobCount > 0 ? `, ${formatTokenBound(tokens)}` : '') +
    (notCounted.length > 0 ? `; ${formatCount(notCounted.length, 'hand-written test')} may add jobs` : '')
  return [
    ...jobs.map(formatJob),
    '',
    ...cannotHold.map(({ name, why }) => `cannot hold: "${name}": ${why}`),
    ...failures.map(({ name, why }) => `error: "${name}": ${why}`),
    ...notCounted.map((name) => `not counted: "${name}"`),
    totals,
  ]
    .map(toSingleLine)
    .join('\n')
}
