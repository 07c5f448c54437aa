import type { Decoding, Provenance } from '../harness/schema/observation.ts'
import type {
  ClaimResult,
  BaselineChange,
  SourceLocation,
  ResultCell,
  RunResult,
  Summary,
  Warning,
} from '../harness/schema/result.ts'
import {
  describeEstimate,
  describeSeeds,
  formatEstimate,
  formatAtIntervalPrecision,
} from './format-numbers.ts'
import { formatCount, joinNonEmpty } from '../harness/util/text.ts'

// Ordered by descending severity. Each status has a distinct mark, so that colour is never the only signal.
const STATUS_MARKS = { error: '!', refuted: '✗', unexpected: '≠', inconclusive: '?', holds: '✓', pinned: '○' }

export type ClaimStatusKind = keyof typeof STATUS_MARKS

/** A claim's status, which combines its verdict with the verdict that the spec expects. */
export interface ClaimStatus {
  kind: ClaimStatusKind
  mark: string
  label: string
}

export function getClaimStatus({ verdict, expected, passed }: ClaimResult): ClaimStatus {
  const createStatus = (kind: ClaimStatusKind, label: string): ClaimStatus => ({
    kind,
    mark: STATUS_MARKS[kind],
    label,
  })
  if (verdict === 'error' || expected === 'holds') return createStatus(verdict, verdict)
  return passed
    ? createStatus('pinned', `${verdict}, as expected`)
    : createStatus('unexpected', `${verdict}, but expected to be ${expected}`)
}

export const getStatusMark = (kind: ClaimStatusKind): string => STATUS_MARKS[kind]

const getSeverityRank = (claim: ClaimResult): number =>
  Object.keys(STATUS_MARKS).indexOf(getClaimStatus(claim).kind)

export const getFailedClaims = (run: Pick<RunResult, 'claims'>): ClaimResult[] =>
  run.claims.filter(({ passed }) => !passed).sort((a, b) => getSeverityRank(a) - getSeverityRank(b))

export const sortFailuresFirst = (run: Pick<RunResult, 'claims'>): ClaimResult[] => [
  ...getFailedClaims(run),
  ...run.claims.filter(({ passed }) => passed),
]

/** Returns the claim's numbers as one line. For a claim with several checks, these are the deciding check's. */
export function formatHeadline(claim: ClaimResult): string {
  const { terms, checks = [] } = claim
  if (terms?.length)
    return terms
      .map((term, index) =>
        index < terms.length - 1 ? formatAtIntervalPrecision(term) : formatEstimate(term),
      )
      .join(', ')
  return (checks.length > 1 ? `worst of ${checks.length}: ` : '') + describeEstimate(claim)
}

/**
 * Returns the reason that the claim does not hold, if its numbers do not show it. For example, one
 * counterexample refutes `never()` regardless of the interval.
 */
export function describeFailureReason({
  error,
  verdict,
  counterexamples: [first],
  advice,
}: ClaimResult): string | undefined {
  if (error) return error.split('\n')[0]
  return verdict === 'refuted' && first
    ? `counterexample: probe ${first.observation.probe}, ${first.label}`
    : advice
}

/** Returns the per-seed estimates. For an ordering they belong to the deciding step, so that step is included. */
export function describeClaimSeeds(claim: ClaimResult): string {
  const seeds = describeSeeds(claim)
  return seeds && claim.terms ? `worst step ${describeEstimate(claim)}; ${seeds}` : seeds
}

export const formatClaimTitle = ({ suite, name }: ClaimResult): string => [...suite, name].join(' › ')

/** Returns the file that the location's `line` refers to. */
export const getSourceFile = ({ file, declaredIn }: SourceLocation): string => declaredIn ?? file

export const formatLocation = (location: SourceLocation): string =>
  location.line === undefined ? location.file : `${getSourceFile(location)}:${location.line}`

/** Returns text such as "12 claims: 1 refuted, 10 hold, 1 as expected". */
export function formatRunTotals({ claims, others, skipped }: RunResult): string {
  const formatStatusCount = (
    kind: ClaimStatusKind,
    singular: string,
    plural = singular,
    candidates = claims,
  ): string | false => {
    const count = candidates.filter((claim) => getClaimStatus(claim).kind === kind).length
    return count > 0 && `${count} ${count === 1 ? singular : plural}`
  }
  const verdicts = joinNonEmpty([
    formatStatusCount('error', 'error', 'errors'),
    formatStatusCount('refuted', 'refuted'),
    formatStatusCount('unexpected', 'not as expected'),
    formatStatusCount('inconclusive', 'inconclusive'),
    formatStatusCount('holds', 'holds', 'hold'),
    ...['refuted', 'inconclusive'].map((expectedVerdict) =>
      formatStatusCount(
        'pinned',
        `${expectedVerdict} as expected`,
        undefined,
        claims.filter(({ verdict }) => verdict === expectedVerdict),
      ),
    ),
  ])
  const failedCount = others.filter(({ passed }) => !passed).length
  return joinNonEmpty(
    [
      joinNonEmpty([formatCount(claims.length, 'claim'), verdicts], ': '),
      failedCount > 0 && formatCount(failedCount, 'other failure'),
      others.length > failedCount && `${formatCount(others.length - failedCount, 'other test')} passed`,
      skipped > 0 && `${skipped} skipped`,
    ],
    '; ',
  )
}

