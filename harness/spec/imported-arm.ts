import { attachDigest, type DefinedProbe } from '../schema/cell-request.ts'
import type { ImportedScores } from '../schema/imported.ts'
import { computeSum } from '../util/collections.ts'
import { ClaimcheckError } from '../util/errors.ts'
import type { Arm, StudyContext } from './arm.ts'
import { enforceMaxArguments } from './max-arguments.ts'
import { createLeafMeasure, type Measure, UNBOUNDED_RANGE } from './measure.ts'
import type { ProbeSet } from './probes.ts'

export function createImportedArm(name: string, study: StudyContext, scores: ImportedScores): Arm {
  if (!Array.isArray(scores?.runs)) {
    throw new ClaimcheckError(
      'INVALID_ARGUMENT',
      `Arm "${name}" expects the scores from \`await readScores(files, { value })\`.`,
    )
  }
  const variants = scores.runs.map((run) => ({ definition: attachDigest({ kind: 'imported', ...run }) }))
  return { name, study, scores, getVariants: () => variants }
}

function createProbeSet({ name, probes, clusters }: ImportedScores): ProbeSet {
  const definedProbes = attachDigest(
    probes.map((id, index): DefinedProbe => ({ id, cluster: clusters[index]!, messages: [] })),
  )
  return { name, rules: { heldOut: false, mayHoldTarget: true }, getProbes: () => definedProbes }
}

/**
 * The mean of an imported arm's scores, over the samples that its `where` conditions keep.
 *
 * @example claim('it is more accurate', meanScore(tuned).minus(meanScore(original)), above(0))
 */
export const meanScore = enforceMaxArguments(1, 'meanScore', (arm: Arm): Measure => {
  const scores = arm?.scores
  if (!scores)
    throw new ClaimcheckError('INVALID_ARGUMENT', 'meanScore() expects an arm from study.imported().')
  const { name, unit, support, range, builtIn } = scores
  return createLeafMeasure<'score'>(name, unit, range ?? UNBOUNDED_RANGE, {
    arm,
    probes: createProbeSet(scores),
    reading: { kind: 'score' },
    identity: name,
    builtIn,
    support,
    range: support === 'real' ? range : undefined,
    summary: 'mean',
    // The interval uses each sample's score, and gives a probe with none no weight.
    getValue: ({ values }) => computeSum(values) / (values.length || 1),
  }).named(`${name}(${arm.name})`)
})
