import { computeFixedSampleSize, computeSequentialRateInterval } from '../../harness/stats/index.ts'
import { computeWilsonMargins } from '../../harness/stats/methods/score.ts'
import { createRandom } from './random.ts'
import {
  validateAtMost,
  MAX_FALSE_HOLD_RATE,
  formatPercent,
  type Section,
  type TableRow,
  TRIAL_COUNT,
} from './section.ts'
import { createBernoulli, createLogitNormal, type ScoreDistribution } from './simulators.ts'

const MAX_SAMPLE_SIZE = 1000
const BATCH_SIZE = 8

function isEverExcludedByWilson(values: Float64Array, trueMean: number): boolean {
  for (let sampleSize = 1, total = 0; sampleSize <= values.length; sampleSize++) {
    total += values[sampleSize - 1]
    if (sampleSize % BATCH_SIZE > 0) continue
    const [lowerMargin, upperMargin] = computeWilsonMargins(total / sampleSize, sampleSize, 0.025)
    if (trueMean < total / sampleSize - lowerMargin || trueMean > total / sampleSize + upperMargin)
      return true
  }
  return false
}

const createBoundaryRow = (name: string, { transform }: ScoreDistribution, mean: number): TableRow => ({
  name,
  run(scale) {
    const [random, trials] = [createRandom(`stopping ${name}`), scale * TRIAL_COUNT]
    let [aboveCount, belowCount, wilsonErrorCount] = [0, 0, 0]
    for (let trial = 0; trial < trials; trial++) {
      const values = random.normals(MAX_SAMPLE_SIZE).map(transform)
      // The final interval is the intersection of all earlier ones, so it excludes the mean if any of them
      // did.
      const [low, high] = computeSequentialRateInterval(values)
      aboveCount += Number(low > mean)
      belowCount += Number(high < mean)
      wilsonErrorCount += Number(isEverExcludedByWilson(values, mean))
    }
    const falseHoldRate = Math.max(aboveCount, belowCount) / trials
    return {
      cells: [
        formatPercent(falseHoldRate),
        formatPercent((aboveCount + belowCount) / trials),
        formatPercent(wilsonErrorCount / trials),
      ],
      failures: validateAtMost('the false-hold rate', falseHoldRate, MAX_FALSE_HOLD_RATE),
    }
  },
})

export const stoppingSection: Section = {
  id: 'stopping',
  columns: ['false hold, %', 'any false verdict, %', 'Wilson every 8: any false verdict, %'],
  rows: [
    ...[0.01, 0.1, 0.5, 0.95].map((rate) =>
      createBoundaryRow(`rate and threshold ${100 * rate}%`, createBernoulli(rate), rate),
    ),
    createBoundaryRow('probabilities, threshold at their mean', createLogitNormal(0, 3), 0.5),
  ],
}

const createEarlyStoppingRow = (trueMean: number, threshold: number, margin: number): TableRow => ({
  name: `rate ${100 * trueMean}%, threshold ${100 * threshold}%, planned margin ${100 * margin} points`,
  run(scale) {
    const [random, trials] = [createRandom(`early ${trueMean} ${threshold}`), scale * TRIAL_COUNT]
    const fixedSampleSize = computeFixedSampleSize(threshold, margin)
    const containsThreshold = ([low, high]: number[]) => low <= threshold && threshold <= high
    let meanSampleSize = 0
    for (let trial = 0; trial < trials; trial++) {
      const values: number[] = []
      while (values.length < MAX_SAMPLE_SIZE && containsThreshold(computeSequentialRateInterval(values)))
        for (let i = 0; i < BATCH_SIZE; i++) values.push(Number(random.uniform() < trueMean))
      meanSampleSize += values.length / trials
    }
    return {
      cells: [Math.round(meanSampleSize), fixedSampleSize],
      failures: validateAtMost(
        'the mean sample size relative to the fixed design',
        meanSampleSize / fixedSampleSize,
        0.5,
      ),
    }
  },
})

export const earlyStoppingSection: Section = {
  id: 'early',
  columns: ['mean probes used', 'fixed-size plan'],
  rows: [
    createEarlyStoppingRow(0, 0.1, 0.05),
    createEarlyStoppingRow(0.26, 0.5, 0.1),
    createEarlyStoppingRow(0.99, 0.9, 0.05),
  ],
}
