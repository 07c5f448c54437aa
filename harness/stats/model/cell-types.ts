import type { Interval, Sample } from '../types.ts'
import type { ProbeGroup } from './layout.ts'

/** The weights of the clusters in a mean over kept samples. */
export interface ClusterWeighting {
  /** One weight per cluster of the stratum, scaled to a mean of 1. */
  clusterWeights: Float64Array
  /** The weight that an unseen cluster could have, on the same scale. */
  maxWeight: number
  /** The number of clusters with a positive weight. */
  clusterCount: number
}

/** A cell's data at one seed. */
export interface SeedRow {
  /** One value per probe, in the order of `ProbeGroup.probes`. */
  values: Float64Array
  value: number
  min: number
  max: number
  isSaturated: boolean
  /**
   * The empirical influence value of each cluster on the mean. To first order, the error of the mean is their
   * average.
   */
  influence: Float64Array
  /** Present if the row was built from `Sample.scores`. */
  weighting?: ClusterWeighting
  /** Estimates that `value` depends on, and whose error adds to that from probes: gold rates and repeated samples. */
  errorTerms: Term[]
}

/** A sample's mean, count or statistic, with its probes and seeds in sorted order. */
export interface SampleCell extends SeedRow {
  /** Equal for cells that are the same random variable. */
  id: number
  kind: 'mean' | 'count' | 'statistic'
  support: Sample['support']
  /** The domain of `value`. */
  range: Readonly<Interval>
  /** True if `value` has no sampling error from probes. */
  isExact: boolean
  hasGold?: boolean
  arm?: string
  unpairedSeeds: number[]
  group: ProbeGroup
  seeds: number[]
  /** One row per seed. The cell's `values`, `value` and `influence` are the means over these rows. */
  rows: SeedRow[]
  computeStatistic: (values: Float64Array) => number
}

/** One term of a linear combination of cells. */
export interface Term {
  cell: SampleCell
  weight: number
}

export const scaleTerms = (terms: readonly Term[], scale: number): Term[] =>
  terms.map(({ cell, weight }) => ({ cell, weight: weight * scale }))
