import { ClaimcheckError } from '../../util/errors.ts'
import type { ProbeScores, Sample } from '../types.ts'

const isSingleValue = ({ values, droppedCount, gold }: ProbeScores): boolean =>
  values.length === 1 && !droppedCount && !gold

/**
 * Removes the clusters in which no sample has a kept score, since they carry no information. A sample that is left
 * with one value per probe loses its `scores`, so that it gets the methods of any other sample.
 */
export function pruneScores(samples: readonly Sample[]): readonly Sample[] {
  if (samples.every(({ scores }) => !scores)) return samples
  const keptClusters = new Set(
    samples.flatMap(({ clusters, scores }) =>
      clusters.filter((_, i) => !scores || scores.some((row) => row[i]!.values.length > 0)),
    ),
  )
  return samples.map((sample) => {
    if (!sample.scores) return sample
    if (sample.scores.some((row) => row.every(({ values }) => values.length === 0)))
      throw new ClaimcheckError('EMPTY_SAMPLE', 'A measure requires at least one kept sample at each seed.')
    const isKept = sample.clusters.map((cluster) => keptClusters.has(cluster))
    const selectKept = <Item>(items: readonly Item[]): Item[] => items.filter((_, i) => isKept[i])
    const scores = sample.scores.map(selectKept)
    return {
      ...sample,
      probes: selectKept(sample.probes),
      clusters: selectKept(sample.clusters),
      values: scores.map((row) => row.map(({ values }) => values[0] ?? Number.NaN)),
      scores: scores.every((row) => row.every(isSingleValue)) ? undefined : scores,
    }
  })
}
