import type { SourceLocation, RunResult } from '../harness/schema/result.ts'
import { explainClaim } from './format-claim.ts'
import {
  describeBaselineCells,
  describeChange,
  getFailedClaims,
  getSourceFile,
  getClaimStatus,
  formatClaimTitle,
} from './claim-status.ts'
import { escapeForLog } from '../harness/util/text.ts'

// The Actions runner decodes only % and line breaks in a message, and also : and , in a property.
const escapeMessage = (text: string): string => escapeForLog(text).replace(/[%\n]/g, encodeURIComponent)
const escapeProperty = (text: string): string => escapeMessage(text).replace(/[:,]/g, encodeURIComponent)

function formatCommand(
  level: 'error' | 'warning',
  location: SourceLocation | undefined,
  title: string,
  message: string,
): string {
  const properties = Object.entries({
    file: location && getSourceFile(location),
    line: location?.line,
    title,
  }).flatMap(([key, value]) => (value === undefined ? [] : [`${key}=${escapeProperty(String(value))}`]))
  return `::${level} ${properties.join(',')}::${escapeMessage(message)}\n`
}

/** Returns GitHub Actions workflow commands that annotate each failure and warning at its claim's source line. */
export function renderGitHubAnnotations(run: RunResult): string {
  const movedChanges = run.baseline?.movements.filter(({ status }) => status === 'moved') ?? []
  return [
    ...getFailedClaims(run).map((claim) =>
      formatCommand(
        'error',
        claim,
        `${getClaimStatus(claim).label}: ${formatClaimTitle(claim)}`,
        explainClaim(claim),
      ),
    ),
    ...run.others
      .filter(({ passed }) => !passed)
      .map((other) => formatCommand('error', other, other.name, other.error ?? 'failed')),
    ...movedChanges.map((change) =>
      formatCommand('warning', undefined, 'Moved from the baseline', describeChange(change)),
    ),
    ...(run.baseline ? describeBaselineCells(run.baseline) : []).map((line) =>
      formatCommand('warning', undefined, 'Baseline', line),
    ),
    ...run.warnings.map(({ kind, message }) => formatCommand('warning', undefined, kind, message)),
    ...run.claims
      .filter(({ passed, warnings }) => passed && warnings.length > 0)
      .map((claim) =>
        formatCommand(
          'warning',
          claim,
          formatClaimTitle(claim),
          claim.warnings.map(({ message }) => message).join('\n'),
        ),
      ),
  ].join('')
}