export const getWarningKinds = ({ warnings }: ClaimResult): Warning['kind'][] => [
  ...new Set(warnings.map(({ kind }) => kind)),
]

/** Returns the warnings of the run and of its claims, deduplicated by message. */
export function getRunWarnings(run: RunResult): Warning[] {
  const allWarnings = [...run.warnings, ...run.claims.flatMap(({ warnings }) => warnings)]
  return [...new Map(allWarnings.map((warning) => [warning.message, warning])).values()]
}

export const OUTCOME_LABELS: Record<RunResult['outcome'], string> = {
  passed: 'Passed',
  refuted: 'Refuted',
  inconclusive: 'Inconclusive',
  error: 'Error',
}

/** Returns text such as "greedy, repetition penalty 1.05". */
function describeDecoding({ temperature, topP, topK, repetitionPenalty }: Decoding): string {
  return joinNonEmpty([
    temperature === 0 ? 'greedy' : `temperature ${temperature}`,
    topK !== undefined && `top-k ${topK}`,
    topP !== undefined && `top-p ${topP}`,
    repetitionPenalty !== undefined && `repetition penalty ${repetitionPenalty}`,
  ])
}

/** Describes the chat template, its variables, the decoding parameters and any assumption about the base model. */
export function describeInferenceSettings({
  template,
  decoding,
  quantizedBase,
  assumedBase,
}: Provenance): string {
  const variables = Object.entries(template?.variables ?? {})
  return joinNonEmpty(
    [
      template?.source === 'adapter' && "the adapter's chat template",
      joinNonEmpty(variables.map(([name, value]) => `${name}=${JSON.stringify(value)}`)),
      decoding && describeDecoding(decoding),
      quantizedBase && `adapter trained on the quantised ${quantizedBase}`,
      assumedBase && `${assumedBase} assumed to be this model, not verified`,
    ],
    '; ',
  )
}

export function describeSource({ source, provenance }: Pick<ResultCell, 'source' | 'provenance'>): string {
  const { model, revision, device, precision, backend, credit, file } = provenance
  if (source === 'imported') return `Imported: ${joinNonEmpty([file, backend, model])}`
  const environment = joinNonEmpty([
    revision ? `${model}@${revision.slice(0, 7)}` : model,
    precision,
    device,
    backend,
  ])
  const conditions = joinNonEmpty([environment, describeInferenceSettings(provenance)], '; ')
  return joinNonEmpty(
    [`${source === 'measured' ? 'Measured' : 'Replayed'}: ${conditions}`, credit && `Credit: ${credit}`],
    '. ',
  )
}

/** Returns one line for each distinct combination of model, back end and inference settings. */
export const describeSources = (run: RunResult): string[] => [...new Set(run.cells.map(describeSource))]

export const formatSummaryName = ({ measure, arm, step, probeSet }: Summary | BaselineChange): string =>
  `${measure}(${step === undefined ? arm : `${arm} at step ${step}`}, ${probeSet})`

export const describeChange = (change: BaselineChange): string =>
  `${change.label ?? formatSummaryName(change)} ${change.status}: ${describeEstimate(change)}`

type Baseline = NonNullable<RunResult['baseline']>

/** Returns one line for each cell that is only in the run, is only in the baseline, or has changed text. */
export const describeBaselineCells = ({
  notInBaseline,
  notCompared = [],
  changedTexts = [],
}: Baseline): string[] => [
  ...changedTexts.map((cell) => `text changed: ${cell}`),
  ...notInBaseline.map((cell) => `not in the baseline: ${cell}`),
  ...notCompared.map((cell) => `not compared: ${cell}`),
]

/** Returns one line for each measure or cell that is not known to be unchanged. */
export const describeBaselineChanges = (baseline: Baseline): string[] => [
  ...baseline.movements.filter(({ status }) => status !== 'unchanged').map(describeChange),
  ...describeBaselineCells(baseline),
]

/** Returns text such as "Against baseline.json: 1 moved, 0 undecided, 17 unchanged". */
export function formatBaselineTotals({
  file,
  movements,
  notInBaseline,
  notCompared = [],
  changedTexts = [],
}: Baseline): string {
  const hasChangedText = changedTexts.length > 0
  const statusCounts = ['moved', 'undecided', 'unchanged'].map((status) => {
    const count = movements.filter((change) => change.status === status).length
    // Zero counts are omitted if text changed, because "0 moved" would suggest that nothing changed.
    return (count > 0 || !hasChangedText) && `${count} ${status}`
  })
  return `Against ${file}: ${joinNonEmpty([
    hasChangedText && `text changed in ${formatCount(changedTexts.length, 'cell')}`,
    ...statusCounts,
    notInBaseline.length > 0 && `${notInBaseline.length} not in the baseline`,
    notCompared.length > 0 && `${notCompared.length} not compared`,
  ])}`
}
