import { EXIT_CODES } from '../schema/outcome.ts'
import type { Reporter } from '../schema/reporter.ts'
import { getErrorCode, getErrorMessage } from '../util/errors.ts'
import { ReporterList } from '../vitest/reporter-list.ts'
import { createRunFailure, createRunResult } from '../vitest/run-result.ts'
import type { FinishedRun } from '../vitest/session.ts'
import { createFileReporters, createGitHubReporter } from './file-reporters.ts'
import type { ReportFlags } from './options.ts'

export type RunOutput = Pick<FinishedRun, 'result' | 'cells'>

const quoteForShell = (argument: string): string =>
  /^[\w./:=,@-]+$/.test(argument) ? argument : `'${argument.replaceAll("'", String.raw`'\''`)}'`

const removeUrlCredentials = (argument: string): string => argument.replace(/\/\/[^/]*@/, '//')

/** Returns the command line of this process, as reports show it. */
const formatCommandLine = (): string =>
  ['claimcheck', ...process.argv.slice(2).map(removeUrlCredentials).map(quoteForShell)].join(' ')

/**
 * Calls `executeRun`, reports its result and sets the exit code. A run that throws is also reported. Without
 * `terminal`, standard output is left to the caller.
 */
export async function reportRun(
  { terminal, flags }: { terminal?: Reporter; flags: ReportFlags },
  executeRun: (reporters: ReporterList, command: string) => Promise<RunOutput>,
): Promise<RunOutput> {
  const log = terminal ? console.log : console.error
  const reporters = new ReporterList(
    [...(terminal ? [terminal] : []), ...createFileReporters(flags, log), createGitHubReporter(log)],
    { needsDetails: [flags.html, flags.json, flags.csv, flags.jsonl].some((path) => path !== undefined) },
  )
  const command = formatCommandLine()
  const { result: runResult, cells } = await executeRun(reporters, command).catch((error: unknown) => {
    const others = [createRunFailure(getErrorCode(error), getErrorMessage(error))]
    const startedAt = new Date(performance.timeOrigin)
    return { result: createRunResult({ claims: [], others, skipped: 0 }, command, startedAt), cells: [] }
  })
  const result = await reporters.emitFinish({ ...runResult, seconds: performance.now() / 1000 }, cells)
  process.exitCode = EXIT_CODES[result.outcome]
  return { result, cells }
}
