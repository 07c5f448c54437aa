import { styleText } from 'node:util'
import type { RunStatus } from '../harness/schema/activity.ts'
import type { Reporter } from '../harness/schema/reporter.ts'
import type { ClaimResult, RunResult, Warning } from '../harness/schema/result.ts'
import { type FailureReport, createFailureReports } from './failures.ts'
import { describeAnswers } from './format-claim.ts'
import { formatDuration } from './format-numbers.ts'
import { createLiveProgress, type ProgressDisplay, createLogProgress } from './progress.ts'
import {
  type ClaimStatusKind,
  describeBaselineChanges,
  describeClaimSeeds,
  describeFailureReason,
  describeSources,
  formatBaselineTotals,
  formatHeadline,
  formatRunTotals,
  getClaimStatus,
  getStatusMark,
  getWarningKinds,
  OUTCOME_LABELS,
} from './claim-status.ts'
import { describeQualifiers } from './format-qualifiers.ts'
import { indentLines, joinNonEmpty, toSingleLine, escapeForLog } from '../harness/util/text.ts'

type Style = 'red' | 'yellow' | 'green' | 'cyan' | 'dim' | 'bold'

const STYLES: Record<ClaimStatusKind | 'passed', Style> = {
  error: 'red',
  refuted: 'red',
  unexpected: 'red',
  inconclusive: 'yellow',
  holds: 'green',
  passed: 'green',
  pinned: 'cyan',
}

// Column widths are fixed, because each verdict is printed before the longest name is known.
const NAME_WIDTH = 64
const NUMBERS_WIDTH = 32

/** Prints each verdict as it arrives, with live progress below it, and the details of each failure at the end. */
export class TerminalReporter implements Reporter {
  readonly #display: ProgressDisplay
  readonly #useColour: boolean
  readonly #columnCount: number
  readonly #showAnswers: boolean
  readonly #printedWarningKinds = new Set<Warning['kind']>()
  #lastError?: string
  #headingPath: string[] = []

  /** If `showAnswers` is true, the most frequent answers are printed for passing claims as well as for failures. */
  constructor(stream: NodeJS.WriteStream, { showAnswers = false } = {}) {
    this.#showAnswers = showAnswers
    const isInteractive = stream.isTTY && process.env.TERM !== 'dumb'
    this.#display = isInteractive ? createLiveProgress(stream) : createLogProgress(stream)
    this.#useColour = isInteractive && !process.env.NO_COLOR
    this.#columnCount = (isInteractive && stream.columns) || Infinity
  }

  onStatus(status: RunStatus): void {
    this.#display.show(status)
  }

  onNotice(message: string): void {
    this.#display.print(this.#applyStyle('dim', escapeForLog(message)))
  }

  onClaim(claim: ClaimResult): void {
    const lines = [
      this.#formatVerdict(claim),
      ...this.#formatNotes(claim).map((note) => `  ${this.#applyStyle('dim', note)}`),
    ]
    const body = indentLines(lines.join('\n'), '  '.repeat(claim.suite.length + 1))
    this.#display.print([...this.#formatHeadings(claim), body].join('\n'))
  }

  onFinish(run: RunResult): void {
    this.onStatus({ activities: [], jobs: { done: 0, total: 0 } })
    const { baseline } = run
    const outcome = this.#applyStyle(
      'bold',
      this.#applyStyle(STYLES[run.outcome], `${OUTCOME_LABELS[run.outcome]}.`),
    )
    const blocks = [
      ...createFailureReports(run).map((failure) => this.#formatFailure(failure)),
      run.warnings
        .map(({ message }) => `${this.#applyStyle('yellow', 'warning:')} ${escapeForLog(message)}`)
        .join('\n'),
      baseline &&
        [formatBaselineTotals(baseline), ...describeBaselineChanges(baseline)].map(toSingleLine).join('\n  '),
      describeSources(run)
        .map((source) => this.#applyStyle('dim', toSingleLine(source)))
        .join('\n'),
      `${outcome} ${formatRunTotals(run)} (${formatDuration(run.seconds)})`,
    ]
    this.#display.print(`\n${joinNonEmpty(blocks, '\n\n')}`)
    this.#headingPath = []
    this.#printedWarningKinds.clear()
  }

  #applyStyle(style: Style, text: string): string {
    return this.#useColour && text ? styleText(style, text, { validateStream: false }) : text
  }

  #formatFailure({ kind, text, location }: FailureReport): string {
    return `${this.#applyStyle(STYLES[kind], getStatusMark(kind))} ${text}\n  ${this.#applyStyle('dim', `at ${toSingleLine(location)}`)}`
  }

  /** Returns a heading for the file and for each suite that differs from the previous claim's. */
  #formatHeadings({ file, suite }: ClaimResult): string[] {
    const headingPath = [file, ...suite]
    const firstChangedDepth = headingPath.findIndex((name, depth) => name !== this.#headingPath[depth])
    this.#headingPath = headingPath
    const headings = headingPath.map(
      (name, depth) =>
        (depth === 0 ? '\n' : '  '.repeat(depth)) + this.#applyStyle('bold', toSingleLine(name)),
    )
    return firstChangedDepth < 0 ? [] : headings.slice(firstChangedDepth)
  }

  #formatVerdict(claim: ClaimResult): string {
    const { kind, mark, label } = getClaimStatus(claim)
    const indentWidth = 2 * claim.suite.length + 4
    const name = toSingleLine(claim.name)
    const numbers = toSingleLine(formatHeadline(claim))
    const statusLabel = kind === 'holds' ? '' : label
    const scope = toSingleLine(describeQualifiers(claim))
    const prefix = `${this.#applyStyle(STYLES[kind], mark)} `
    const suffix = joinNonEmpty(
      [this.#applyStyle(STYLES[kind], statusLabel), this.#applyStyle('dim', scope)],
      '  ',
    )
    const columns = [name.padEnd(NAME_WIDTH - indentWidth), numbers && numbers.padEnd(NUMBERS_WIDTH)]
    if (indentWidth + joinNonEmpty([...columns, statusLabel, scope], '  ').length <= this.#columnCount) {
      return (prefix + joinNonEmpty([...columns, suffix], '  ')).trimEnd()
    }
    return `${prefix}${name}\n  ${joinNonEmpty([numbers, suffix], '  ')}`
  }

  /** Returns the lines below a verdict. Only the first warning of each kind includes its message. */
  #formatNotes(claim: ClaimResult): string[] {
    const warnings = getWarningKinds(claim).map((kind) => {
      if (this.#printedWarningKinds.has(kind)) return `warning: ${kind}, as above`
      this.#printedWarningKinds.add(kind)
      return `warning: ${claim.warnings.find((warning) => warning.kind === kind)!.message}`
    })
    const isRepeatedError = claim.error !== undefined && claim.error === this.#lastError
    this.#lastError = claim.error
    const notes = [
      describeClaimSeeds(claim),
      isRepeatedError ? 'as above' : describeFailureReason(claim),
      ...warnings,
    ]
    if (this.#showAnswers && claim.passed && claim.answers) notes.push(`answers: ${describeAnswers(claim)}`)
    return notes.flatMap((note) => (note ? [toSingleLine(note)] : []))
  }
}
