import * as fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import {
  findMinSampleSize,
  createGainQuantity,
  estimateQuantity,
  testHypothesis,
} from '../../harness/stats/index.ts'
import { expectError } from './expect-error.ts'
import {
  above,
  createIds,
  createMean,
  minus,
  never,
  createBinaryValues,
  over,
  createRate,
  createSample,
} from './samples.ts'

const MAX_UNSEEN_PROPORTION = 1 - 0.025 ** (1 / 50)
const matchCloseTo = (values) => values.map((value) => expect.closeTo(value, 6))
const createPerfectMean = () => createMean(Array(50).fill(0), 'logProb')

describe('a saturated log-probability', () => {
  test('is floored, so a perfect cell has a finite interval', () => {
    expect(estimateQuantity(createPerfectMean())).toMatchObject({
      interval: matchCloseTo([-20 * MAX_UNSEEN_PROPORTION, 0]),
      quantity: { clipping: 'floored', limits: [-20, 0] },
    })
    expect(estimateQuantity(minus(createPerfectMean(), createPerfectMean())).interval).toEqual(
      matchCloseTo([-20 * MAX_UNSEEN_PROPORTION, 20 * MAX_UNSEEN_PROPORTION]),
    )
  })

  test('with one outlier has the exact binomial interval, and the outlier is never clipped', () => {
    const [low, high] = estimateQuantity(createRate(1, 50)).interval
    for (const outlier of [-20, -50])
      expect(estimateQuantity(createMean([outlier, ...Array(49).fill(0)], 'logProb'))).toMatchObject({
        estimate: outlier / 50,
        interval: matchCloseTo([outlier * high, outlier * low]),
        quantity: { limits: [outlier, 0] },
      })
  })

  test('needs enough probes for a threshold near 0', () => {
    expect(findMinSampleSize(createPerfectMean(), above(-0.1))).toEqual({ probes: 736 })
    expect(testHypothesis(createMean(Array(736).fill(0), 'logProb'), above(-0.1)).verdict).toBe('holds')
  })
})

test('a declared range bounds a constant score, and is enforced', () => {
  const createGrades = (value) => createMean(Array(50).fill(value), 'real', { range: [0, 100] })
  expect(estimateQuantity(createGrades(100))).toMatchObject({
    interval: matchCloseTo([100 - 100 * MAX_UNSEEN_PROPORTION, 100]),
    quantity: { clipping: 'none' },
  })
  expectError(() => estimateQuantity(createGrades(101)), 'INVALID_SAMPLE_VALUE', /\[0, 100\].* q0000 is 101/)
})

test('clusters have equal weight, unless the population is fixed', () => {
  const quantity = createRate(50, 100, { clusters: [...Array(50).fill('large'), ...createIds(50)] })
  expect(estimateQuantity(quantity)).toMatchObject({
    estimate: expect.closeTo(1 / 51, 9),
    interval: matchCloseTo(estimateQuantity(createRate(1, 51)).interval),
    quantity: { weighting: 'cluster' },
  })
  expect(estimateQuantity(quantity, { population: 'fixed' })).toMatchObject({
    interval: [0.5, 0.5],
    quantity: { weighting: 'probe' },
  })
})

test('on a fixed population only stochastic values have sampling error', () => {
  const options = { population: 'fixed' } as const
  expect(testHypothesis(createRate(0, 3), never(), options).verdict).toBe('holds')
  expect(findMinSampleSize(createRate(0, 3), never(), options)).toBeUndefined()
  expect(estimateQuantity(createRate(13, 50, { stochastic: true }), options).interval).toEqual(
    estimateQuantity(createRate(13, 50)).interval,
  )
  expect(
    estimateQuantity(createMean([createBinaryValues(10, 50), createBinaryValues(20, 50)], 'binary'), options)
      .interval,
  ).toEqual([0.2, 0.4])
})

test('equivalent expressions have one interval, inside the range of the measure', async () => {
  const createRowArbitrary = (min, max) =>
    fc.array(
      fc.integer({ min, max }).map((n) => n / 64),
      { minLength: 12, maxLength: 12 },
    )
  const row = fc.oneof(createRowArbitrary(-2000, 0), createRowArbitrary(-40, 0), createRowArbitrary(0, 0))
  const arm = fc.array(row, { minLength: 2, maxLength: 2 })
  await fc.assert(
    fc.property(
      arm,
      arm,
      row,
      fc.boolean(),
      fc.boolean(),
      (firstRows, secondRows, baseRow, isReplicated, isClustered) => {
        const shape = { clusters: isClustered ? [...'aaaabcdefghh'] : createIds(12) }
        const seeds = isReplicated ? [1, 2] : [1]
        const [first, second] = [firstRows, secondRows].map((rows, index) =>
          createSample(rows.slice(0, seeds.length), 'logProb', {
            ...shape,
            seeds,
            arm: `arm ${index}`,
            source: `arm ${index}`,
          }),
        )
        const [a, b] = [first, second].map((sample) => ({ kind: 'mean', sample: sample }) as const)
        const base = createMean(baseRow, 'logProb', { ...shape, source: 'base' })
        const [gainA, gainB] = [first, second].map((sample) =>
          createGainQuantity(
            sample,
            seeds.map(() => baseRow),
            'base',
          ),
        )
        const getInterval = (quantity) => estimateQuantity(quantity, { draws: 199 }).interval
        const expectInterval = (quantity, expected) =>
          expect(getInterval(quantity)).toEqual(
            expected.map((end) => (Number.isFinite(end) ? expect.closeTo(end, 6) : end)),
          )

        const difference = getInterval(minus(a, b))
        expectInterval(gainA, getInterval(minus(a, base)))
        expectInterval(minus(gainA, gainB), difference)
        expectInterval(minus(minus(a, base), gainB), difference)
        expectInterval(minus(minus(base, b), minus(base, a)), difference)
        expectInterval(minus(b, a), [-difference[1], -difference[0]])
        expectInterval(minus(a, minus(b, b)), getInterval(minus(a, minus(base, base))))
        expectInterval(over(gainA, gainB), getInterval(over(minus(a, base), minus(b, base))))
        expect(difference.every(Number.isFinite)).toBe(true)
        expect(getInterval(a)[1]).toBeLessThanOrEqual(0)
      },
    ),
    { seed: 1, numRuns: 60, endOnFailure: true },
  )
})
