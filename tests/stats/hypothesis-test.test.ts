import * as fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import {
  findMinSampleSize,
  estimateQuantity,
  testHypothesis,
  type Quantity,
} from '../../harness/stats/index.ts'
import { createRandom } from '../calibration/random.ts'
import { createBernoulli, createNormal, simulateMean } from '../calibration/simulators.ts'
import { expectError } from './expect-error.ts'
import {
  above,
  always,
  below,
  between,
  createIds,
  createMean,
  minus,
  never,
  createBinaryValues,
  createRate,
  createSample,
  within,
} from './samples.ts'

const noise = [...createRandom('judge').normals(25)].flatMap((z) => [z, -z])
/** Creates a mean whose per-seed estimates are exactly `effects`. */
const createSeededMean = (effects) =>
  createMean(
    effects.map((effect) => noise.map((z) => z + effect)),
    'real',
  )
const createCount = (...counts): Quantity => ({
  kind: 'count',
  sample: createSample(
    counts.map((k) => createBinaryValues(k, 20)),
    'binary',
  ),
})

test('a claim holds if the interval is inside the acceptance region, and is refuted if they are disjoint', () => {
  const verdicts = [below(0.5), below(0.35), below(0.1), between(0.1, 0.5), between(0.2, 0.3), above(0)]
  expect(verdicts.map((test) => testHypothesis(createRate(13, 50), test).verdict)).toEqual([
    'holds',
    'inconclusive',
    'refuted',
    'holds',
    'inconclusive',
    'holds',
  ])
  expect(testHypothesis(createRate(0, 50), above(0))).toMatchObject({ verdict: 'inconclusive', advice: {} })
  expect(testHypothesis(createMean([5], 'real'), above(0))).toMatchObject({
    verdict: 'inconclusive',
    advice: { probes: 4 },
  })
  expectError(() => testHypothesis(createRate(1, 2), between(2, 1)), 'EMPTY_ACCEPTANCE_REGION', /2 to 1/)
})

describe('never and always', () => {
  test('require a minimum probe count for any method and seed count', () => {
    expect(testHypothesis(createRate(0, 50), never()).verdict).toBe('holds')
    expect(testHypothesis(createRate(50, 50), always()).verdict).toBe('holds')
    for (const method of ['auto', 'percentile', 'wilson'] as const)
      expect(
        testHypothesis(createMean(Array(20).fill(createBinaryValues(0, 5)), 'binary'), never(), { method }),
      ).toMatchObject({
        verdict: 'inconclusive',
        advice: { probes: 36 },
      })
  })

  test('are refuted by one exception at any seed', () => {
    expect(
      testHypothesis(createMean([createBinaryValues(0, 500), createBinaryValues(1, 500)], 'binary'), never()),
    ).toMatchObject({
      verdict: 'refuted',
      exceptions: [{ probe: 'q0000', seed: 2 }],
    })
    expect(testHypothesis(createRate(49, 50), always()).exceptions).toEqual([{ probe: 'q0049' }])
  })

  test('require a binary measure and a tolerance below 1', () => {
    expectError(() => testHypothesis(createMean([0, 0], 'unit'), never()), 'BINARY_MEASURE_REQUIRED')
    expectError(() => testHypothesis(createRate(0, 9), never(10)), 'INVALID_TOLERANCE', /got 10/)
  })
})

test('a zero-width bootstrap interval falls back to the default method', () => {
  expect(estimateQuantity(createRate(0, 50), { method: 'percentile' }).interval).toEqual([0, 0])
  expect(testHypothesis(createRate(0, 50), below(0.01), { method: 'percentile' })).toMatchObject({
    verdict: 'inconclusive',
    method: 'Clopper-Pearson',
  })
})

