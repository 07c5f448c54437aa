import {
  combineVerdicts,
  correctRefutations,
  type StatsOptions,
  type Quantity,
  type HypothesisTest,
  type Verdict,
} from '../../harness/stats/index.ts'
import { runHypothesisTest } from '../../harness/stats/hypothesis-test.ts'
import { above, below, between, createIds, createMean, minus } from '../stats/samples.ts'
import { DRAW_COUNT } from './coverage.ts'
import { type Random, createRandom } from './random.ts'
import { createSeedDesign } from './scenario-builder.ts'
import {
  validateAtLeast,
  validateErrorRate,
  formatPercent,
  type Section,
  type TableRow,
  TRIAL_COUNT,
} from './section.ts'
import {
  simulateUnpairedDifference,
  createBernoulli,
  createLogLogitNormal,
  toMeanQuantity,
  createNormal,
  simulatePairedDifference,
  createSampler,
  simulateSeedRates,
  simulateMean,
  type Simulator,
} from './simulators.ts'

type Trial = (random: Random) => boolean

const getVerdict = (quantity: Quantity, test: HypothesisTest, options?: StatsOptions): Verdict =>
  runHypothesisTest(quantity, test, { draws: DRAW_COUNT, ...options }).verdict

const createHoldTrial =
  (simulator: Simulator, test: HypothesisTest, options?: StatsOptions): Trial =>
  (random) =>
    getVerdict(simulator.draw(random), test, options) === 'holds'

/**
 * Creates a row for the rate at which `trial` returns true. It must reach `minRate` if given, and otherwise
 * meet the error target.
 */
const createRow = (name: string, trial: Trial, minRate?: number, trialFraction = 1): TableRow => ({
  name,
  run(scale) {
    const [random, trials] = [createRandom(`decision ${name}`), scale * trialFraction * TRIAL_COUNT]
    const rate = Array.from({ length: trials }, () => trial(random)).filter(Boolean).length / trials
    return minRate === undefined
      ? { cells: [trials, formatPercent(rate)], failures: validateErrorRate('the error rate', rate, trials) }
      : {
          cells: [trials, formatPercent(rate), formatPercent(minRate)],
          failures: validateAtLeast('the power', rate, minRate),
        }
  },
})

function isListRefuted(quantities: Quantity[], test: HypothesisTest): boolean {
  const verdicts = quantities.map((quantity) => getVerdict(quantity, test))
  const corrected = correctRefutations(verdicts, 0.95, (index, level) =>
    getVerdict(quantities[index], test, { level }),
  )
  return combineVerdicts(corrected) === 'refuted'
}

const createListTrial =
  (simulator: Simulator, length: number, test: HypothesisTest): Trial =>
  (random) =>
    isListRefuted(
      Array.from({ length }, () => simulator.draw(random)),
      test,
    )

const createAtLeastTest = (low: number) => between(low, Infinity, true)

function createOrderingTrial(length: number): Trial {
  const draw = createSampler({ probes: 30 }, Array(length).fill(createNormal()))
  return (random) => {
    const terms = draw(random).map(toMeanQuantity)
    return isListRefuted(
      terms.slice(1).map((next, index) => minus(terms[index], next)),
      createAtLeastTest(0),
    )
  }
}

/** The bound is wrong if the claim holds while a larger proportion of seeds fails it. */
function createSeedBoundTrial(seedCount: number, failingProportion: number): Trial {
  const simulator = simulateSeedRates(
    (u) => (u < failingProportion ? 0.3 : 0.95),
    createSeedDesign(seedCount, 0),
  )
  return (random) => {
    const { verdict, unseenSeedBound } = runHypothesisTest(simulator.draw(random), above(0.5))
    return verdict === 'holds' && unseenSeedBound < failingProportion
  }
}

/** Replaces the seeds of the right side of a difference, keeping one row for each. */
const replaceRightSeeds = (simulator: Simulator, seeds: number[]): Simulator => ({
  draw(random) {
    const { left, right } = simulator.draw(random) as {
      left: Quantity
      right: Extract<Quantity, { kind: 'mean' }>
    }
    return minus(
      left,
      toMeanQuantity({ ...right.sample, seeds, values: right.sample.values.slice(0, seeds.length) }),
    )
  },
})

const simulateSameRecipeDifference = (seedCount: number) =>
  simulatePairedDifference(createNormal(), createNormal(), createSeedDesign(seedCount, 0.4, 100), 0)

/** One sampled answer for each of 50 fixed probes, whose success probabilities average 0.5. */
const fixedProbes: Simulator = {
  draw: (random) =>
    createMean(
      createIds(50).map((_, i) => Number(random.uniform() < 0.3 + (0.4 * i) / 49)),
      'binary',
      { stochastic: true },
    ),
}

