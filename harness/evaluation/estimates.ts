import type { SampleSizeAdvice, Estimate, Interval } from '../stats/types.ts'
import type { EstimateResult } from '../schema/result.ts'

const toFiniteOrNull = (value: number): number | null => (Number.isFinite(value) ? value : null)

export const serializeInterval = ([low, high]: Interval): EstimateResult['interval'] => [
  toFiniteOrNull(low),
  toFiniteOrNull(high),
]

function describeSeedScope({ seeds, seedScope }: Estimate): string {
  if (seedScope === 'each') return `each of ${seeds.length} seeds`
  if (seedScope === 'recipe') return `mean over ${seeds.length} seeds, assumed normal`
  if (seeds.length === 0) return 'these weights'
  return `${seeds.length === 1 ? 'seed' : 'seeds'} ${seeds.join(' and ')} only`
}

function describeScope(estimate: Estimate): string {
  const { singleRuns = [], unpairedSeeds, population } = estimate
  return [
    describeSeedScope(estimate),
    ...singleRuns.map(
      ({ arm, seed }) =>
        `with a single run${arm ? ` of ${arm}` : ''}${seed === undefined ? '' : ` (seed ${seed})`}`,
    ),
    ...(unpairedSeeds ? [`unpaired seed ${unpairedSeeds.join(' and ')} excluded`] : []),
    ...(population === 'fixed' ? ['these very probes'] : []),
  ].join(', ')
}

/** Converts an estimate to its form in a result. JSON has no infinity, so an unbounded end becomes null. */
export function toEstimateResult(estimate: Estimate, unit: string): Omit<EstimateResult, 'measure'> {
  const { level, method, effect, count, probes, clusters, seeds, variance, signFlip } = estimate
  const { quantity, population, seedScope, singleRuns, unpairedSeeds, runNoiseInterval } = estimate
  return {
    unit,
    estimate: toFiniteOrNull(estimate.estimate),
    interval: serializeInterval(estimate.interval),
    level,
    method,
    quantity,
    effect: effect && Number.isFinite(effect.value) ? effect : undefined,
    count,
    probes,
    clusters,
    seeds,
    scope: describeScope(estimate),
    population,
    seedScope,
    singleRuns,
    unpairedSeeds,
    perSeed: estimate.perSeed?.map((seedEstimate) => ({
      ...seedEstimate,
      estimate: toFiniteOrNull(seedEstimate.estimate),
      interval: serializeInterval(seedEstimate.interval),
    })),
    runNoiseInterval: runNoiseInterval && serializeInterval(runNoiseInterval),
    variance,
    signFlip,
  }
}

/** Returns text such as "about 230 probes", or undefined if no sample size is sufficient. */
export function describeRequiredSampleSize({ probes, seeds }: SampleSizeAdvice = {}): string | undefined {
  const sizes = [probes && `${probes} probes`, seeds && `${seeds} seeds`].filter(Boolean)
  return sizes.length > 0 ? `about ${sizes.join(' and ')}` : undefined
}
