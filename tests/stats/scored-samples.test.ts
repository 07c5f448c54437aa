import * as fc from 'fast-check'
import jstat from 'jstat'
import { expect, test } from 'vitest'
import { estimateQuantity, testHypothesis } from '../../harness/stats/index.ts'
import { createRandom } from '../calibration/random.ts'
import { below, createBinaryValues, createIds, minus, never } from './samples.ts'

function createScoredMean(scores, overrides = {}) {
  const probes = createIds(scores.length)
  const sample = {
    probes,
    clusters: probes,
    seeds: [],
    values: [],
    scores: [scores],
    support: 'binary',
    ...overrides,
  }
  return { kind: 'mean', sample }
}

const computeExactInterval = (count, total) => [
  count === 0 ? 0 : jstat.beta.inv(0.025, count, total - count + 1),
  count === total ? 1 : jstat.beta.inv(0.975, count + 1, total - count),
]
const matchInterval = (interval, digits = 6) => interval.map((end) => expect.closeTo(end, digits))

test('identical samples of a probe, and probes with no kept sample, add no information', () => {
  const scores = createBinaryValues(13, 50).map((value) => ({ values: [value, value, value] }))
  const dropped = Array.from({ length: 20 }, () => ({ values: [], droppedCount: 3 }))
  expect(estimateQuantity(createScoredMean([...scores, ...dropped]))).toMatchObject({
    interval: matchInterval(computeExactInterval(13, 50)),
    probes: 50,
  })
})

test('a probe with many samples weighs as much as one with few', () => {
  const scores = [{ values: createBinaryValues(90, 90) }, { values: [0] }]
  expect(estimateQuantity(createScoredMean(scores)).estimate).toBeCloseTo(0.5, 12)
})

test('on fixed probes, a rate has the exact interval of its kept samples', () => {
  const scores = [
    { values: createBinaryValues(3, 10) },
    { values: createBinaryValues(5, 6), droppedCount: 4 },
  ]
  expect(estimateQuantity(createScoredMean(scores), { population: 'fixed' })).toMatchObject({
    estimate: expect.closeTo(0.5, 12),
    interval: matchInterval(computeExactInterval(8, 16)),
  })
})

test('a filtered mean has the quantiles of the Dirichlet-weighted ratio, by direct simulation', () => {
  const random = createRandom('weighted ratio')
  const counts = Array.from({ length: 30 }, (_, i) => [i % 4, 3 + (i % 8)])
  const simulateQuantile = (unseenValue, probability) => {
    const ratios = Float64Array.from({ length: 10_000 }, () => {
      let [numerator, denominator] = [0, 0]
      for (const [successCount, keptCount] of [...counts, [10 * unseenValue, 10]]) {
        const weight = -Math.log(1 - random.uniform())
        numerator += weight * successCount
        denominator += weight * keptCount
      }
      return numerator / denominator
    })
    return ratios.sort()[probability * ratios.length]
  }
  const scores = counts.map(([count, kept]) => ({
    values: createBinaryValues(count, kept),
    droppedCount: 10 - kept,
  }))
  expect(estimateQuantity(createScoredMean(scores)).interval).toEqual(
    matchInterval([simulateQuantile(0, 0.025), simulateQuantile(1, 0.975)], 2),
  )
})

test("gold labels give the quadrature sum of each stratum's exact margins", () => {
  const createStratum = (value, size, gold) =>
    Array.from({ length: size }, (_, i) => ({ values: [value], gold: [gold[i] ?? null] }))
  const scores = [
    ...createStratum(1, 30, createBinaryValues(9, 10)),
    ...createStratum(0, 70, createBinaryValues(4, 20)),
  ]
  const estimate = 0.3 * 0.9 + 0.7 * 0.2
  const computeMargin = (side) =>
    Math.hypot(
      0.3 * (computeExactInterval(9, 10)[side] - 0.9),
      0.7 * (computeExactInterval(4, 20)[side] - 0.2),
    )
  expect(estimateQuantity(createScoredMean(scores), { population: 'fixed' }).interval).toEqual(
    matchInterval([estimate - computeMargin(0), estimate + computeMargin(1)]),
  )
})

test('a stratum with no gold label could have any rate', () => {
  const scores = createBinaryValues(40, 100).map((value) => ({ values: [value], gold: [value ? null : 0] }))
  const { estimate, interval } = estimateQuantity(createScoredMean(scores))
  expect([estimate, interval[0]]).toEqual([expect.closeTo(0.4, 12), 0])
})

test('never() is refuted by one kept sample, and not by a dropped probe', () => {
  const scores = [{ values: [0, 1] }, { values: [], droppedCount: 2 }, { values: [0, 0] }]
  const { exceptions } = testHypothesis(createScoredMean(scores, { clusters: ['a', 'a', 'b'] }), never())
  expect(exceptions).toEqual([{ probe: 'q0000' }])
})

test('an interval contains its estimate, stays in range and ignores the order of probes', () => {
  const label = fc.constantFrom(0, 1)
  const probe = fc.record({
    pairs: fc.array(fc.tuple(label, fc.option(label)), { maxLength: 4 }),
    droppedCount: fc.nat(3),
  })
  const arms = fc.array(fc.tuple(probe, probe), { minLength: 1, maxLength: 12 })
  const property = fc.property(
    arms,
    fc.boolean(),
    fc.constantFrom('sampled', 'fixed'),
    (rows, hasGold, population) => {
      fc.pre([0, 1].every((side) => rows.some((row) => row[side].pairs.length > 0)))
      const createDifference = (orderedRows) =>
        minus(
          ...[0, 1].map((side) =>
            createScoredMean(
              orderedRows.map(({ [side]: { pairs, droppedCount } }) => ({
                values: pairs.map(([value]) => value),
                droppedCount,
                gold: hasGold ? pairs.map(([, gold]) => gold) : undefined,
              })),
            ),
          ),
        )
      const { estimate, interval } = testHypothesis(createDifference(rows), below(0.1), { population })
      expect(
        -1 <= interval[0] && interval[0] <= estimate && estimate <= interval[1] && interval[1] <= 1,
      ).toBe(true)
      expect(estimateQuantity(createDifference(rows.toReversed()), { population }).interval).toEqual(
        matchInterval(interval),
      )
    },
  )
  fc.assert(property, { seed: 1, numRuns: 100 })
})
