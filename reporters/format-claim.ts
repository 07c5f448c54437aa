import type { Tool, Turn } from '../harness/schema/conversation.ts'
import type { Observation, ScoreObservation, Slot } from '../harness/schema/observation.ts'
import type { ClaimResult, EstimateResult, Example } from '../harness/schema/result.ts'
import { describeEstimate, describeSeeds, formatLevel } from './format-numbers.ts'
import { getStatusMark, getClaimStatus } from './claim-status.ts'
import { describeQuantity, describeSeedBound } from './format-qualifiers.ts'
import {
  formatCount,
  indentLines,
  joinNonEmpty,
  escapeForLog,
  quoteText,
  truncateMiddle,
} from '../harness/util/text.ts'
import { formatValue } from '../harness/util/format-number.ts'

export { describeQuantity } from './format-qualifiers.ts'

type Field = [label: string, text: string]

const MAX_EXAMPLES = 3
const MAX_CHARACTERS = 400

export const describeMethod = ({ method, level }: Partial<EstimateResult>): string =>
  joinNonEmpty([method, level !== undefined && formatLevel(level)])

export const describeScope = ({ probes, clusters, scope }: Partial<EstimateResult>): string =>
  joinNonEmpty([
    probes !== undefined && formatCount(probes, 'probe'),
    clusters !== undefined && clusters !== probes && formatCount(clusters, 'cluster'),
    scope,
  ])

function describeVariance({ variance }: ClaimResult): string {
  if (!variance) return ''
  return `${formatValue(variance.seeds, 'rate')} from seeds, ${formatValue(variance.probes, 'rate')} from probes`
}

export const describeAnswers = ({ answers = [] }: ClaimResult): string =>
  answers.map(({ text, count }) => `${count} × ${quoteText(truncateMiddle(text, 60))}`).join(', ')

/** Returns the claim's non-empty details as pairs of label and text. */
export function getClaimFields(claim: ClaimResult): Field[] {
  const { checks = [], terms = [] } = claim
  const describeWithSeeds = (estimate: EstimateResult): string =>
    joinNonEmpty(
      [`${estimate.measure}: ${describeEstimate(estimate)}`, indentLines(describeSeeds(estimate), '    ')],
      '\n',
    )
  const fields: [string, string | undefined][] = [
    ['measure', claim.measure],
    ['criterion', claim.criterion],
    ['estimate', describeEstimate(claim)],
    ['quantity', describeQuantity(claim)],
    ['interval', describeMethod(claim)],
    ['scope', joinNonEmpty([describeScope(claim), describeSeedBound(claim), claim.source])],
    [
      'by seed',
      joinNonEmpty([describeSeeds(claim), claim.signFlip && 'the sign differs between seeds'], '; '),
    ],
    ['variance', describeVariance(claim)],
    ['terms', terms.map(describeWithSeeds).join('\n')],
    [
      'checks',
      checks.map((check) => `${getStatusMark(check.verdict)} ${describeWithSeeds(check)}`).join('\n'),
    ],
    ['answers', describeAnswers(claim)],
    ['advice', claim.advice],
  ]
  return fields.flatMap(([label, text]) => (text ? [[label, text]] : []))
}

function describeSlot({ emitted, logProb, margin, rivals = [], nearMiss }: Slot): string {
  const rivalTexts = rivals.map((rival) => `${quoteText(rival.text)} ${formatValue(rival.logProb, '')}`)
  return joinNonEmpty([
    emitted ? 'emitted' : 'not emitted',
    nearMiss !== undefined && `near miss ${quoteText(nearMiss)}`,
    `log-probability ${formatValue(logProb, 'nats')}`,
    margin !== undefined && `margin ${formatValue(margin, 'nats')}`,
    rivalTexts.length > 0 && `rivals ${rivalTexts.join(', ')}`,
  ])
}

export const describeScores = ({ values, droppedCount }: ScoreObservation): string =>
  joinNonEmpty(
    [truncateMiddle(values.join(', '), MAX_CHARACTERS), droppedCount ? `${droppedCount} dropped` : ''],
    '; ',
  )

