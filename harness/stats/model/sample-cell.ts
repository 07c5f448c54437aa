import { computeSum } from '../../util/collections.ts'
import { ClaimcheckError, formatTruncatedList } from '../../util/errors.ts'
import { addScaled, findMinMax, computeMean } from '../math.ts'
import type { Interval, Quantity, Sample } from '../types.ts'
import { type SampleCell, scaleTerms, type SeedRow } from './cell-types.ts'
import { computeClusterMeans, type ProbeGroup, type SampleLayout } from './layout.ts'
import { createScoredRow } from './scored-row.ts'

export type QuantityLeaf = Extract<Quantity, { sample: Sample }>

/** A row of log-probabilities or log-odds is saturated if its median exceeds this, in nats. */
export const SATURATION_THRESHOLD = -0.5

export function validateSampleShape({ probes, clusters, seeds, ...sample }: Sample): void {
  if (probes.length === 0)
    throw new ClaimcheckError('EMPTY_SAMPLE', 'A measure requires at least one probe; got 0.')
  if (new Set(seeds).size < seeds.length)
    throw new ClaimcheckError('DUPLICATE_SEED', `seeds must be unique; got ${seeds.join(', ')}.`)
  const rowCount = Math.max(1, seeds.length)
  const values = sample.scores ?? sample.values
  if (clusters.length !== probes.length)
    throw new ClaimcheckError(
      'SAMPLE_SHAPE_MISMATCH',
      `Expected ${probes.length} cluster ids (one per probe), but got ${clusters.length}.`,
    )
  if (values.length !== rowCount || values.some((row) => row.length !== probes.length))
    throw new ClaimcheckError(
      'SAMPLE_SHAPE_MISMATCH',
      `Expected ${rowCount} × ${probes.length} values (seeds × probes), but got rows of length ${formatTruncatedList(values.map((row) => `${row.length}`))}.`,
    )
}

const VALUE_CONSTRAINTS = {
  binary: { description: '0 or 1', isValid: (value: number) => value === 0 || value === 1 },
  unit: {
    description: 'in [0, 1]',
    isValid: (value: number) => Number.isFinite(value) && value >= 0 && value <= 1,
  },
  logProb: { description: 'a finite number', isValid: Number.isFinite },
  logOdds: { description: 'a finite number', isValid: Number.isFinite },
  real: { description: 'a finite number', isValid: Number.isFinite },
}

export function validateSampleValues({
  kind,
  sample: { probes, seeds, values, scores, support, range },
}: QuantityLeaf): void {
  const { description, isValid } = range
    ? {
        description: `a finite number in the declared range [${range.join(', ')}]`,
        isValid: (value: number) => Number.isFinite(value) && value >= range[0] && value <= range[1],
      }
    : VALUE_CONSTRAINTS[kind === 'count' ? 'binary' : support]
  const violations: string[] = []
  const validateValue = (value: number, i: number, seedIndex: number): void => {
    if (!isValid(value))
      violations.push(`${probes[i]} is ${value}${seeds.length > 1 ? ` at seed ${seeds[seedIndex]}` : ''}`)
  }
  for (const [seedIndex, row] of (scores ?? values).entries())
    for (let i = 0; i < row.length; i++) {
      const entry = row[i]!
      if (typeof entry === 'number') validateValue(entry, i, seedIndex)
      else for (const value of entry.values) validateValue(value, i, seedIndex)
    }
  if (violations.length > 0)
    throw new ClaimcheckError(
      'INVALID_SAMPLE_VALUE',
      `Every value must be ${description}, but ${formatTruncatedList(violations)}.`,
    )
}

export interface SampleCellOptions {
  id: number
  isExact: boolean
  /** The subset of the sample's seeds to use. */
  seeds: readonly number[]
}

