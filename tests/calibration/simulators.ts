import type { Quantity, Sample } from '../../harness/stats/index.ts'
import { computeNormalCdf, computeNormalQuantile } from '../../harness/stats/math.ts'
import { createIds, minus, over } from '../stats/samples.ts'
import type { Random } from './random.ts'

/** A distribution, defined as a transform of a standard normal variate. */
export interface ScoreDistribution {
  support: Sample['support']
  transform(z: number): number
  range?: Sample['range']
}

export const createDistribution = (
  support: Sample['support'],
  transform: ScoreDistribution['transform'],
): ScoreDistribution => ({ support, transform })

export function createBernoulli(mean: number): ScoreDistribution {
  const threshold = mean === 0 ? -Infinity : mean === 1 ? Infinity : computeNormalQuantile(mean)
  return { support: 'binary', transform: (z) => Number(z < threshold) }
}
export const createNormal = (mean = 0, sd = 1): ScoreDistribution => ({
  support: 'real',
  transform: (z) => mean + sd * z,
})
export const exponential = createDistribution(
  'real',
  (z) => -Math.log(Math.max(1e-300, computeNormalCdf(-z))),
)
export const logNormal = createDistribution('real', Math.exp)
/** A token's probability, and its logarithm, when its logit is normal. */
export const createLogitNormal = (logit: number, sd: number) =>
  createDistribution('unit', (z) => 1 / (1 + Math.exp(-logit - sd * z)))
export const createLogLogitNormal = (logit: number, sd: number) =>
  createDistribution('logProb', (z) => -Math.log1p(Math.exp(-logit - sd * z)))

export interface Design {
  probes: number
  seeds?: number
  /**
   * The proportions of the unit latent variance due to seeds and clusters. The remainder is due to probes and
   * the seed × probe interaction.
   */
  seedShare?: number
  clusterShare?: number
  /** Repeated until every probe is in a cluster. */
  clusterSizes?: number[]
  prefix?: string
}

/** Draws samples that share probes and seeds, and whose latent values have the given `correlation`. */
export function createSampler(
  design: Design,
  scores: ScoreDistribution[],
  correlation = 0.6,
): (random: Random) => Sample[] {
  const { seeds = 1, seedShare = 0, clusterShare = 0, clusterSizes = [1], prefix } = design
  const probes = createIds(design.probes, prefix)
  const clusterIndices: number[] = []
  for (let c = 0; clusterIndices.length < probes.length; c++)
    clusterIndices.push(...Array(clusterSizes[c % clusterSizes.length]).fill(c))
  clusterIndices.length = probes.length
  const shape = {
    probes,
    clusters: clusterIndices.map((c) => probes[c]),
    seeds: Array.from({ length: seeds }, (_, s) => s + 1),
  }
  const remainingShare = 1 - seedShare - clusterShare
  const interactionShare = seeds > 1 ? 0.3 * remainingShare : 0
  const drawEffects = (random: Random, count: number, share: number) =>
    share > 0 ? random.normals(count).map((z) => z * Math.sqrt(share)) : new Float64Array(count)
  const drawLatentValues = (random: Random) => {
    const clusterEffects = drawEffects(random, clusterIndices.at(-1) + 1, clusterShare)
    const probeEffects = drawEffects(random, probes.length, remainingShare - interactionShare)
    return Array.from(drawEffects(random, seeds, seedShare), (seedEffect) =>
      drawEffects(random, probes.length, interactionShare).map(
        (z, p) => z + seedEffect + probeEffects[p] + clusterEffects[clusterIndices[p]],
      ),
    )
  }
  return (random) => {
    const first = drawLatentValues(random)
    const drawCorrelatedValues = () =>
      drawLatentValues(random).map((row, s) =>
        row.map((z, p) => correlation * first[s][p] + Math.sqrt(1 - correlation ** 2) * z),
      )
    return scores.map(({ support, range, transform }, i) => ({
      ...shape,
      support,
      range,
      values: (i === 0 ? first : drawCorrelatedValues()).map((row) => row.map(transform)),
    }))
  }
}

/** Draws a quantity of one design. */
export interface Simulator {
  draw(random: Random): Quantity
}

export const toMeanQuantity = (sample: Sample): Quantity => ({ kind: 'mean', sample })

function createSimulator(
  design: Design,
  scores: ScoreDistribution[],
  build: (...samples: Sample[]) => Quantity,
  correlation?: number,
): Simulator {
  const draw = createSampler(design, scores, correlation)
  return { draw: (random) => build(...draw(random)) }
}

export const simulateMean = (a: ScoreDistribution, design: Design) =>
  createSimulator(design, [a], toMeanQuantity)

export const simulatePairedDifference = (
  a: ScoreDistribution,
  b: ScoreDistribution,
  design: Design,
  correlation?: number,
) => createSimulator(design, [a, b], (x, y) => minus(toMeanQuantity(x), toMeanQuantity(y)), correlation)

export const simulateRatio = (a: ScoreDistribution, b: ScoreDistribution, design: Design) =>
  createSimulator(design, [a, b], (x, y) => over(toMeanQuantity(x), toMeanQuantity(y)))

export const simulateRatioDifference = (
  scores: [ScoreDistribution, ScoreDistribution, ScoreDistribution, ScoreDistribution],
  design: Design,
) =>
  createSimulator(design, scores, (a, b, c, d) =>
    minus(over(toMeanQuantity(a), toMeanQuantity(b)), over(toMeanQuantity(c), toMeanQuantity(d))),
  )

export const simulateStatistic = (
  a: ScoreDistribution,
  computeStatistic: (values: Float64Array) => number,
  design: Design,
) => createSimulator(design, [a], (sample) => ({ kind: 'statistic', sample, of: computeStatistic }))

/** Simulates the difference of two independent draws. They share probe ids only if their prefixes are equal. */
export const simulateUnpairedDifference = (a: Simulator, b: Simulator): Simulator => ({
  draw: (random) => minus(a.draw(random), b.draw(random)),
})

/** Simulates seeds whose rates are `getRate` of a uniform variate. The seeds share the probes' latent effects. */
export function simulateSeedRates(getRate: (uniform: number) => number, design: Design): Simulator {
  const draw = createSampler(design, [createNormal()])
  return {
    draw(random) {
      const [sample] = draw(random)
      const values = sample.values.map((row) =>
        Array.from(row, createBernoulli(Math.min(1, getRate(random.uniform()))).transform),
      )
      return toMeanQuantity({ ...sample, support: 'binary', values })
    },
  }
}

/** Returns a score that is `outlier` on `share` of the probes, and follows `distribution` elsewhere. */
export function addOutliers(
  distribution: ScoreDistribution,
  share: number,
  outlier: number,
): ScoreDistribution {
  const threshold = computeNormalQuantile(share)
  return { ...distribution, transform: (z) => (z < threshold ? outlier : distribution.transform(z)) }
}

/** Returns a simulator in which the probes of multi-probe clusters score as `large`, and the others as `small`. */
export function simulateScoresByClusterSize(
  small: ScoreDistribution,
  large: ScoreDistribution,
  design: Design,
): Simulator {
  const draw = createSampler(design, [createNormal()])
  return {
    draw(random) {
      const [sample] = draw(random)
      const members = Map.groupBy(sample.clusters, (cluster) => cluster)
      const getScore = (column: number) => (members.get(sample.clusters[column]).length > 1 ? large : small)
      const values = sample.values.map((row) => Array.from(row, (z, column) => getScore(column).transform(z)))
      return toMeanQuantity({ ...sample, support: small.support, values })
    },
  }
}
