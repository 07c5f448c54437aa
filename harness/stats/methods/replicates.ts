import { computeSum } from '../../util/collections.ts'
import type { SampleCell } from '../model/cell-types.ts'
import {
  computeWeightedSum,
  type Expression,
  isCell,
  isLinear,
  applyOperation,
  listStrata,
  groupTerms,
  linearizeExpression,
} from '../model/expression.ts'
import { computeClusterMeans, type ProbeGroup, type Stratum } from '../model/layout.ts'
import { addScaled } from '../math.ts'
import { computeResampledSums, generateResamples } from './resample.ts'

/** Defines `count` resamples of the clusters of each stratum. */
interface ResamplingScheme {
  count: number
  /** Returns the sum of `values` (one per cluster) in each resample. */
  computeSums(stratum: Stratum, values: Float64Array): Float64Array
  listResamples(stratum: Stratum): Iterable<Int32Array>
}

export const computeBootstrapReplicates = (expression: Expression, draws: number): Float64Array =>
  computeReplicates(expression, {
    count: draws,
    computeSums: (stratum, values) => computeResampledSums(stratum, values, draws).sums,
    listResamples: (stratum) => generateResamples(stratum, draws),
  })

/** Returns the leave-one-cluster-out values of `expression` for each stratum. */
export function computeJackknifeReplicates(expression: Expression): Float64Array[] {
  return listStrata(expression).map((jackknifeStratum) =>
    computeReplicates(expression, {
      count: jackknifeStratum.clusterCount,
      computeSums(stratum, values) {
        const total = computeSum(values)
        return stratum === jackknifeStratum
          ? values.map((value) => total - value)
          : new Float64Array(jackknifeStratum.clusterCount).fill(total)
      },
      *listResamples(stratum) {
        const allClusters = new Int32Array(stratum.clusterCount).map((_, cluster) => cluster)
        for (let omittedCluster = 0; omittedCluster < jackknifeStratum.clusterCount; omittedCluster++)
          yield stratum === jackknifeStratum
            ? allClusters.filter((cluster) => cluster !== omittedCluster)
            : allClusters
      },
    }),
  )
}

function computeReplicates(expression: Expression, scheme: ResamplingScheme): Float64Array {
  if (isLinear(expression)) return computeLinearReplicates(expression, scheme)
  if (isCell(expression)) return computeStatisticReplicates(expression, scheme)
  const right = computeReplicates(expression.right, scheme)
  const left = computeReplicates(expression.left, scheme)
  for (let i = 0; i < left.length; i++) left[i] = applyOperation(expression.kind, left[i]!, right[i]!)
  return left
}

/** Combines paired means probe by probe before resampling, so that each probe group takes one pass. */
function computeLinearReplicates(expression: Expression, scheme: ResamplingScheme): Float64Array {
  const terms = linearizeExpression(expression)
  const exactTerms = terms.filter(({ cell }) => cell.isExact)
  const replicates = new Float64Array(scheme.count).fill(
    computeSum(exactTerms.map(({ cell, weight }) => weight * cell.value)),
  )
  const sampledTerms = terms.filter(({ cell }) => !cell.isExact)
  for (const [group, groupedTerms] of groupTerms(sampledTerms, (cell) => cell.group)) {
    const totals = scheme.computeSums(
      group.stratum,
      computeClusterMeans(
        group,
        computeWeightedSum(groupedTerms, (cell) => cell.values),
      ),
    )
    const clusterCounts = countResampledClusters(group, scheme)
    for (let i = 0; i < replicates.length; i++) replicates[i]! += totals[i]! / clusterCounts[i]!
  }
  return replicates
}

function countResampledClusters(
  { stratum, clusterSizes, clusterCount }: ProbeGroup,
  scheme: ResamplingScheme,
): Float64Array {
  if (clusterCount < stratum.clusterCount) return scheme.computeSums(stratum, clusterSizes.map(Math.sign))
  const [resample] = scheme.listResamples(stratum)
  return new Float64Array(scheme.count).fill(resample!.length)
}

/** Returns the replicates of a custom statistic, computed for each seed and averaged over seeds. */
function computeStatisticReplicates(
  { group, rows, computeStatistic }: SampleCell,
  scheme: ResamplingScheme,
): Float64Array {
  const { stratum, clusterSizes, clusterIndices } = group
  const clusterOffsets = new Int32Array(clusterSizes.length + 1)
  for (let c = 0; c < clusterSizes.length; c++) clusterOffsets[c + 1] = clusterOffsets[c]! + clusterSizes[c]!
  const probesByCluster = clusterIndices
    .map((_, probe) => probe)
    .sort((a, b) => clusterIndices[a]! - clusterIndices[b]!)
  const replicates = new Float64Array(scheme.count)
  for (const { values } of rows) {
    const sorted = Float64Array.from(probesByCluster, (probe) => values[probe]!)
    const rowReplicates = Array.from(scheme.listResamples(stratum), (resample) =>
      computeStatistic(concatenateClusters(sorted, clusterOffsets, resample)),
    )
    addScaled(replicates, rowReplicates, 1 / rows.length)
  }
  return replicates
}

function concatenateClusters(
  values: Float64Array,
  clusterOffsets: Int32Array,
  resample: Int32Array,
): Float64Array {
  let size = 0
  for (let i = 0; i < resample.length; i++)
    size += clusterOffsets[resample[i]! + 1]! - clusterOffsets[resample[i]!]!
  const concatenated = new Float64Array(size)
  for (let i = 0, outputIndex = 0; i < resample.length; i++)
    for (
      let index = clusterOffsets[resample[i]!]!, end = clusterOffsets[resample[i]! + 1]!;
      index < end;
      index++
    )
      concatenated[outputIndex++] = values[index]!
  return concatenated
}