export function createSampleCell(
  leaf: QuantityLeaf,
  { group, columns }: SampleLayout,
  options: SampleCellOptions,
): SampleCell {
  const { kind, sample } = leaf
  const { support, arm } = sample
  const computeStatistic = leaf.kind === 'statistic' ? leaf.of : kind === 'count' ? computeSum : computeMean
  const seeds = options.seeds.toSorted((a, b) => a - b)
  const rowIndices = seeds.length > 0 ? seeds.map((seed) => sample.seeds.indexOf(seed)) : [0]
  const rows = rowIndices.map((rowIndex): SeedRow => {
    const scores = sample.scores?.[rowIndex]
    if (scores) {
      const sortedScores = Array.from(columns, (column) => scores[column]!)
      return createScoredRow(sortedScores, group, { isFixed: options.isExact, range: getRange(leaf, 0) })
    }
    const row = sample.values[rowIndex]!
    const values = new Float64Array(columns.length)
    for (let i = 0; i < values.length; i++) values[i] = row[columns[i]!]!
    const clusterMeans = computeClusterMeans(group, values)
    // Clusters have equal weight: otherwise a rare large cluster moves the mean and is absent from most samples.
    const clusterMean = computeSum(clusterMeans) / group.clusterCount
    // Pass a copy, because a custom statistic may sort its argument.
    const value = kind === 'mean' ? clusterMean : computeStatistic(values.slice())
    if (!Number.isFinite(value))
      throw new ClaimcheckError('NON_FINITE_STATISTIC', `The ${kind} must be a finite number; got ${value}.`)
    const scale = clusterMeans.length / group.clusterCount
    return {
      values,
      value,
      ...findMinMax(values),
      isSaturated:
        (support === 'logProb' || support === 'logOdds') && hasSaturatedMedian(group, clusterMeans),
      errorTerms: [],
      influence: clusterMeans.map((mean, c) =>
        group.clusterSizes[c]! > 0 ? (mean - clusterMean) * scale : 0,
      ),
    }
  })
  const averaged = averageRows(rows)
  const unpairedSeeds = sample.seeds.filter((seed) => !seeds.includes(seed))
  const range = getRange(leaf, averaged.max)
  return {
    ...options,
    kind,
    support,
    range,
    hasGold: sample.scores?.some((row) => row.some(({ gold }) => gold)),
    arm,
    group,
    seeds,
    unpairedSeeds,
    rows,
    computeStatistic,
    ...averaged,
  }
}

function hasSaturatedMedian({ clusterSizes, clusterCount }: ProbeGroup, clusterMeans: Float64Array): boolean {
  let saturatedCount = 0
  for (let c = 0; c < clusterSizes.length; c++)
    if (clusterSizes[c]! > 0 && clusterMeans[c]! > SATURATION_THRESHOLD) saturatedCount++
  return 2 * saturatedCount >= clusterCount
}

function getRange(
  { kind, sample: { support, range, probes } }: QuantityLeaf,
  maximum: number,
): Readonly<Interval> {
  if (kind === 'count') return [0, probes.length]
  if (kind === 'statistic') return [-Infinity, Infinity]
  // Rounding can make a log-probability slightly positive.
  if (support === 'logProb') return [-Infinity, Math.max(0, maximum)]
  return support === 'binary' || support === 'unit' ? [0, 1] : (range ?? [-Infinity, Infinity])
}

function averageRows(rows: readonly SeedRow[]): SeedRow {
  if (rows.length === 1) return rows[0]!
  const averageArrays = (getArray: (row: SeedRow) => Float64Array): Float64Array => {
    const total = new Float64Array(getArray(rows[0]!).length)
    for (const row of rows) addScaled(total, getArray(row), 1)
    return total.map((value) => value / rows.length)
  }
  return {
    min: Math.min(...rows.map(({ min }) => min)),
    max: Math.max(...rows.map(({ max }) => max)),
    isSaturated: rows.some(({ isSaturated }) => isSaturated),
    values: averageArrays(({ values }) => values),
    influence: averageArrays(({ influence }) => influence),
    weighting: rows[0]!.weighting && {
      clusterWeights: averageArrays(({ weighting }) => weighting!.clusterWeights),
      maxWeight: computeMean(rows.map(({ weighting }) => weighting!.maxWeight)),
      clusterCount: Math.min(...rows.map(({ weighting }) => weighting!.clusterCount)),
    },
    errorTerms: rows.flatMap(({ errorTerms }) => scaleTerms(errorTerms, 1 / rows.length)),
    value: computeMean(rows.map((row) => row.value)),
  }
}
