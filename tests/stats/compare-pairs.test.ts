import { expect, test } from 'vitest'
import { comparePairs } from '../../harness/stats/index.ts'
import { createRandom } from '../calibration/random.ts'
import { expectError } from './expect-error.ts'
import { createBinaryValues, createSample } from './samples.ts'

const random = createRandom('compare')
const [scores, noise] = [[...random.normals(50)], [...random.normals(25)].flatMap((z) => [z / 10, -z / 10])]
const createShiftedPair = (shift, tolerance, seeds = [1]) => ({
  now: createSample(
    scores.map((z, i) => z + noise[i] + shift),
    'real',
    { seeds },
  ),
  before: createSample(scores, 'real', { seeds: [1] }),
  tolerance,
})
const createRatePair = (successCount, probeCount = 50, tolerance = 0.1) => ({
  now: createSample(createBinaryValues(successCount, probeCount), 'binary'),
  before: createSample(createBinaryValues(0, probeCount), 'binary'),
  tolerance,
})
const getStatuses = (...pairs) => comparePairs(pairs).map(({ status }) => status)

test('moved requires a significant change above the tolerance, and unchanged requires equivalence', () => {
  expect(
    getStatuses(
      createShiftedPair(1, 0.5),
      createShiftedPair(0.3, 0.5),
      createShiftedPair(0.49, 0.5),
      createShiftedPair(0.01, 0.001),
    ),
  ).toEqual(['moved', 'unchanged', 'undecided', 'undecided'])
  expect(comparePairs([createShiftedPair(-1, 0.5)])[0]).toMatchObject({
    status: 'moved',
    estimate: expect.closeTo(-1, 9),
  })
})

test('a comparison of two different single seeds is never classified as moved', () => {
  expect(getStatuses(createShiftedPair(9, 0.5, [2]), createShiftedPair(0, 0.5, [2]))).toEqual([
    'undecided',
    'unchanged',
  ])
})

test("Holm's correction divides the error rate among the cells that have not moved", () => {
  // Seven discordant pairs in one direction have a two-sided p-value of 1/64.
  expect(getStatuses(createRatePair(7))).toEqual(['moved'])
  expect(getStatuses(createRatePair(7), ...Array(9).fill(createRatePair(0)))[0]).toBe('undecided')
  expect(getStatuses(createRatePair(7), ...Array(9).fill(createRatePair(40)))[0]).toBe('moved')
})

test('identical scores are unchanged, but a few identical binary values are undecided', () => {
  const constantSample = createSample(Array(10).fill(-50), 'real')
  expect(
    getStatuses(
      { now: constantSample, before: constantSample, tolerance: 0 },
      createRatePair(0),
      createRatePair(0, 5),
    ),
  ).toEqual(['unchanged', 'unchanged', 'undecided'])
  expectError(() => comparePairs([createRatePair(0, 5, -1)]), 'INVALID_TOLERANCE', /got -1/)
})

test('a saturated cell is unchanged only for the fixed population, and only if no probe moved beyond the tolerance', () => {
  const before = createSample(
    noise.map((z) => -Math.abs(z) / 100),
    'logProb',
  )
  const compareWith = (getValue) =>
    comparePairs([
      { now: createSample(Array.from(before.values[0], getValue), 'logProb'), before, tolerance: 0.5 },
    ])[0]
  expect(compareWith((value) => value * 1.01)).toMatchObject({ status: 'unchanged', population: 'fixed' })
  expect(compareWith((value, index) => (index === 0 ? -3 : value))).toMatchObject({
    status: 'undecided',
    population: 'sampled',
  })
})
