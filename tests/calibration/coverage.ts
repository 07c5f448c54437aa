import {
  estimateQuantity,
  type Interval,
  type StatsOptions,
  type Quantity,
} from '../../harness/stats/index.ts'
import { runHypothesisTest } from '../../harness/stats/hypothesis-test.ts'
import { computeNormalQuantile, computeTQuantile } from '../../harness/stats/math.ts'
import { between } from '../stats/samples.ts'
import { listSamples, Population, type StudySize } from './populations.ts'
import { createRandom } from './random.ts'
import { EXTENSION_FACTOR, NOMINAL_ERROR_RATE } from './section.ts'

/** Below the default, to limit run time. The 2.5% quantile then has an integer rank. */
export const DRAW_COUNT = 399
/** Power is measured this many standard deviations of the estimate from the truth. */
const POWER_EFFECT_SIZE = 4
/** The tolerance for floating-point error in a true value. */
const EPSILON = 1e-9

export interface Scenario {
  name: string
  createPopulation(): Quantity
  /** One for each sample of the population, or one for all. */
  sizes: StudySize[]
  options?: StatsOptions
}

export interface Calibration {
  trials: number
  /** For the reported estimand, in the direction with the higher rate. */
  falseHoldRate: number
  falseRefuteRate: number
  /** The false-hold rate if the claim is misread as one about the unclipped mean. */
  unclippedMissRate: number
  medianWidth: number
  power: number
  /** The median margin of error, relative to an oracle interval that uses the true standard error. */
  relativeWidth: number
  /** The number of intervals that are infinite or exceed the measure's range. */
  invalidCount: number
}

export const computeQuantile = (values: number[], p: number) =>
  Float64Array.from(values).sort()[Math.floor(p * values.length)]

/** Estimates the standard deviation from quantiles, because a ratio estimator has no finite variance. */
const estimateSd = (values: number[]) =>
  (computeQuantile(values, 0.975) - computeQuantile(values, 0.025)) / (2 * computeNormalQuantile(0.975))

function getRange(quantity: Quantity): Interval {
  if (quantity.kind === 'ratio' || quantity.kind === 'statistic') return [-Infinity, Infinity]
  if ('sample' in quantity) {
    const { support, range = [-Infinity, Infinity] } = quantity.sample
    if (support === 'binary' || support === 'unit') return [0, 1]
    return support === 'logProb' ? [-Infinity, 0] : [...range]
  }
  const [left, right] = [getRange(quantity.left), getRange(quantity.right)]
  return [left[0] - right[1], left[1] - right[0]]
}

