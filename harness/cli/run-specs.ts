import { TerminalReporter } from '../../reporters/terminal.ts'
import { runWithVitest, type SpecSelection } from '../vitest/run-with-vitest.ts'
import type { FinishedRun } from '../vitest/session.ts'
import type { ReportFlags } from './options.ts'
import { reportRun, type RunOutput } from './report-run.ts'

/** Runs the selected specs, reports the result and sets the exit code. */
export function runSpecs(selection: SpecSelection, flags: ReportFlags): Promise<RunOutput> {
  const terminal = new TerminalReporter(process.stdout, {
    showAnswers: selection.options.underTest !== undefined,
  })
  return reportRun({ terminal, flags }, async (reporters, command) => {
    let finishedRun: FinishedRun | undefined
    await runWithVitest(
      selection,
      { command, reporters, onRunEnd: (run) => void (finishedRun = run) },
      async ({ vitest, session, selectFiles }) => {
        await reporters.loadConfigReporters(session.config)
        const files = await selectFiles()
        await vitest.standalone()
        await vitest.runTestSpecifications(files, true)
      },
    )
    return finishedRun!
  })
}
