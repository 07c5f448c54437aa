import type { Quantity, Sample, HypothesisTest } from '../../harness/stats/index.ts'

export const createIds = (count: number, prefix = 'q') =>
  Array.from({ length: count }, (_, i) => prefix + String(i).padStart(4, '0'))

/** Creates a sample. A single row has no seeds, and several rows get the seeds 1, 2, … */
export function createSample(
  values: ArrayLike<number> | ArrayLike<number>[],
  support: Sample['support'],
  overrides: Partial<Sample> = {},
): Sample {
  const rows = (typeof values[0] === 'object' ? values : [values]) as ArrayLike<number>[]
  const probes = overrides.probes ?? createIds(rows[0].length)
  const seeds = rows.length > 1 ? rows.map((_, index) => index + 1) : []
  return { probes, clusters: probes, seeds, values: rows, support, ...overrides }
}

export const createBinaryValues = (successCount: number, probeCount: number) =>
  Array.from({ length: probeCount }, (_, i) => Number(i < successCount))

export const createMean = (...args: Parameters<typeof createSample>): Quantity => ({
  kind: 'mean',
  sample: createSample(...args),
})
export const createRate = (successCount: number, probeCount: number, overrides?: Partial<Sample>) =>
  createMean(createBinaryValues(successCount, probeCount), 'binary', overrides)

// These mirror the spec builders of the same names.
export const minus = (left: Quantity, right: Quantity): Quantity => ({ kind: 'difference', left, right })
export const over = (left: Quantity, right: Quantity): Quantity => ({ kind: 'ratio', left, right })

export const between = (low: number, high: number, closed = false): HypothesisTest => ({
  kind: 'region',
  region: { low, high, closed },
})
export const above = (low: number) => between(low, Infinity)
export const below = (high: number) => between(-Infinity, high)
export const within = (margin: number) => between(-margin, margin, true)
export const never = (tolerance = 0.1): HypothesisTest => ({ kind: 'every', value: 0, tolerance })
export const always = (tolerance = 0.1): HypothesisTest => ({ kind: 'every', value: 1, tolerance })