/** Runs `minTrials` studies, and more if an error rate then exceeds the nominal one. */
export function calibrateScenario(
  { name, createPopulation, sizes, options }: Scenario,
  minTrials: number,
): Calibration {
  const random = createRandom(name)
  const source = createPopulation()
  const population = new Population(source, sizes)
  const statsOptions = { ...options, draws: DRAW_COUNT }
  const [minimum, maximum] = getRange(source)
  const counts = { holds: [0, 0], refutes: [0, 0], unclipped: [0, 0], invalid: 0 }
  const [errors, widths, margins]: [number[], number[], Interval[]] = [[], [], []]
  /** Differences between two seeds' estimates, in studies that have a run-noise interval. */
  const seedDifferences: number[] = []
  let trials = 0
  const getRate = (pair: number[]) => Math.max(...pair) / trials

  /** Returns the true value of a ratio's operand, clipped to the limits that it has as a separate measure. */
  const getClippedOperand = (ratio: Quantity, operand: 'left' | 'right') =>
    population.getTrueValue(
      undefined,
      estimateQuantity(ratio[operand], statsOptions).quantity.limits,
      operand,
    )

  function runTrial() {
    const study = population.drawStudy(random)
    const result = estimateQuantity(study, statsOptions)
    const [low, high] = result.interval
    const units =
      result.seedScope === 'each'
        ? result.perSeed
        : [{ ...result, seed: result.perSeed && ('pool' as const), limits: result.quantity.limits }]
    // The claim "above x" is about every seed, so its boundary is the lowest true value.
    const trueValues =
      study.kind === 'ratio' && !result.perSeed
        ? [getClippedOperand(study, 'left') / getClippedOperand(study, 'right')]
        : units.map(({ seed, limits }) => population.getTrueValue(seed, limits))
    const unclipped = units.map(({ seed }) => population.getTrueValue(seed))
    const [lowest, highest] = [Math.min(...trueValues) - EPSILON, Math.max(...trueValues) + EPSILON]
    const isRefuted = (from: number, to: number) =>
      units.some(({ interval }) => interval[1] < from || interval[0] > to) &&
      runHypothesisTest(study, between(from, to, true), statsOptions).verdict === 'refuted'
    counts.holds[0] += Number(low > lowest + 2 * EPSILON)
    counts.holds[1] += Number(high < highest - 2 * EPSILON)
    counts.refutes[0] += Number(isRefuted(lowest, Infinity))
    counts.refutes[1] += Number(isRefuted(-Infinity, highest))
    counts.unclipped[0] += Number(low > Math.min(...unclipped) + EPSILON)
    counts.unclipped[1] += Number(high < Math.max(...unclipped) - EPSILON)
    counts.invalid += Number(!(Number.isFinite(high - low) && low >= minimum && high <= maximum))
    errors.push(units[0].estimate - unclipped[0])
    widths.push(high - low)
    if (result.runNoiseInterval) seedDifferences.push(units[0].estimate - units[1].estimate)
    margins.push([Math.min(...unclipped) - low, high - Math.max(...unclipped)])
    trials++
  }
  while (trials < minTrials) runTrial()
  if (Math.max(getRate(counts.holds), getRate(counts.refutes)) > NOMINAL_ERROR_RATE)
    for (let extra = minTrials; extra < EXTENSION_FACTOR * minTrials; extra++) runTrial()

  const sd = estimateSd(errors)
  const clusterCount = Math.min(...sizes.map((size) => size.clusterCount))
  const seedCounts =
    options?.scope === 'recipe' ? sizes.map(({ seeds }) => seeds.length).filter((n) => n > 1) : []
  // No valid interval is narrower than about 4 / n of the range that an unseen probe can have.
  const exactWidth = (4 / clusterCount) * Math.max(...listSamples(source).map(getUnseenRange))
  const effectSize = Math.max(POWER_EFFECT_SIZE * sd, exactWidth)
  const seedCount = Math.min(...sizes.map(({ seeds }) => seeds.length).filter((n) => n > 1))
  const idealWidth = Math.max(
    2 * computeTQuantile(0.975, Math.min(clusterCount, ...seedCounts) - 1) * sd + exactWidth,
    // A comparison of trained arms must also pass Student's t across seeds.
    seedDifferences.length > 0
      ? (2 * computeTQuantile(0.975, seedCount - 1) * estimateSd(seedDifferences)) / Math.sqrt(2 * seedCount)
      : 0,
  )
  return {
    trials,
    falseHoldRate: getRate(counts.holds),
    falseRefuteRate: getRate(counts.refutes),
    unclippedMissRate: getRate(counts.unclipped),
    medianWidth: computeQuantile(widths, 0.5),
    power: margins.flat().filter((margin) => margin < effectSize).length / (2 * trials),
    relativeWidth:
      computeQuantile(
        margins.map(([lower, upper]) => lower + upper),
        0.5,
      ) / idealWidth,
    invalidCount: counts.invalid,
  }
}

function getUnseenRange({ support, range, values }: ReturnType<typeof listSamples>[number]): number {
  if (support === 'real') return range && Number.isFinite(range[1] - range[0]) ? range[1] - range[0] : 0
  if (support === 'binary' || support === 'unit') return 1
  return values.some((row) => computeQuantile(Array.from(row), 0.5) > -0.5) ? 20 : 0
}
