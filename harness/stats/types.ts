import type { INTERVAL_METHODS } from './interval-methods.ts'

/** The scores of one probe's samples, at one seed. */
export interface ProbeScores {
  /** The scores of the samples that a filter kept. */
  values: readonly number[]
  /** The number of samples that the filter dropped. */
  droppedCount?: number
  /** For each of `values`, which must then be 0 or 1: the true label, or null if the sample has none. */
  gold?: readonly (number | null)[]
}

/** One value per seed and probe. */
export interface Sample {
  probes: readonly string[]
  /** The cluster id of each probe. A cluster's probes are resampled together, in every sample that contains it. */
  clusters: readonly string[]
  /** The training seeds. Empty for a model that has none, such as the base model. */
  seeds: readonly number[]
  /** One row per seed (a single row if `seeds` is empty) and one column per probe. */
  values: readonly ArrayLike<number>[]
  /** Replaces `values` in a mean whose probes have several samples, dropped samples or gold labels. */
  scores?: readonly (readonly ProbeScores[])[]
  /** The domain of a value: 0 or 1, [0, 1], a log-probability, log-odds, or any number in `range`. */
  support: 'binary' | 'unit' | 'logProb' | 'logOdds' | 'real'
  /** The declared domain of a `real` value. Either end may be infinite. */
  range?: Readonly<Interval>
  /** Identifies the measurement. Samples with equal `source` and values are one variable, so they can cancel. */
  source?: string
  /** The name of the trained arm or adapter. Absent for a base model. */
  arm?: string
  /** True if values are random draws, which have sampling error even on a fixed probe set. */
  stochastic?: boolean
}

export type Quantity =
  | { kind: 'mean'; sample: Sample }
  /** The number of probes with value 1. It is a census, so it has no sampling error. */
  | { kind: 'count'; sample: Sample }
  | { kind: 'statistic'; sample: Sample; of: (values: Float64Array) => number }
  | { kind: 'difference' | 'ratio'; left: Quantity; right: Quantity }

/** The values that a criterion accepts. An unbounded end is ±Infinity. */
export interface Region {
  low: number
  high: number
  /** True if the region includes `low` and `high`. */
  closed: boolean
}

export type HypothesisTest =
  | { kind: 'region'; region: Region }
  /**
   * Every observation equals `value`. One exception refutes it, and the exact bound must be within
   * `tolerance`.
   */
  | { kind: 'every'; value: 0 | 1; tolerance: number }

export type Method = (typeof INTERVAL_METHODS)[number]

export interface StatsOptions {
  /**
   * The confidence level of two-sided intervals, at least 0.5 and below 1.
   * @defaultValue 0.95
   */
  level?: number
  /**
   * The method that computes the interval. `auto` selects the calibrated method for the quantity.
   * @defaultValue 'auto'
   */
  method?: Method
  /**
   * The number of bootstrap resamples, at least 100.
   * @defaultValue 10,000, or up to 1,000,000 if `level` exceeds 0.998
   */
  draws?: number
  /**
   * Selects whether a claim over several seeds is about each seed that ran (`each`) or about the recipe's
   * mean over seeds (`recipe`).
   * @defaultValue `each`, plus a test against run-to-run noise when trained arms are compared
   */
  scope?: SeedScope
  /**
   * Selects whether the probes are a random sample of a population (`sampled`) or the entire population
   * (`fixed`).
   * @defaultValue 'sampled'
   */
  population?: Population
  /**
   * The maximum `unseenSeedBound` with which a claim can hold. A larger bound makes the claim inconclusive.
   * @defaultValue no limit
   */
  unseenSeedBound?: number
}

export type SeedScope = 'recipe' | 'each'
export type Population = 'sampled' | 'fixed'

/** The population quantity that an interval bounds. */
export interface Estimand {
  statistic: 'mean' | 'count' | 'custom'
  /** The unit that has equal weight. */
  weighting: 'probe' | 'cluster'
  /** How values beyond `limits` are counted. No observed value is beyond them. */
  clipping: 'none' | 'floored' | 'winsorised'
  /** Absent if the limits differ between seeds or probe sets, or for a ratio. */
  limits?: Interval
}

export interface SeedEstimate {
  seed: number
  estimate: number
  interval: Interval
  /** This seed's `Estimand.limits`. */
  limits?: Interval
  /** This seed's verdict, before any correction for multiple comparisons. */
  verdict?: Verdict
}

/** An unbounded end is ±Infinity. */
export type Interval = [low: number, high: number]

/** Why the data give no confidence bound. */
export type UnboundedReason = 'tooFewClusters' | 'zeroVariance' | 'zeroDenominator'

export interface Estimate {
  estimate: number
  interval: Interval
  level: number
  /** The display name of the method, such as "Clopper-Pearson" or "studentised bootstrap". */
  method: string
  /** Why the interval is unbounded: the distinct reasons over all seeds. Absent if a bound was computed. */
  unboundedReasons?: UnboundedReason[]
  quantity: Estimand
  population: Population
  /** For a rate at one seed: the number of probes with value 1. */
  count?: number
  effect?: { name: 'dz' | 'd' | 'h'; value: number }
  probes: number
  clusters: number
  seeds: number[]
  /** Present only with several seeds. */
  seedScope?: SeedScope
  /** Present only with several seeds. */
  perSeed?: SeedEstimate[]
  /** Arms that have one run while others have several seeds. The estimate is conditional on that run. */
  singleRuns?: { arm?: string; seed?: number }[]
  /** Seeds that are excluded because another arm lacks them. */
  unpairedSeeds?: number[]
  /** For a comparison of trained arms: Student's t interval across seeds. `interval` contains it. */
  runNoiseInterval?: Interval
  /** With several seeds: the variance components of the estimate, as proportions that sum to 1. */
  variance?: { seeds: number; probes: number }
  /** True if the per-seed estimates include both positive and negative values. */
  signFlip?: boolean
}

export type Verdict = 'holds' | 'refuted' | 'inconclusive'

/**
 * The total sample size that would probably decide a claim. If both fields are set, both are required. If
 * neither is, no sample size would decide it.
 */
export interface SampleSizeAdvice {
  probes?: number
  seeds?: number
}

export interface HypothesisTestResult extends Estimate {
  verdict: Verdict
  /** Observations that refute an `every` test. */
  exceptions?: { probe: string; seed?: number }[]
  /** Seeds whose point estimate fails the test. */
  dissentingSeeds?: number[]
  /** With several seeds: an upper confidence bound on the proportion of other seeds that fail the test. */
  unseenSeedBound?: number
  /** Present only if the verdict is inconclusive. */
  advice?: SampleSizeAdvice
}

/** One cell's current and baseline samples. */
export interface SamplePair {
  now: Sample
  before: Sample
  /** The equivalence margin: the largest absolute change that is negligible. */
  tolerance: number
}

/** The estimate of `now` minus `before`, with its classification. */
export interface PairComparison extends Estimate {
  status: 'moved' | 'unchanged' | 'undecided'
}
