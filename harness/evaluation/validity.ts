import { quoteText, truncateMiddle } from '../util/text.ts'
import { listClusters } from '../schema/clusters.ts'
import type { ObservedCell } from '../schema/cell-request.ts'
import { handleObservation } from '../schema/observation.ts'
import type { Warning } from '../schema/result.ts'
import type { AmbiguityKind, MeasureLeaf } from '../spec/measure.ts'
import { computeMean } from '../stats/math.ts'
import type { Interval, Population } from '../stats/types.ts'
import { groupBy } from '../util/collections.ts'
import { formatTruncatedList } from '../util/errors.ts'
import { findAmbiguities, type LeafObservations, getLeafValues, getObservations } from './evidence.ts'
import { formatValue } from '../util/format-number.ts'

/** Above this mean log-probability, the target's probability is about 95% or more, and `gain` cannot increase. */
const SATURATION_THRESHOLD = -0.05

export function isSaturated({ cells }: LeafObservations): boolean {
  if (cells[0]!.reading.kind !== 'slot') return false
  const logProbs = cells.flatMap((cell) => getObservations(cell, 'slot').map(({ logProb }) => logProb))
  return computeMean(logProbs) > SATURATION_THRESHOLD
}

/** Returns the leaf's mean with every ambiguous value at its minimum, and with every one at its maximum. */
export function computeRateBounds(
  leaf: MeasureLeaf,
  observations: LeafObservations,
  population?: Population,
): Interval {
  const { probes } = observations
  const clusters = groupBy([...probes.keys()], (i) =>
    population === 'fixed' ? probes[i]!.id : listClusters(probes)[i]!,
  )
  const computeClusteredMean = (row: Float64Array): number =>
    computeMean(clusters.map((indices) => computeMean(indices.map((i) => row[i]!))))
  return [0, 1].map((end) =>
    computeMean(getLeafValues(leaf, observations, end).map(computeClusteredMean)),
  ) as Interval
}

export interface AmbiguousProbe {
  kind: AmbiguityKind
  /** The index in the leaf's probes. */
  index: number
  cell: ObservedCell
}

/** Returns the ambiguous observations at every seed. */
export const listAmbiguousProbes = (
  leaf: MeasureLeaf,
  { cells, probes }: LeafObservations,
): AmbiguousProbe[] =>
  cells.flatMap((cell) =>
    findAmbiguities(leaf, cell, probes).flatMap((ambiguity, index) =>
      ambiguity ? [{ kind: ambiguity.kind, index, cell }] : [],
    ),
  )

/** For each kind of ambiguity: the text of its warning, and the advice if the verdict depends on it. */
export const AMBIGUITY_MESSAGES: Record<AmbiguityKind, { description: string; advice: string }> = {
  'near-miss': {
    description: 'differ from the target only in case, spacing, typography or tokenization',
    advice:
      'the verdict depends on near misses: correct the target, or set exact (--exact) to count them as misses',
  },
  empty: {
    description: 'are empty answers',
    advice: 'most answers are empty: set allowEmpty (--allow-empty) if that is intended',
  },
  reasoning: {
    description: 'depend on a reasoning block',
    advice:
      'the verdict depends on reasoning blocks: measure generated text and set part (--part), or disable reasoning',
  },
  capped: {
    description: 'were truncated at maxTokens and are excluded from the estimate',
    advice: 'the verdict depends on truncated completions: increase maxTokens (--max-tokens)',
  },
  'tool-call': {
    description: 'look like tool calls but cannot be parsed',
    advice:
      'the verdict depends on tool calls that cannot be parsed: test their text with matches() or satisfies()',
  },
  'near-tie': {
    description: 'are within numeric noise of a tie',
    advice: 'the verdict depends on near-ties: use a higher precision or more probes',
  },
}

const getNearMissText = ({ cell, index }: AmbiguousProbe): string =>
  handleObservation(cell.observations[index]!, {
    slot: ({ nearMiss, base }) => nearMiss ?? base?.nearMiss ?? '',
    text: ({ answer, text }) => answer || text,
    score: () => '',
  })

/** Returns the warnings about saturation and ambiguous observations in a leaf's cells. */
export function getLeafWarnings(leaf: MeasureLeaf, observations: LeafObservations): Warning[] {
  const cellName = `${leaf.arm.label ?? leaf.arm.name} on ${leaf.probes.name}`
  const warnings: Warning[] = []
  if (leaf.builtIn === 'gain' && isSaturated(observations)) {
    warnings.push({
      kind: 'saturated',
      message: `${cellName} is saturated: its log-probability is at its ceiling of 0, so its gain varies only with the base model's score`,
    })
  }
  for (const ambiguities of groupBy(listAmbiguousProbes(leaf, observations), ({ kind }) => kind)) {
    const { kind } = ambiguities[0]
    const unit = leaf.support === 'binary' || leaf.support === 'unit' ? 'rate' : ''
    const [low, high] = computeRateBounds(leaf, observations).map((bound) => formatValue(bound, unit))
    const examples = ambiguities.map((ambiguity) =>
      kind === 'near-miss'
        ? quoteText(truncateMiddle(getNearMissText(ambiguity), 60))
        : observations.probes[ambiguity.index]!.id,
    )
    const count = `${ambiguities.length} of ${observations.cells.length * observations.probes.length}`
    warnings.push({
      kind,
      message:
        `${cellName}: ${count} ${AMBIGUITY_MESSAGES[kind].description} (${formatTruncatedList([...new Set(examples)], 5)}), ` +
        `so the ${unit || 'mean'} could be any value from ${low} to ${high}`,
    })
  }
  return warnings
}