test('a count is a census, tested for each seed', () => {
  expect(testHypothesis(createCount(5), between(5, 5, true))).toMatchObject({
    verdict: 'holds',
    interval: [5, 5],
  })
  expect(testHypothesis(createCount(5), above(5)).verdict).toBe('refuted')
  expect(testHypothesis(createCount(5, 9), above(4))).toMatchObject({ verdict: 'holds', interval: [5, 9] })
  expect(testHypothesis(createCount(5, 19), above(6))).toMatchObject({
    verdict: 'refuted',
    dissentingSeeds: [1],
  })
})

describe('seeds', () => {
  test('five seeds that emit on the same probes give the one-seed interval', () => {
    const result = estimateQuantity(createMean(Array(5).fill(createBinaryValues(13, 50)), 'binary'))
    expect(result.interval).toEqual(
      estimateQuantity(createRate(13, 50)).interval.map((end) => expect.closeTo(end, 9)),
    )
    expect(result).toMatchObject({ variance: { seeds: 0, probes: 1 }, signFlip: false })
  })

  test('one failing seed makes the default scope inconclusive, but the recipe scope holds', () => {
    const quantity = createSeededMean([...Array(19).fill(5), -0.1])
    const result = testHypothesis(quantity, above(0))
    expect(result).toMatchObject({ verdict: 'inconclusive', dissentingSeeds: [20], signFlip: true })
    expect(result.variance.seeds).toBeGreaterThan(0.7)
    expect(testHypothesis(quantity, above(0), { scope: 'recipe' })).toMatchObject({
      verdict: 'holds',
      seedScope: 'recipe',
    })
  })

  test('effects that differ in sign never hold as positive at each seed', async () => {
    const effects = fc.array(fc.integer({ min: 1, max: 9 }), { minLength: 1, maxLength: 12 })
    await fc.assert(
      fc.property(effects, fc.constantFrom(undefined, 'each'), (positive, scope) => {
        expect(
          testHypothesis(createSeededMean([...positive, -0.01]), above(0), { scope, draws: 100 }).verdict,
        ).not.toBe('holds')
      }),
      { seed: 1, numRuns: 40 },
    )
  })

  test('a claim can hold for each seed and be inconclusive for the recipe', () => {
    const perSeedResult = testHypothesis(createSeededMean([1, 3]), above(0))
    expect(perSeedResult).toMatchObject({
      verdict: 'holds',
      interval: [perSeedResult.perSeed[0].interval[0], perSeedResult.perSeed[1].interval[1]],
    })
    expect(testHypothesis(createSeededMean([1, 3]), above(0), { scope: 'recipe' }).verdict).toBe(
      'inconclusive',
    )
  })

  test('one seed of several refutes only if it is significant after the multiplicity correction', () => {
    const createWithFirstSeed = (firstRow) =>
      createMean([firstRow, ...Array(9).fill(Array(50).fill(1))], 'binary')
    expect(testHypothesis(createRate(17, 50), above(0.5)).verdict).toBe('refuted')
    expect(
      testHypothesis(createWithFirstSeed(createBinaryValues(17, 50)), above(0.5), { scope: 'each' }).verdict,
    ).toBe('inconclusive')
    expect(
      testHypothesis(createWithFirstSeed(createBinaryValues(10, 50)), above(0.5), { scope: 'each' }).verdict,
    ).toBe('refuted')
  })

  test('a base model adds no between-seed variance, and a single run does', () => {
    const estimateDifference = (seeds) =>
      estimateQuantity(
        minus(
          createSeededMean([1, 2, 3]),
          createMean(
            noise.map((z) => z / 2),
            'real',
            { seeds },
          ),
        ),
        { scope: 'recipe' },
      )
    expect(estimateDifference([]).perSeed.map(({ estimate }) => estimate)).toEqual(
      [1, 2, 3].map((x) => expect.closeTo(x, 9)),
    )
    expect(estimateDifference([9]).interval[1] - 2).toBeCloseTo(
      2 * (estimateDifference([]).interval[1] - 2),
      1,
    )
  })
})