export const wrongVerdictsSection: Section = {
  id: 'wrong-verdicts',
  columns: ['trials', 'wrong, %'],
  rows: [
    createRow(
      'a true list of 10 means at its boundary is refuted',
      createListTrial(simulateMean(createNormal(), { probes: 30 }), 10, createAtLeastTest(0)),
    ),
    createRow(
      'a true list of 10 rates at its boundary is refuted',
      createListTrial(simulateMean(createBernoulli(0.5), { probes: 100 }), 10, createAtLeastTest(0.5)),
    ),
    createRow(
      'a true list of 4 rates over 5 seeds is refuted',
      createListTrial(simulateMean(createBernoulli(0.5), createSeedDesign(5, 0)), 4, createAtLeastTest(0.5)),
    ),
    createRow('a true ordering of 6 ties is refuted', createOrderingTrial(6)),
    ...[
      [3, 0.72],
      [5, 0.53],
      [17, 0.2],
    ].map(([seedCount, proportion]) =>
      createRow(
        `${seedCount} seeds hold with a bound below the true ${formatPercent(proportion)}% of failing seeds`,
        createSeedBoundTrial(seedCount, proportion),
      ),
    ),
    ...[2, 3, 4, 5].map((seedCount) =>
      createRow(
        `an arm is above another of the same recipe, ${seedCount} seeds`,
        createHoldTrial(simulateSameRecipeDifference(seedCount), above(0)),
      ),
    ),
    createRow(
      'the same, 5 seeds against 1',
      createHoldTrial(replaceRightSeeds(simulateSameRecipeDifference(5), [42]), above(0)),
    ),
    createRow(
      'the same, 3 seeds against 3 others',
      createHoldTrial(replaceRightSeeds(simulateSameRecipeDifference(3), [7, 8, 9]), above(0)),
    ),
    createRow(
      'a sampled rate on fixed probes is above its true value',
      createHoldTrial(fixedProbes, above(0.5), { population: 'fixed' }),
    ),
  ],
}

const twoSeeds = createSeedDesign(2, 0.1)
const saturated = createLogLogitNormal(8, 3)
const baseModel: Simulator = {
  draw: (random) =>
    createMean(
      random.normals(50).map((z) => 2 * z - 22),
      'logProb',
    ),
}
const oneLargeCluster = { probes: 100, clusterSizes: [50, ...Array(50).fill(1)], clusterShare: 0.5 }

export const correctVerdictsSection: Section = {
  id: 'correct-verdicts',
  columns: ['trials', 'decided correctly, %', 'target, %'],
  rows: [
    createRow(
      '2 seeds: rate 95% is above 50%',
      createHoldTrial(simulateMean(createBernoulli(0.95), twoSeeds), above(0.5)),
      0.95,
    ),
    createRow(
      '2 seeds: rate 2% is below 30%',
      createHoldTrial(simulateMean(createBernoulli(0.02), twoSeeds), below(0.3)),
      0.95,
    ),
    createRow(
      '2 seeds: rate 5% is refuted as above 50%',
      createListTrial(simulateMean(createBernoulli(0.05), twoSeeds), 1, above(0.5)),
      0.95,
    ),
    createRow(
      '2 seeds: mean 2 is above 0',
      createHoldTrial(simulateMean(createNormal(2), twoSeeds), above(0)),
      0.95,
    ),
    createRow(
      '2 seeds: a saturated log-probability is above -2',
      createHoldTrial(simulateMean(saturated, twoSeeds), above(-2)),
      0.95,
    ),
    createRow(
      '2 seeds: a gain of 22 is above 15',
      createHoldTrial(simulateUnpairedDifference(simulateMean(saturated, twoSeeds), baseModel), above(15)),
      0.95,
    ),
    createRow(
      '2 seeds: an arm at 97% is above an arm at 2%',
      createHoldTrial(
        simulatePairedDifference(createBernoulli(0.97), createBernoulli(0.02), twoSeeds),
        above(0),
      ),
      0.95,
    ),
    ...[
      [5, 0.4],
      [10, 0.7],
      [40, 0.95],
    ].map(([seedCount, minRate]) =>
      createRow(
        `recipe, ${seedCount} seeds: mean 0.8 is above 0, strong effect`,
        createHoldTrial(simulateMean(createNormal(0.8), createSeedDesign(seedCount, 0.4)), above(0), {
          scope: 'recipe',
        }),
        minRate,
        0.25,
      ),
    ),
    createRow(
      'seeds 1 to 5 are 0.5 above seeds 1 to 4, strong shared effect',
      createHoldTrial(
        replaceRightSeeds(
          simulatePairedDifference(createNormal(0.5), createNormal(), createSeedDesign(5, 0.4), 0.99),
          [1, 2, 3, 4],
        ),
        above(0),
      ),
      0.95,
      0.25,
    ),
    createRow(
      'one cluster of 50 and 50 of 1: rate 80% is above 50%',
      createHoldTrial(simulateMean(createBernoulli(0.8), oneLargeCluster), above(0.5)),
      0.95,
    ),
    createRow(
      'one cluster of 50 and 50 of 1: mean 0.6 is above 0',
      createHoldTrial(simulateMean(createNormal(0.6), oneLargeCluster), above(0)),
      0.95,
    ),
  ],
}
