import type { Probe } from '../schema/conversation.ts'
import { readProbes } from '../data/conversations.ts'
import { ClaimcheckError } from '../util/errors.ts'
import type { ProbeCheck } from './probe-check.ts'

const endsWithAnswer = ({ messages }: Probe): boolean => messages.at(-1)?.role === 'assistant'

/** Reads the probe file of `check`. Throws if its targets or its final assistant turns are ambiguous under the flags. */
export function readCheckProbes({
  probes: path,
  column,
  ignoreColumn,
  target,
  lastAnswer,
}: ProbeCheck): Probe[] {
  const probes = readProbes(path, { columns: column, ignore: ignoreColumn })
  const fileTarget = probes.find((probe) => probe.target !== undefined && probe.target !== target)?.target
  if (target !== undefined && fileTarget !== undefined) {
    throw new ClaimcheckError(
      'CONFLICTING_TARGETS',
      `${path} has the target ${JSON.stringify(fileTarget)}, which differs from --target. Omit --target, or skip the file's targets with --ignore-column.`,
    )
  }
  if (target === undefined && probes.some((probe) => probe.target === undefined))
    throw new ClaimcheckError(
      'MISSING_TARGET',
      `A probe in ${path} has no target. Pass --target, or add a target to every probe.`,
    )

  // A model ends its turn after a reference answer, so measuring there would never find the target.
  const answerCount = probes.filter(endsWithAnswer).length
  if (answerCount > 0 && lastAnswer === undefined) {
    throw new ClaimcheckError(
      'LAST_ANSWER_REQUIRED',
      `${answerCount} of ${probes.length} probes in ${path} end with an assistant turn. Pass --last-answer drop ` +
        'if those are reference answers, or --last-answer continue to measure what follows them.',
    )
  }
  if (lastAnswer !== 'drop') return probes
  return probes.map((probe) =>
    endsWithAnswer(probe) ? { ...probe, messages: probe.messages.slice(0, -1) } : probe,
  )
}
