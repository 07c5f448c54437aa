import type { RunResult } from '../harness/schema/result.ts'
import { explainClaim } from './format-claim.ts'
import { getFailedClaims, formatLocation, type ClaimStatusKind, getClaimStatus } from './claim-status.ts'
import { formatCount, indentLines, joinNonEmpty, escapeForLog } from '../harness/util/text.ts'

export interface FailureReport {
  kind: ClaimStatusKind
  location: string
  text: string
}

/**
 * Returns a report for each failure. Claims with the same error, such as an unreachable back end, share one
 * report.
 */
export function createFailureReports(run: RunResult): FailureReport[] {
  const failures = getFailedClaims(run)
  const claims = failures.flatMap((claim): FailureReport[] => {
    const duplicates = claim.error ? failures.filter(({ error }) => error === claim.error) : [claim]
    if (duplicates[0] !== claim) return []
    const duplicateNote =
      duplicates.length > 1 &&
      `  The same error occurred in ${formatCount(duplicates.length - 1, 'other claim')}.`
    return [
      {
        kind: getClaimStatus(claim).kind,
        location: formatLocation(claim),
        text: joinNonEmpty([explainClaim(claim), duplicateNote], '\n'),
      },
    ]
  })
  const others = run.others
    .filter(({ passed }) => !passed)
    .map((other): FailureReport => {
      const text = escapeForLog(
        joinNonEmpty([`failed: ${other.name}`, other.error && indentLines(other.error)], '\n'),
      )
      return { kind: 'error', location: formatLocation(other), text }
    })
  return [...claims, ...others]
}