function formatTable(rows: Field[]): string {
  const width = Math.max(...rows.map(([label]) => label.length)) + 2
  const indentContinuation = (text: string): string => text.replaceAll('\n', `\n${' '.repeat(width)}`)
  return rows.map(([label, text]) => label.padEnd(width) + indentContinuation(text)).join('\n')
}

function getObservationFields(observation: Observation): Field[] {
  switch (observation.kind) {
    case 'slot': {
      const fields: Field[] = [['model', describeSlot(observation)]]
      return observation.base ? [...fields, ['base', describeSlot(observation.base)]] : fields
    }
    case 'text': {
      const suffix = observation.capped ? ' (stopped at the token cap)' : ''
      return [['wrote', quoteText(truncateMiddle(observation.text, MAX_CHARACTERS)) + suffix]]
    }
    case 'score':
      return [['scores', describeScores(observation)]]
  }
}

function formatSlotMarker({ observation, target }: Example): string {
  switch (observation.kind) {
    case 'slot':
      return target === undefined ? '⟦slot⟧' : `⟦slot: ${quoteText(target)}⟧`
    case 'text':
    case 'score':
      return '⟦slot⟧'
  }
}

export const describeReplay = ({ seed, tried, shrinks }: NonNullable<Example['replay']>): string =>
  `found after ${formatCount(tried, 'probe')} and shrunk in ${formatCount(shrinks, 'step')}; search seed ${seed} replays it`

/**
 * Returns the label and the text of the tool definitions and of each turn up to the slot, which ends an assistant
 * turn.
 */
export function listTurnsUpToSlot(messages: Turn[], tools?: Tool[]): { label: string; text: string }[] {
  const turns: Turn[] =
    messages.at(-1)?.role === 'assistant' ? messages : [...messages, { role: 'assistant', content: '' }]
  return [
    ...(tools
      ? [{ label: 'tools', text: tools.map((tool) => JSON.stringify(tool.function ?? tool)).join('\n') }]
      : []),
    ...turns.map((turn) => ({
      label: turn.name ? `${turn.role} (${turn.name})` : turn.role,
      text: formatTurnText(turn),
    })),
  ]
}

/** Returns a turn's text, followed by its tool calls. */
export const formatTurnText = ({ content, tool_calls = [] }: Turn): string =>
  joinNonEmpty(
    [
      content,
      ...tool_calls.map((call) => `${call.function.name}(${JSON.stringify(call.function.arguments)})`),
    ],
    '\n',
  )

function describeExample(example: Example): string {
  const { label, messages, tools, observation, replay } = example
  const slot = formatSlotMarker(example)
  const turns = (messages ? listTurnsUpToSlot(messages, tools) : []).map((turn, index, allTurns): Field => [
    turn.label,
    truncateMiddle(turn.text, MAX_CHARACTERS) + (index === allTurns.length - 1 ? slot : ''),
  ])
  const heading = joinNonEmpty(
    [`${label}, probe ${observation.probe}`, replay && describeReplay(replay)],
    ': ',
  )
  return `${heading}\n${indentLines(formatTable([...turns, ...getObservationFields(observation)]))}`
}

function formatExamples(heading: string, examples: Example[]): string {
  if (examples.length === 0) return ''
  const omittedCount = examples.length - MAX_EXAMPLES
  const descriptions = examples.slice(0, MAX_EXAMPLES).map(describeExample)
  return `${heading}:\n${indentLines(joinNonEmpty([...descriptions, omittedCount > 0 && `and ${omittedCount} more`], '\n'))}`
}

/** Returns the full description of a claim as plain text, escaped for a terminal or a CI log. */
export function explainClaim(claim: ClaimResult): string {
  const warnings = claim.warnings.map(({ message }): Field => ['warning', message])
  const details = [
    claim.error,
    formatTable([...getClaimFields(claim), ...warnings]),
    formatExamples('counterexamples', claim.counterexamples),
    formatExamples('samples', claim.samples),
  ]
  return escapeForLog(
    joinNonEmpty(
      [`${getClaimStatus(claim).label}: ${claim.name}`, indentLines(joinNonEmpty(details, '\n'))],
      '\n',
    ),
  )
}
