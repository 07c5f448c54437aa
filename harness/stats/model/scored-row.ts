// Summarises probes that have several samples, dropped samples or gold labels.
import { computeSum } from '../../util/collections.ts'
import { findMinMax } from '../math.ts'
import type { Interval, ProbeScores } from '../types.ts'
import type { ProbeGroup } from './layout.ts'
import type { SampleCell, SeedRow, Term } from './cell-types.ts'

/** One kept sample. */
interface WeightedValue {
  value: number
  weight: number
  clusterIndex: number
}

interface ScoredSample extends WeightedValue {
  gold: number | null
}

type WeightedMean = Pick<SeedRow, 'value' | 'influence' | 'weighting' | 'min' | 'max'>

/**
 * Returns the weighted mean of `items`, which is a ratio of two sums over clusters. `maxWeight` is the weight that
 * an unseen cluster could have, and defaults to the largest observed.
 */
function computeWeightedMean(
  items: readonly WeightedValue[],
  clusterCount: number,
  maxWeight?: number,
): WeightedMean {
  const [totals, weights] = [new Float64Array(clusterCount), new Float64Array(clusterCount)]
  for (const { value, weight, clusterIndex } of items) {
    totals[clusterIndex]! += weight * value
    weights[clusterIndex]! += weight
  }
  const { min, max } = findMinMax(Float64Array.from(items, ({ value }) => value))
  const meanWeight = computeSum(weights) / clusterCount
  // Clamping removes rounding error, so that constant scores have exactly that mean.
  const value = Math.min(max, Math.max(min, computeSum(totals) / computeSum(weights)))
  return {
    value,
    min,
    max,
    influence: totals.map((total, c) => (total - value * weights[c]!) / meanWeight),
    weighting: {
      clusterWeights: weights.map((weight) => weight / meanWeight),
      maxWeight: (maxWeight ?? findMinMax(weights).max) / meanWeight,
      clusterCount: computeSum(weights.map(Math.sign)),
    },
  }
}

/** Wraps `mean` as a cell, so that its error is computed like that of any other term. */
function createErrorCell(mean: WeightedMean, group: ProbeGroup, range: Readonly<Interval>): SampleCell {
  const row: SeedRow = { ...mean, values: new Float64Array(), isSaturated: false, errorTerms: [] }
  return {
    ...row,
    id: -1,
    kind: 'mean',
    support: 'real',
    range,
    isExact: false,
    unpairedSeeds: [],
    group,
    seeds: [],
    rows: [row],
    computeStatistic: () => mean.value,
  }
}

/** Returns a group of `count` clusters that is independent of every other group. */
const createIndependentGroup = (count: number): ProbeGroup => ({
  probes: [],
  stratum: { index: 0, clusterCount: count },
  clusterIndices: new Int32Array(),
  clusterSizes: new Float64Array(),
  clusterCount: count,
  degreesOfFreedom: Math.max(1, count - 1),
})

function createIndependentCell(items: readonly WeightedValue[], range: Readonly<Interval>): SampleCell {
  const separateItems = items.map((item, clusterIndex) => ({ ...item, clusterIndex }))
  const mean = computeWeightedMean(separateItems, items.length)
  return createErrorCell(mean, createIndependentGroup(items.length), range)
}

/** Returns the gold-label rate among the samples that the judge labelled `judgeLabel`. */
function estimateGoldRate(
  samples: readonly ScoredSample[],
  judgeLabel: number,
  clusteredGroup?: ProbeGroup,
): SampleCell {
  const items = samples.flatMap((sample) =>
    sample.value === judgeLabel && sample.gold !== null ? { ...sample, value: sample.gold } : [],
  )
  if (items.length === 0) {
    // The estimate is the judge's label. With no cluster, the interval is the whole range.
    const weighting = { clusterWeights: new Float64Array(), maxWeight: 1, clusterCount: 0 }
    const mean = { value: judgeLabel, min: 0, max: 1, influence: new Float64Array(), weighting }
    return createErrorCell(mean, createIndependentGroup(0), [0, 1])
  }
  // Within a cluster, the judge's labels and its errors are correlated, so they share the cluster's influence.
  return clusteredGroup
    ? createErrorCell(computeWeightedMean(items, clusteredGroup.stratum.clusterCount), clusteredGroup, [0, 1])
    : createIndependentCell(items, [0, 1])
}

/** Stratifies on the judge's label: each sample's value becomes the gold-label rate of its stratum. */
function correctWithGold(
  samples: readonly ScoredSample[],
  clusteredGroup?: ProbeGroup,
): { items: readonly WeightedValue[]; errorTerms: Term[] } {
  const goldRates = [0, 1].map((judgeLabel) => estimateGoldRate(samples, judgeLabel, clusteredGroup))
  const sumWeights = (items: readonly WeightedValue[]): number =>
    computeSum(items.map(({ weight }) => weight))
  const errorTerms = goldRates.map((cell, judgeLabel) => ({
    cell,
    weight: sumWeights(samples.filter(({ value }) => value === judgeLabel)) / sumWeights(samples),
  }))
  return {
    items: samples.map((sample) => ({ ...sample, value: goldRates[sample.value]!.value })),
    errorTerms: errorTerms.filter(({ weight }) => weight > 0),
  }
}

const countSamples = ({ values, droppedCount = 0 }: ProbeScores): number => values.length + droppedCount

/**
 * Returns the mean of the kept samples. Clusters weigh equally before the filter, and so do the probes of a cluster.
 * `scores` is in the order of `group.probes`.
 */
export function createScoredRow(
  scores: readonly ProbeScores[],
  group: ProbeGroup,
  { isFixed, range }: { isFixed: boolean; range: Readonly<Interval> },
): SeedRow {
  const samples = scores.flatMap((probe, i) => {
    const clusterIndex = group.clusterIndices[i]!
    const weight = 1 / countSamples(probe) / group.clusterSizes[clusterIndex]!
    return probe.values.map((value, k) => ({ value, weight, clusterIndex, gold: probe.gold?.[k] ?? null }))
  })
  const isClustered =
    !isFixed && new Set(samples.map(({ clusterIndex }) => clusterIndex)).size < samples.length
  const { items, errorTerms } = scores.some(({ gold }) => gold)
    ? correctWithGold(samples, isClustered ? group : undefined)
    : { items: samples, errorTerms: [] as Term[] }
  // On fixed probes, repeated samples are the only random draws, and they are independent.
  if (isFixed && scores.some((probe) => countSamples(probe) > 1))
    errorTerms.push({ cell: createIndependentCell(items, range), weight: 1 })

  const mean = computeWeightedMean(items, group.stratum.clusterCount, 1)
  const values = Float64Array.from(scores, (probe) =>
    probe.values.length > 0 ? computeSum(probe.values) / probe.values.length : Number.NaN,
  )
  return { ...mean, values, isSaturated: false, errorTerms }
}
