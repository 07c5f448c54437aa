import { computeMoments } from '../../harness/stats/math.ts'
import {
  createScenarios,
  listSeeds,
  type ScenarioOptions,
  type SimulatedScenario,
  createClusterDesign,
  createProbeDesigns,
  createSeedDesign,
} from './scenario-builder.ts'
import {
  addOutliers,
  simulateUnpairedDifference,
  createBernoulli,
  type Design,
  exponential,
  logNormal,
  createLogLogitNormal,
  createNormal,
  simulatePairedDifference,
  createLogitNormal,
  simulateRatio,
  simulateRatioDifference,
  simulateSeedRates,
  type ScoreDistribution,
  createDistribution,
  simulateScoresByClusterSize,
  simulateMean,
  simulateStatistic,
} from './simulators.ts'

/** Tail inflation widens the intervals of skewed scores. */
const SKEWED = { maxRelativeWidth: 4 }
/** The ideal interval ignores the extra run-to-run noise of a single run or of unpaired seeds. */
const COMPARISON = { maxRelativeWidth: 4 }
const RECIPE: ScenarioOptions = { options: { scope: 'recipe' }, maxRelativeWidth: 1.8 }

const formatRate = (rate: number) => `${Math.round(rate * 100)}%`
const createMeans = (
  label: string,
  values: ScoreDistribution,
  designs: Design[],
  options?: ScenarioOptions,
) => createScenarios(label, designs, (design) => simulateMean(values, design), options)
const createRates = (rate: number, designs: Design[], options?: ScenarioOptions) =>
  createMeans(`rate ${formatRate(rate)}`, createBernoulli(rate), designs, options)
const createPairedRates = (
  a: number,
  b: number,
  designs: Design[],
  options?: ScenarioOptions,
  correlation?: number,
) =>
  createScenarios(
    `${formatRate(a)} − ${formatRate(b)}`,
    designs,
    (design) => simulatePairedDifference(createBernoulli(a), createBernoulli(b), design, correlation),
    options,
  )

const computeMedian = (values: Float64Array) =>
  (values.sort()[(values.length - 1) >> 1] + values[values.length >> 1]) / 2
const computeSd = (values: Float64Array) =>
  Math.sqrt((computeMoments(values).second * values.length) / (values.length - 1))
const [nearCeiling, atCeiling] = [createLogLogitNormal(3, 1.5), createLogLogitNormal(8, 3)]
const perfect = createDistribution('logProb', () => 0)
const unsaturated = createLogLogitNormal(-5, 1)
const baseLogProb = createLogLogitNormal(-22, 2)
const grades = addOutliers(
  createDistribution('real', (z) => Math.min(100, Math.round(90 + 5 * z))),
  0.03,
  5,
)
const rareLargeClusters = createClusterDesign(100, ...Array(49).fill(1), 51)