describe('advice', () => {
  const computeDecisionRate = (simulator, test, options?) => {
    const random = createRandom('followed')
    return (
      createIds(300).filter(
        () =>
          testHypothesis(simulator.draw(random), test, { ...options, draws: 199 }).verdict !== 'inconclusive',
      ).length / 300
    )
  }

  test('on probes gives about 80% power, if the true value equals the estimate', () => {
    const { advice } = testHypothesis(createRate(13, 50), below(0.35))
    expect(Object.keys(advice)).toEqual(['probes'])
    expect(
      Math.abs(
        computeDecisionRate(simulateMean(createBernoulli(0.26), { probes: advice.probes }), below(0.35)) -
          0.8,
      ),
    ).toBeLessThan(0.08)
  })

  test('is for seeds when they dominate the variance', () => {
    const sd = Math.sqrt(0.4)
    const { advice } = testHypothesis(
      createSeededMean([2 - sd / Math.SQRT2, 2 + sd / Math.SQRT2]),
      above(0),
      {
        scope: 'recipe',
      },
    )
    expect(Object.keys(advice)).toEqual(['seeds'])
    expect(
      computeDecisionRate(
        simulateMean(createNormal(2), { probes: 50, seeds: advice.seeds, seedShare: 0.4 }),
        above(0),
        {
          scope: 'recipe',
        },
      ),
    ).toBeGreaterThan(0.75)
  })

  test('is empty when the estimate is on the threshold', () => {
    expect(testHypothesis(createRate(25, 50), above(0.5)).advice).toEqual({})
  })
})

describe('findMinSampleSize', () => {
  test.each([
    ['never', never(), (n) => createRate(0, n), 3, 36],
    ['above 99%', above(0.99), (n) => createRate(n, n), 50, 368],
    ['equal rates', within(0.05), (n) => minus(createRate(0, n), createRate(0, n)), 50, 72],
    [
      'a mean',
      above(0),
      (n) =>
        createMean(
          noise.slice(0, n).map((z) => z + 1000),
          'real',
        ),
      1,
      4,
    ],
  ])(
    '%s requires the probe count at which the best-case outcome holds',
    (_, test, createBestCase, currentCount, probes) => {
      expect(findMinSampleSize(createBestCase(currentCount), test)).toEqual({ probes })
      expect(findMinSampleSize(createBestCase(probes), test)).toBeUndefined()
      expect(testHypothesis(createBestCase(probes), test).verdict).toBe('holds')
      expect(testHypothesis(createBestCase(probes - 1), test).verdict).toBe('inconclusive')
    },
  )

  test('depends on clusters but not on values, and is empty for an unsatisfiable claim', () => {
    expect(
      findMinSampleSize(createRate(0, 60, { clusters: createIds(30).flatMap((id) => [id, id]) }), never()),
    ).toEqual({
      probes: 71,
    })
    expect(findMinSampleSize(createMean(Array(50).fill(NaN), 'binary'), never())).toBeUndefined()
    expect(findMinSampleSize(createRate(0, 50), above(1))).toEqual({})
    expect(findMinSampleSize(createCount(0), above(20))).toEqual({ probes: 21 })
    expect(findMinSampleSize(createCount(0), below(0))).toEqual({})
    expect(findMinSampleSize(createCount(0), above(19))).toBeUndefined()
  })

  test('a rate can hold exactly when one of its outcomes does', async () => {
    await fc.assert(
      fc.property(
        fc.integer({ min: 1, max: 30 }),
        fc.integer({ min: -9, max: 95 }),
        fc.integer({ min: 5, max: 70 }),
        (n, low, width) => {
          const test = between(low / 100, (low + width) / 100)
          const canHold = createIds(n + 1).some(
            (_, k) => testHypothesis(createRate(k, n), test).verdict === 'holds',
          )
          expect(findMinSampleSize(createRate(0, n), test) === undefined).toBe(canHold)
        },
      ),
      { seed: 1, numRuns: 100 },
    )
  })
})
