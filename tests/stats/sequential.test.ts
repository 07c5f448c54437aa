import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { computeFixedSampleSize, computeSequentialRateInterval } from '../../harness/stats/index.ts'
import { createRandom } from '../calibration/random.ts'
import { expectError } from './expect-error.ts'

test('the confidence sequence starts at [0, 1] and converges to the mean', () => {
  expect(computeSequentialRateInterval([])).toEqual([0, 1])
  const random = createRandom('sequential')
  const [low, high] = computeSequentialRateInterval(
    Array.from({ length: 2000 }, () => Number(random.uniform() < 0.26)),
  )
  expect([low < 0.26, high > 0.26, high - low < 0.07]).toEqual([true, true, true])
  expectError(() => computeSequentialRateInterval([0, NaN]), 'INVALID_SAMPLE_VALUE', /values\[1\] is NaN/)
})

test('each interval of the sequence is contained in the earlier ones', async () => {
  const values = fc.array(fc.constantFrom(0, 0.3, 1), { maxLength: 30, size: 'max' })
  await fc.assert(
    fc.property(values, values, (prefix, suffix) => {
      const [earlier, later] = [
        computeSequentialRateInterval(prefix),
        computeSequentialRateInterval([...prefix, ...suffix]),
      ]
      expect(later[0]).toBeGreaterThanOrEqual(earlier[0])
      expect(later[1]).toBeLessThanOrEqual(earlier[1])
    }),
    { seed: 1 },
  )
})

test('the fixed sample size matches the normal-approximation formula', () => {
  // ((1.96 × 0.5 + 0.8416 × √0.24) / 0.1)²
  expect(computeFixedSampleSize(0.5, 0.1)).toBe(194)
  expectError(() => computeFixedSampleSize(0.5, 10), 'INVALID_POWER_ANALYSIS', /margin 10/)
})
