import { ClaimcheckError, formatTruncatedList } from '../../util/errors.ts'
import type { Sample } from '../types.ts'

/** The probe groups that share clusters and are therefore resampled together. Strata are independent. */
export interface Stratum {
  /** Seeds the stratum's random stream. */
  index: number
  clusterCount: number
}

/** One set of probes. All samples over it are paired. */
export interface ProbeGroup {
  /** The probe ids, sorted so that results are independent of input order. */
  probes: readonly string[]
  stratum: Stratum
  /** The index of each probe's cluster in the stratum. */
  clusterIndices: Int32Array
  /** The number of this group's probes in each cluster of the stratum. */
  clusterSizes: Float64Array
  /** The number of clusters that contain at least one of this group's probes. */
  clusterCount: number
  /** Satterthwaite's degrees of freedom for a statistic that pools the probes of unequal clusters. */
  degreesOfFreedom: number
}

export interface SampleLayout {
  group: ProbeGroup
  /** The sample's column for each of the group's probes. */
  columns: Int32Array
}

interface ProbeSet {
  probes: string[]
  clusters: string[]
}

/**
 * Returns each sample's layout, which determines the samples that are paired and the clusters that are
 * resampled together.
 */
export function computeLayouts(samples: readonly Sample[]): Map<Sample, SampleLayout> {
  const sets: ProbeSet[] = []
  const assignments = new Map<Sample, { set: ProbeSet; columns: Int32Array }>()
  for (const sample of new Set(samples)) {
    const sameOrderMatch = [...assignments].find(([other]) => areIdsEqual(other.probes, sample.probes))?.[1]
    const columns = sameOrderMatch?.columns ?? sortColumnsByProbeId(sample.probes)
    const reorderIds = (ids: readonly string[]): string[] => Array.from(columns, (column) => ids[column]!)
    const probeSet = {
      probes: sameOrderMatch?.set.probes ?? reorderIds(sample.probes),
      clusters: reorderIds(sample.clusters),
    }
    const set = sets.find(({ probes }) => areIdsEqual(probes, probeSet.probes))
    if (set) assertSameClusters(set, probeSet)
    else {
      for (const other of sets) assertDisjointProbes(other.probes, probeSet.probes)
      sets.push(probeSet)
    }
    assignments.set(sample, { set: set ?? probeSet, columns })
  }
  const groups = stratifyProbeSets(sets.sort((a, b) => (a.probes[0]! < b.probes[0]! ? -1 : 1)))
  return new Map(
    [...assignments].map(([sample, { set, columns }]) => [sample, { group: groups.get(set)!, columns }]),
  )
}

const areIdsEqual = (a: readonly string[], b: readonly string[]): boolean =>
  a === b || (a.length === b.length && a.every((id, i) => id === b[i]))

function sortColumnsByProbeId(probes: readonly string[]): Int32Array {
  const columns = probes.map((_, i) => i).sort((a, b) => (probes[a]! < probes[b]! ? -1 : 1))
  const duplicates = columns.filter((column, i) => i > 0 && probes[column] === probes[columns[i - 1]!])
  if (duplicates.length > 0)
    throw new ClaimcheckError(
      'DUPLICATE_PROBE_ID',
      `Probe ids must be unique, but these are duplicated: ${formatTruncatedList([...new Set(duplicates.map((i) => probes[i]!))])}.`,
    )
  return Int32Array.from(columns)
}

function assertDisjointProbes(a: readonly string[], b: readonly string[]): void {
  const [idsA, idsB] = [new Set(a), new Set(b)]
  if (!b.some((id) => idsA.has(id))) return
  const unpaired = [...a.filter((id) => !idsB.has(id)), ...b.filter((id) => !idsA.has(id))]
  throw new ClaimcheckError(
    'PARTIAL_PROBE_OVERLAP',
    `The probe sets of two measures overlap partially, so the measures are neither paired nor independent. Use identical or disjoint probe sets. Probes in only one set: ${formatTruncatedList(unpaired)}.`,
  )
}

function assertSameClusters(a: ProbeSet, b: ProbeSet): void {
  const mismatchedProbes = a.probes.filter((_, i) => a.clusters[i] !== b.clusters[i])
  if (mismatchedProbes.length > 0)
    throw new ClaimcheckError(
      'CLUSTER_MISMATCH',
      `Paired measures must assign each probe to the same cluster, but the clusters of these probes differ: ${formatTruncatedList(mismatchedProbes)}.`,
    )
}

function stratifyProbeSets(sets: readonly ProbeSet[]): Map<ProbeSet, ProbeGroup> {
  let components: ProbeSet[][] = []
  for (const set of sets) {
    const clusterIds = new Set(components.length > 0 ? set.clusters : [])
    const connectedComponents = components.filter((component) =>
      component.some(({ clusters }) => clusters.some((id) => clusterIds.has(id))),
    )
    components = [
      ...components.filter((component) => !connectedComponents.includes(component)),
      [...connectedComponents.flat(), set],
    ]
  }
  return new Map(components.flatMap(createStratumGroups))
}

function createStratumGroups(sets: readonly ProbeSet[], index: number): [ProbeSet, ProbeGroup][] {
  const indexById = new Map<string, number>()
  const indicesBySet = sets.map(({ clusters }) =>
    Int32Array.from(clusters.map((id) => indexById.get(id) ?? indexById.set(id, indexById.size).size - 1)),
  )
  const stratum = { index, clusterCount: indexById.size }
  return sets.map((set, i) => {
    const clusterIndices = indicesBySet[i]!
    const clusterSizes = new Float64Array(stratum.clusterCount)
    for (const clusterIndex of clusterIndices) clusterSizes[clusterIndex]!++
    const clusterCount = clusterSizes.reduce((count, size) => count + Math.sign(size), 0)
    const sumOfSquares = clusterSizes.reduce((total, size) => total + size * size, 0)
    const degreesOfFreedom = Math.max(
      1,
      sumOfSquares ** 2 / clusterSizes.reduce((total, size) => total + (size * size) ** 2, 0) - 1,
    )
    return [
      set,
      { probes: set.probes, stratum, clusterIndices, clusterSizes, clusterCount, degreesOfFreedom },
    ]
  })
}

/** Returns the mean of `values` in each cluster of the stratum, or 0 where the group has no probe. */
export function computeClusterMeans(
  { clusterIndices, clusterSizes }: ProbeGroup,
  values: Float64Array,
): Float64Array {
  const means = new Float64Array(clusterSizes.length)
  for (let i = 0; i < values.length; i++) means[clusterIndices[i]!]! += values[i]!
  for (let c = 0; c < means.length; c++) means[c]! /= clusterSizes[c]! || 1
  return means
}