export const scenarios: Record<string, SimulatedScenario[]> = {
  Rates: [
    ...createRates(0, createProbeDesigns(50)),
    ...createRates(0.01, createProbeDesigns(50, 500)),
    ...createRates(0.05, createProbeDesigns(10, 50)),
    ...createRates(0.26, createProbeDesigns(10, 50, 500)),
    ...createRates(0.5, createProbeDesigns(20, 200)),
    ...createRates(0.9, createProbeDesigns(30)),
    ...createRates(0.98, createProbeDesigns(100)),
    ...createRates(1, createProbeDesigns(10)),
    ...createPairedRates(0.5, 0.5, createProbeDesigns(10, 50)),
    ...createPairedRates(0.3, 0.26, createProbeDesigns(200), {}, 0.95),
    ...createPairedRates(0.26, 0, createProbeDesigns(50)),
    ...createPairedRates(1, 0.02, createProbeDesigns(50)),
    ...createPairedRates(1, 0.96, createProbeDesigns(100)),
    ...createScenarios(
      '40% − 10% of 20 others',
      createProbeDesigns(50),
      (design) =>
        simulateUnpairedDifference(
          simulateMean(createBernoulli(0.4), design),
          simulateMean(createBernoulli(0.1), { ...design, prefix: 'r' }),
        ),
      { sizes: [{}, { clusterCount: 20 }] },
    ),
    ...createScenarios('rate − probability', createProbeDesigns(50), (design) =>
      simulatePairedDifference(createBernoulli(0.74), createLogitNormal(1, 3), design, -0.9),
    ),
  ],
  Scores: [
    ...createMeans('normal', createNormal(), createProbeDesigns(10, 20, 50, 500)),
    ...createMeans('exponential', exponential, createProbeDesigns(10, 20, 50, 200), SKEWED),
    ...createMeans('log-normal', logNormal, createProbeDesigns(10, 20, 50, 500, 2500), SKEWED),
    ...createScenarios(
      'exponential − normal',
      createProbeDesigns(20),
      (design) => simulatePairedDifference(exponential, createNormal(), design),
      SKEWED,
    ),
    ...createScenarios(
      'log-normal − log-normal',
      createProbeDesigns(20),
      (design) => simulatePairedDifference(logNormal, logNormal, design),
      SKEWED,
    ),
    ...createScenarios(
      'normal − wider normal of 10 others',
      createProbeDesigns(50),
      (design) =>
        simulateUnpairedDifference(
          simulateMean(createNormal(), design),
          simulateMean(createNormal(0, 3), { ...design, prefix: 'r' }),
        ),
      { sizes: [{}, { clusterCount: 10 }] },
    ),
    ...createMeans(
      'log-probability near -5 with 2% at -50',
      addOutliers(unsaturated, 0.02, -50),
      createProbeDesigns(50),
      SKEWED,
    ),
    ...createMeans(
      '0 to 100 with rare lows, range declared',
      { ...grades, range: [0, 100] },
      createProbeDesigns(50),
    ),
    ...createMeans('0 to 100 with rare lows, no range', grades, createProbeDesigns(50), SKEWED),
  ],
  'Saturated scores': [
    ...createMeans('probability near 1', createLogitNormal(8, 3), createProbeDesigns(10, 50, 500)),
    ...createMeans('probability near 0 or 1', createLogitNormal(-2, 5), createProbeDesigns(20)),
    ...createMeans('log-probability near 0', nearCeiling, createProbeDesigns(10, 50)),
    ...createMeans('log-probability at 0 with rare drops', atCeiling, createProbeDesigns(10, 50, 500)),
    ...createMeans('log-probability exactly 0', perfect, createProbeDesigns(50)),
    ...createMeans(
      'log-probability 0 with 2% at -20',
      addOutliers(perfect, 0.02, -20),
      createProbeDesigns(50),
    ),
    ...createMeans(
      'log-probability 0 with 7% at -20',
      addOutliers(perfect, 0.07, -20),
      createProbeDesigns(50),
    ),
    ...createScenarios('gain at the ceiling', createProbeDesigns(50), (design) =>
      simulatePairedDifference(atCeiling, baseLogProb, design),
    ),
    ...createScenarios(
      'two saturated arms, one drops 10 nats on 3%',
      createProbeDesigns(50),
      (design) => simulatePairedDifference(addOutliers(atCeiling, 0.03, -10), atCeiling, design, 1),
      { maxRelativeWidth: 2 },
    ),
  ],
  Clusters: [
    ...createRates(0.26, [
      createClusterDesign(50, 5),
      createClusterDesign(200, 1, 1, 1, 17),
      rareLargeClusters,
    ]),
    ...createRates(0.03, [createClusterDesign(200, 4)]),
    ...createPairedRates(0.5, 0.3, [createClusterDesign(100, 4)]),
    ...createMeans('normal', createNormal(), [
      createClusterDesign(50, 5),
      createClusterDesign(100, 1, 1, 1, 17),
      rareLargeClusters,
    ]),
    ...createMeans('exponential', exponential, [createClusterDesign(100, 2, 8)], SKEWED),
    ...createMeans('log-probability at 0 with rare drops', atCeiling, [createClusterDesign(100, 2, 8)]),
    ...createScenarios('rate 10%, but 90% in rare large clusters', [rareLargeClusters], (design) =>
      simulateScoresByClusterSize(createBernoulli(0.1), createBernoulli(0.9), design),
    ),
    ...createScenarios('normal, but 3 higher in rare large clusters', [rareLargeClusters], (design) =>
      simulateScoresByClusterSize(createNormal(), createNormal(3), design),
    ),
  ],
  'Ratios and statistics': [
    ...createScenarios('ratio of normals', createProbeDesigns(10, 50), (design) =>
      simulateRatio(createNormal(24, 3), createNormal(14, 4), design),
    ),
    ...createScenarios('ratio, denominator near 0', createProbeDesigns(20), (design) =>
      simulateRatio(createNormal(2), createNormal(0.8), design),
    ),
    ...createScenarios(
      'ratio of skewed scores',
      createProbeDesigns(20),
      (design) => simulateRatio(logNormal, exponential, design),
      SKEWED,
    ),
    ...createScenarios('ratio of rates', createProbeDesigns(50), (design) =>
      simulateRatio(createBernoulli(0.1), createBernoulli(0.6), design),
    ),
    ...createScenarios('difference of ratios', createProbeDesigns(20), (design) =>
      simulateRatioDifference(
        [createNormal(24, 3), createNormal(14, 4), createNormal(26, 2), createNormal(21, 2)],
        design,
      ),
    ),
    ...createScenarios(
      'median of exponential',
      createProbeDesigns(10, 30),
      (design) => simulateStatistic(exponential, computeMedian, design),
      SKEWED,
    ),
    ...createScenarios('standard deviation of normal', createProbeDesigns(50), (design) =>
      simulateStatistic(createNormal(), computeSd, design),
    ),
  ],
  'Each seed': [
    ...createMeans(
      'normal',
      createNormal(),
      [
        createSeedDesign(2, 0),
        createSeedDesign(2, 0.4),
        createSeedDesign(3, 0.4, 10),
        createSeedDesign(10, 0, 20),
      ],
      { maxRelativeWidth: 1.8 },
    ),
    ...createMeans('exponential', exponential, [createSeedDesign(3, 0.1, 20)], SKEWED),
    ...createMeans('log-probability at 0 with rare drops', atCeiling, [createSeedDesign(5, 0.1)]),
    ...createRates(0.26, [
      createSeedDesign(2, 0.1),
      createSeedDesign(5, 0),
      createSeedDesign(10, 0.4),
      { ...createClusterDesign(60, 3), seeds: 5, seedShare: 0.1 },
    ]),
    ...createRates(0.95, [createSeedDesign(2, 0.4, 200)]),
    ...createScenarios('rate 95% in 9 seeds of 10, else 5%', [createSeedDesign(5, 0)], (design) =>
      simulateSeedRates((u) => (u < 0.9 ? 0.95 : 0.05), design),
    ),
    ...createScenarios('rate 95% in 6 seeds of 10, else 5%', [createSeedDesign(3, 0)], (design) =>
      simulateSeedRates((u) => (u < 0.6 ? 0.95 : 0.05), design),
    ),
    ...createScenarios(
      'rate 50% in 1 seed of 5, else 0',
      [createSeedDesign(5, 0), createSeedDesign(10, 0)],
      (design) => simulateSeedRates((u) => (u < 0.2 ? 0.5 : 0), design),
    ),
    ...createPairedRates(0.5, 0.26, [createSeedDesign(3, 0.1), createSeedDesign(5, 0.1)], COMPARISON),
    ...createScenarios(
      'normal − base model',
      [createSeedDesign(3, 0.1)],
      (design) =>
        simulateUnpairedDifference(
          simulateMean(createNormal(1), design),
          simulateMean(createNormal(), { probes: design.probes }),
        ),
      { sizes: [{}, { seeds: [] }] },
    ),
    ...createScenarios(
      'normal − 1 seed of an arm 3 times as variable',
      [createSeedDesign(5, 0.1)],
      (design) =>
        simulateUnpairedDifference(
          simulateMean(createNormal(), design),
          simulateMean(createNormal(0, 3), design),
        ),
      { ...COMPARISON, sizes: [{}, { seeds: [42] }] },
    ),
    ...createScenarios(
      'normal − normal of 3 other seeds',
      [createSeedDesign(5, 0.1)],
      (design) => simulatePairedDifference(createNormal(1), createNormal(), design),
      { ...COMPARISON, sizes: [{}, { seeds: listSeeds(3, 11) }] },
    ),
    ...createScenarios(
      'normal − normal of its first 4 seeds',
      [createSeedDesign(5, 0.4)],
      (design) => simulatePairedDifference(createNormal(1), createNormal(), design),
      { ...COMPARISON, sizes: [{}, { seeds: listSeeds(4) }] },
    ),
  ],
  Recipe: [
    ...createMeans(
      'normal',
      createNormal(),
      [
        createSeedDesign(2, 0.02),
        createSeedDesign(2, 0.4),
        createSeedDesign(3, 0.1),
        createSeedDesign(5, 0.4),
        createSeedDesign(10, 0.1, 20),
        createSeedDesign(3, 0.02, 500),
      ],
      RECIPE,
    ),
    ...createMeans('exponential', exponential, [createSeedDesign(3, 0.1, 20), createSeedDesign(5, 0.4)], {
      ...RECIPE,
      ...SKEWED,
    }),
    ...createMeans('log-probability near 0', nearCeiling, [createSeedDesign(5, 0.1)], RECIPE),
    ...createRates(
      0.26,
      [
        createSeedDesign(2, 0.4),
        createSeedDesign(3, 0.4),
        createSeedDesign(5, 0.1),
        createSeedDesign(10, 0.4),
      ],
      RECIPE,
    ),
    ...createRates(0.05, [createSeedDesign(3, 0.4), createSeedDesign(5, 0.4, 200)], RECIPE),
    ...createPairedRates(0.5, 0.26, [createSeedDesign(3, 0.4), createSeedDesign(5, 0.1)], RECIPE),
    ...createScenarios(
      'normal − 1 seed of an arm 3 times as variable',
      [createSeedDesign(5, 0.1)],
      (design) =>
        simulateUnpairedDifference(
          simulateMean(createNormal(), design),
          simulateMean(createNormal(0, 3), design),
        ),
      { ...RECIPE, ...COMPARISON, sizes: [{}, { seeds: [42] }] },
    ),
    ...createScenarios(
      'ratio of normals',
      [createSeedDesign(3, 0.1, 20)],
      (design) => simulateRatio(createNormal(24, 3), createNormal(14, 2), design),
      RECIPE,
    ),
  ],
}
