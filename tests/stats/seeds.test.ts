import { describe, expect, test } from 'vitest'
import {
  findMinSampleSize,
  correctRefutations,
  estimateQuantity,
  testHypothesis,
  type Verdict,
} from '../../harness/stats/index.ts'
import { createRandom } from '../calibration/random.ts'
import { expectError } from './expect-error.ts'
import { above, createMean, minus, never, createBinaryValues, over, createRate } from './samples.ts'

const noise = [...createRandom('seeds').normals(25)].flatMap((z) => [z / 10, -z / 10])
const createRates = (...counts) =>
  createMean(
    counts.map((count) => createBinaryValues(count, 50)),
    'binary',
  )
const createArm = (means, scale, overrides?) =>
  createMean(
    means.map((mean) => noise.map((z) => scale * z + mean)),
    'real',
    overrides,
  )

describe('unseenSeedBound', () => {
  // The expected values are scipy.stats.beta.ppf(0.975, failures + 1, seeds - failures).
  test.each([
    [[50, 50, 50], 0.7076],
    [[50, 50, 50, 50, 50], 0.5218],
    [[50, 50, 50, 50, 0], 0.7164],
    [[0, 0], 1],
  ])('for counts %j is %f', (counts, expected) => {
    expect(testHypothesis(createRates(...counts), above(0.5)).unseenSeedBound).toBeCloseTo(expected, 4)
  })

  test('counts a seed with one exception as failing', () => {
    expect(testHypothesis(createRates(0, 0, 0, 0, 1), never(0.2)).unseenSeedBound).toBeCloseTo(0.7164, 4)
  })

  test('as a requirement is met by exactly the advised number of seeds', () => {
    const options = { unseenSeedBound: 0.2 }
    const createSeeds = (seedCount) => createRates(...Array(seedCount).fill(50))
    for (const quantity of [createSeeds(16), createRate(50, 50, { seeds: [42] })]) {
      expect(findMinSampleSize(quantity, above(0.5), options)).toEqual({ seeds: 17 })
      expect(testHypothesis(quantity, above(0.5), options)).toMatchObject({
        verdict: 'inconclusive',
        advice: { seeds: 17 },
      })
    }
    expect(findMinSampleSize(createSeeds(17), above(0.5), options)).toBeUndefined()
    expect(testHypothesis(createSeeds(17), above(0.5), options).verdict).toBe('holds')
    expect(testHypothesis(createRates(0, 0), above(0.5), options).verdict).toBe('refuted')
    expectError(() => testHypothesis(createRate(50, 50), above(0.5), options), 'TRAINING_SEEDS_REQUIRED')
    expectError(
      () => testHypothesis(createSeeds(2), above(0.5), { unseenSeedBound: 20 }),
      'INVALID_STATS_OPTION',
      /unseenSeedBound.*got 20/,
    )
  })
})

describe('a comparison of trained arms', () => {
  const subtractArms = (left, right, overrides?) =>
    minus(createArm(left, 1, overrides), createArm(right, 2, overrides))

  test('must exceed run-to-run noise, unless scope is explicit or both terms are one arm', () => {
    const result = testHypothesis(subtractArms([1, 3], [0, 0]), above(0))
    expect(result).toMatchObject({ verdict: 'inconclusive', advice: { seeds: 5 } })
    expect(result.interval).toEqual([expect.closeTo(2 - 12.706, 2), expect.closeTo(2 + 12.706, 2)])
    expect(testHypothesis(subtractArms([1, 3], [0, 0]), above(0), { scope: 'each' }).verdict).toBe('holds')
    expect(testHypothesis(subtractArms([1, 3], [0, 0], { arm: 'tuned' }), above(0)).verdict).toBe('holds')
    expect(testHypothesis(subtractArms([1, 3, 1, 3, 1], [0, 0, 0, 0, 0]), above(0)).verdict).toBe('holds')
  })

  test('pairs overlapping seed lists on the shared seeds', () => {
    expect(testHypothesis(subtractArms([1, 11, 21, 31, 41], [0, 10, 20, 30]), above(0.5))).toMatchObject({
      verdict: 'holds',
      estimate: expect.closeTo(1, 9),
      seeds: [1, 2, 3, 4],
      unpairedSeeds: [5],
    })
  })

  test('names a single run, and does not count it as a seed', () => {
    const result = estimateQuantity(
      minus(createArm([5, 5.1, 5.2], 1), createArm([0], 2, { seeds: [42], arm: 'old' })),
    )
    expect(result).toMatchObject({ seeds: [1, 2, 3], singleRuns: [{ arm: 'old', seed: 42 }] })
  })
})

test.each([
  [[0.01, 0.5, 0.5], 0],
  [[0.008, 0.5, 0.5], 1],
  [[0.012, 0.012, 0.5], 2],
  [[0.024, 0.024, 0.024], 3],
  [[0.001, 0.02, 0.5], 1],
])("Hochberg's procedure on one-sided p-values %j refutes %i", (pValues, expected) => {
  const getVerdict = (index, level): Verdict =>
    pValues[index] <= (1 - level) / 2 ? 'refuted' : 'inconclusive'
  const verdicts = correctRefutations(
    pValues.map((_, index) => getVerdict(index, 0.95)),
    0.95,
    getVerdict,
  )
  expect(verdicts.filter((verdict) => verdict === 'refuted')).toHaveLength(expected)
})

test('the run-noise interval of a ratio of rates is not negative', () => {
  expect(estimateQuantity(over(createRates(5, 25), createRates(45, 45))).interval[0]).toBe(0)
})
