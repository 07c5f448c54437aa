import { comparePairs, type SamplePair, type Sample } from '../../harness/stats/index.ts'
import { DRAW_COUNT } from './coverage.ts'
import { createRandom } from './random.ts'
import {
  validateAtLeast,
  validateAtMost,
  formatPercent,
  type Section,
  type TableRow,
  TRIAL_COUNT,
} from './section.ts'
import {
  createBernoulli,
  createLogLogitNormal,
  createNormal,
  createSampler,
  type ScoreDistribution,
} from './simulators.ts'

const UNCHANGED_DISTRIBUTIONS = [
  createBernoulli(0.26),
  createBernoulli(0.95),
  createNormal(),
  createLogLogitNormal(3, 1.5),
]
/** In standard deviations of one probe's score. */
const INJECTED_EFFECT = 3
/** Numeric noise between two runs of one seed. */
const NUMERIC_NOISE_SD = 0.05

function createRow(
  name: string,
  baselineSeeds: number[],
  currentSeeds: number[],
  seedShare: number,
  minPower: number,
): TableRow {
  const draw = createSampler({ probes: 30, seeds: Math.max(...baselineSeeds, ...currentSeeds), seedShare }, [
    createNormal(),
  ])
  return {
    name,
    run(scale) {
      const [random, trials] = [createRandom(`baseline ${name}`), scale * TRIAL_COUNT]
      const simulateRun = (
        latent: Sample,
        seeds: number[],
        { support, transform }: ScoreDistribution,
      ): Sample => ({
        ...latent,
        support,
        seeds,
        values: seeds.map((seed) =>
          Array.from(latent.values[seed - 1], (z) => transform(z + NUMERIC_NOISE_SD * random.normal())),
        ),
      })
      // With tolerance 0, only the significance test prevents a false positive.
      const createPair = (baseline: ScoreDistribution, current: ScoreDistribution): SamplePair => {
        const [latent] = draw(random)
        return {
          before: simulateRun(latent, baselineSeeds, baseline),
          now: simulateRun(latent, currentSeeds, current),
          tolerance: 0,
        }
      }
      let [falsePositiveCount, detectedCount] = [0, 0]
      for (let trial = 0; trial < trials; trial++) {
        const pairs = [
          createPair(createNormal(), createNormal(INJECTED_EFFECT)),
          ...UNCHANGED_DISTRIBUTIONS.map((score) => createPair(score, score)),
        ]
        const [isDetected, ...falsePositives] = comparePairs(pairs, { draws: DRAW_COUNT }).map(
          ({ status }) => status === 'moved',
        )
        falsePositiveCount += Number(falsePositives.includes(true))
        detectedCount += Number(isDetected)
      }
      return {
        cells: [formatPercent(falsePositiveCount / trials), formatPercent(detectedCount / trials)],
        failures: [
          ...validateAtMost('the family-wise error rate', falsePositiveCount / trials, 0.05),
          ...validateAtLeast('the power', detectedCount / trials, minPower),
        ],
      }
    },
  }
}

export const baselineSection: Section = {
  id: 'baseline',
  columns: ['runs with a false positive, %', 'injected change detected, %'],
  rows: [
    createRow('the same seed again', [1], [1], 0.1, 0.99),
    createRow('the same 3 seeds again, strong effect', [1, 2, 3], [1, 2, 3], 0.4, 0.99),
    createRow('1 seed, then another, strong effect', [1], [2], 0.4, 0),
    createRow('1 seed, then 4 others, moderate effect', [1], [2, 3, 4, 5], 0.1, 0.75),
    createRow('2 seeds, then 2 others, strong effect', [1, 2], [3, 4], 0.4, 0),
    createRow('3 seeds, then 3 others, moderate effect', [1, 2, 3], [4, 5, 6], 0.1, 0.6),
    createRow('5 seeds, then 5 others, strong effect', [1, 2, 3, 4, 5], [6, 7, 8, 9, 10], 0.4, 0.9),
  ],
}
