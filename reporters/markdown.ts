import type { ClaimResult, RunResult } from '../harness/schema/result.ts'
import { createFailureReports } from './failures.ts'
import { formatDuration } from './format-numbers.ts'
import {
  describeBaselineChanges,
  describeClaimSeeds,
  describeSources,
  formatBaselineTotals,
  formatClaimTitle,
  formatHeadline,
  formatRunTotals,
  getClaimStatus,
  getRunWarnings,
  getWarningKinds,
  OUTCOME_LABELS,
  sortFailuresFirst,
} from './claim-status.ts'
import { describeQualifiers } from './format-qualifiers.ts'
import { joinNonEmpty, toSingleLine, escapeForLog } from '../harness/util/text.ts'

// Patterns that Markdown interprets. Plain brackets are not escaped, so an interval is readable in the source
// text.
const MARKUP_PATTERNS = [
  /[\\`*<>|~&$#]/, // anywhere
  /(?<![\p{L}\p{N}])_|_(?![\p{L}\p{N}])/u, // emphasis
  /(?<=\])[(:]|\[(?=[\^!])|(?<=www)\.|:(?=\/\/)/, // links
  /^[-+[]|(?<=^\d+)[.)](?= |$)/, // lists
]
const MARKUP = new RegExp(MARKUP_PATTERNS.map(({ source }) => source).join('|'), 'giu')

/** Escapes `text` for inline use. A zero-width space after @ prevents GitHub from notifying a mentioned user. */
export const escapeInline = (text: string): string =>
  toSingleLine(text)
    .trim()
    .replace(MARKUP, '\\$&')
    .replace(/(?<!\w)@(?=\w)/g, '@&#8203;')

/** Returns a code block whose fence is longer than any sequence of backticks in `text`. */
export function renderCodeBlock(text: string, language = 'text'): string {
  const maxBacktickCount = (text.match(/`+/g) ?? []).reduce(
    (max, backticks) => Math.max(max, backticks.length),
    2,
  )
  const fence = '`'.repeat(maxBacktickCount + 1)
  return `${fence}${language}\n${escapeForLog(text)}\n${fence}`
}

export const renderList = (items: string[]): string =>
  items.map((item) => `- ${escapeInline(item)}`).join('\n')

const renderSection = (heading: string, ...blocks: string[]): string =>
  blocks.some(Boolean) ? joinNonEmpty([`### ${heading}`, ...blocks], '\n\n') : ''

function renderClaimRow(claim: ClaimResult): string {
  const { mark, label } = getClaimStatus(claim)
  const cells = [
    claim.passed ? `${mark} ${label}` : `**${mark} ${label}**`,
    escapeInline(formatClaimTitle(claim)),
    joinNonEmpty([escapeInline(formatHeadline(claim)), escapeInline(describeClaimSeeds(claim))], '<br>'),
    escapeInline(claim.criterion ?? ''),
    escapeInline(
      joinNonEmpty([
        describeQualifiers(claim),
        claim.source,
        ...getWarningKinds(claim).map((kind) => `△ ${kind}`),
      ]),
    ),
  ]
  return `| ${cells.join(' | ')} |`
}

export function renderClaimsTable(run: RunResult): string {
  if (run.claims.length === 0) return ''
  const header = ['| Verdict | Claim | Estimate [interval] | Criterion | Scope |', `${'| --- '.repeat(5)}|`]
  return [...header, ...sortFailuresFirst(run).map(renderClaimRow)].join('\n')
}

const renderFailures = (run: RunResult): string[] =>
  createFailureReports(run).flatMap(({ location, text }) => [
    `At ${escapeInline(location)}:`,
    renderCodeBlock(text),
  ])

function renderBaselineBlocks({ baseline }: RunResult): string[] {
  if (!baseline) return []
  return [escapeInline(formatBaselineTotals(baseline)), renderList(describeBaselineChanges(baseline))]
}

/** Returns a Markdown summary for a pull request, a lab notebook or a GitHub job summary. */
export function renderMarkdownReport(run: RunResult): string {
  const warnings = getRunWarnings(run).map(({ kind, message }) => `${kind}: ${message}`)
  const runDescription = `Run with claimcheck ${escapeInline(run.claimcheck)} on ${run.startedAt.slice(0, 10)}, in ${formatDuration(run.seconds)}:`
  const blocks = [
    `## claimcheck: ${OUTCOME_LABELS[run.outcome]}`,
    `${formatRunTotals(run)}.`,
    renderClaimsTable(run),
    renderSection('Failures', ...renderFailures(run)),
    renderSection('Warnings', renderList(warnings)),
    renderSection('Baseline', ...renderBaselineBlocks(run)),
    renderSection(
      'Provenance',
      renderList(describeSources(run)),
      runDescription,
      renderCodeBlock(run.command, 'sh'),
    ),
  ]
  return `${joinNonEmpty(blocks, '\n\n')}\n`
}
