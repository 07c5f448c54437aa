import type { RunStatus } from './activity.ts'
import type { ClaimResult, RunResult } from './result.ts'

/**
 * Receives the events of a run. Every method is optional. A module that is listed in the config's `reporters`
 * exports one as its default. A method that throws or rejects makes the run an error.
 *
 * @example export default { onFinish: (result) => console.log(result.outcome) } satisfies Reporter
 */
export interface Reporter {
  /** Called when a back-end job starts, makes progress or finishes. */
  onStatus?(status: RunStatus): void
  /** Called with an informational message, such as a warning that a claim has too few probes to hold. */
  onNotice?(message: string): void
  /** Called with each claim's result when its test finishes. */
  onClaim?(claim: ClaimResult): void
  /** Called once at the end of a run. The run waits for a returned promise. */
  onFinish?(result: RunResult): void | Promise<void>
}
