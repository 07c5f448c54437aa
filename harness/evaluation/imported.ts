import type { EstimateResult, Warning } from '../schema/result.ts'
import type { Arm } from '../spec/arm.ts'
import { listLeaves, type Measure } from '../spec/measure.ts'
import type { Population } from '../stats/types.ts'
import { computeSum } from '../util/collections.ts'
import { ClaimcheckError, formatTruncatedList } from '../util/errors.ts'
import { formatValue } from '../util/format-number.ts'
import { formatCount } from '../util/text.ts'

type ImportedArm = Arm & Required<Pick<Arm, 'scores'>>

const listImportedArms = (measures: readonly Measure[]): ImportedArm[] =>
  [...new Set(measures.flatMap(listLeaves).map(({ arm }) => arm))].filter(
    (arm): arm is ImportedArm => arm.scores !== undefined,
  )

/** Throws if two runs of `measure` have different documents under one probe id, since ids pair them. */
export function assertSameDocuments(measure: Measure): void {
  const runs = listImportedArms([measure]).flatMap(({ scores }) => scores.runs)
  const firstByProbe = new Map<string, { document: string; path: string }>()
  for (const { path, observations } of runs.length > 1 ? runs : []) {
    const mismatches = observations.flatMap(({ probe, document }) => {
      if (document === undefined) return []
      const first = firstByProbe.getOrInsert(probe, { document, path })
      return first.document === document ? [] : { probe, firstPath: first.path }
    })
    if (mismatches.length === 0) continue
    const ids = formatTruncatedList(
      mismatches.map(({ probe }) => JSON.stringify(probe)),
      5,
    )
    throw new ClaimcheckError(
      'MISMATCHED_DOCUMENTS',
      `${mismatches[0]!.firstPath} and ${path} have different documents under the same id: ${ids}. Run both on the same data set.`,
    )
  }
}

/** Returns the fields of an estimate that describe its imported arms' filters and gold labels. */
export function getImportedFields(measure: Measure): Pick<EstimateResult, 'dropped' | 'goldLabels'> {
  const arms = listImportedArms([measure])
  const dropped = arms.flatMap(({ name, scores }) =>
    scores.dropped.map((rows) => ({ arm: name, ...rows, share: rows.count / rows.total })),
  )
  const goldLabels = computeSum(
    arms
      .flatMap(({ scores }) => scores.runs.flatMap(({ observations }) => observations))
      .map(({ gold = [] }) => gold.filter((label) => label !== null).length),
  )
  return { dropped: dropped.length > 0 ? dropped : undefined, goldLabels: goldLabels || undefined }
}

/** Returns what else would narrow the interval of a measure of imported scores, or undefined for another measure. */
export function describeImportedAdvice(measure: Measure): string | undefined {
  const arms = listImportedArms([measure])
  if (arms.length === 0) return undefined
  if (getImportedFields(measure).goldLabels)
    return 'gold labels must grow in proportion, and more of them alone may decide'
  const isUnbounded = arms.some(({ scores }) => !scores.builtIn && !scores.range)
  return isUnbounded ? 'if the scores have limits, declare them with range (--range)' : ''
}

const hasOneSamplePerProbe = ({ scores }: ImportedArm): boolean =>
  scores.runs.every(({ observations }) =>
    observations.every(({ values, droppedCount = 0 }) => values.length + droppedCount <= 1),
  )

/** Returns the dropped share of each imported arm, and the assumptions made in reading its files. */
export function listImportNotes(measures: readonly Measure[], population?: Population): string[] {
  const notes = listImportedArms(measures).flatMap((arm) => [
    ...arm.scores.dropped.map(
      ({ condition, count, total }) =>
        `${arm.name}: ${condition} keeps ${total - count} of ${formatCount(total, 'row')}, and drops ${formatValue(count / total, 'rate')}.`,
    ),
    ...arm.scores.notes,
    ...(population === 'fixed' && !arm.scores.builtIn && hasOneSamplePerProbe(arm)
      ? ['With one sample per fixed probe, the interval has no allowance for sampling at a temperature.']
      : []),
  ])
  return [...new Set(notes)]
}

/** The terminal prints only the first warning of each kind, so the notes are joined. */
export function getImportWarnings(measures: readonly Measure[], population?: Population): Warning[] {
  const notes = listImportNotes(measures, population)
  return notes.length > 0 ? [{ kind: 'imported', message: notes.join(' ') }] : []
}
