import * as fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { estimateQuantity, testHypothesis, type Quantity } from '../../harness/stats/index.ts'
import { computeResampledSums, generateResamples } from '../../harness/stats/methods/resample.ts'
import { computeMean, computeMoments } from '../../harness/stats/math.ts'
import type { ErrorCode } from '../../harness/util/error-codes.ts'
import { createRandom } from '../calibration/random.ts'
import { computeSum } from '../../harness/util/collections.ts'
import { expectError } from './expect-error.ts'
import {
  above,
  createIds,
  createMean,
  minus,
  createBinaryValues,
  over,
  createRate,
  createSample,
} from './samples.ts'

const UNBOUNDED = [-Infinity, Infinity]
const createScores = (name, count = 30, shift = 0) =>
  [...createRandom(name).normals(count)].map((z) => z + shift)
const getWidth = (quantity, options?) => {
  const [low, high] = estimateQuantity(quantity, options).interval
  return high - low
}

describe('pairing', () => {
  const before = createScores('before')
  const after = createScores('noise').map((z, i) => before[i] + z / 100)

  test('the same ids are paired in any order, and other ids are not', () => {
    const paired = minus(
      createMean(after, 'real'),
      createMean(before.toReversed(), 'real', { probes: createIds(30).reverse() }),
    )
    const independent = minus(
      createMean(after, 'real'),
      createMean(before, 'real', { probes: createIds(30, 'r') }),
    )
    expect(getWidth(paired)).toBeLessThan(0.02)
    expect(getWidth(independent)).toBeGreaterThan(0.5)
    expect([estimateQuantity(paired).probes, estimateQuantity(independent).probes]).toEqual([30, 60])
  })

  test.each(['auto', 'percentile'])(
    'other ids in the same clusters are resampled together (%s)',
    (method) => {
      const sharedClusters = minus(
        createMean(after, 'real'),
        createMean(before, 'real', { probes: createIds(30, 'r'), clusters: createIds(30) }),
      )
      expect(getWidth(sharedClusters, { method })).toBeLessThan(0.02)
      expect(estimateQuantity(sharedClusters)).toMatchObject({ probes: 60, clusters: 30 })
    },
  )

  test('duplicating a probe within its cluster does not change the interval width', () => {
    const triplicate = (values) => values.flatMap((value) => [value, value, value])
    for (const [values, support] of [
      [before, 'real'],
      [createBinaryValues(7, 30), 'binary'],
    ] as const)
      expect(
        getWidth(createMean(triplicate(values), support, { clusters: triplicate(createIds(30)) })),
      ).toBeCloseTo(getWidth(createMean(values, support)), 7)
  })

  test('the same seeds are paired, and other seeds are not', () => {
    const addSeedEffects = (values) => [0, 1, -1].map((effect) => values.map((value) => value + effect))
    const createDifference = (seeds) =>
      minus(createMean(addSeedEffects(after), 'real'), createMean(addSeedEffects(before), 'real', { seeds }))
    expect(getWidth(createDifference([1, 2, 3]))).toBeLessThan(0.02)
    expect(getWidth(createDifference([4, 5, 6]))).toBeGreaterThan(4)
  })
})

describe('invalid input', () => {
  const invalidInputs: [string, () => unknown, ErrorCode, RegExp][] = [
    [
      'a partial overlap',
      () => estimateQuantity(minus(createRate(1, 3), createRate(1, 4))),
      'PARTIAL_PROBE_OVERLAP',
      /: q0003\.$/,
    ],
    [
      'a duplicate probe id',
      () => estimateQuantity(createRate(1, 3, { probes: ['a', 'b', 'a'] })),
      'DUPLICATE_PROBE_ID',
      /: a\.$/,
    ],
    [
      'clusters that differ',
      () => estimateQuantity(minus(createRate(1, 2), createRate(1, 2, { clusters: ['q0000', 'x'] }))),
      'CLUSTER_MISMATCH',
      /: q0001\.$/,
    ],
    [
      'NaN',
      () =>
        estimateQuantity(
          createMean(
            [
              [1, 2],
              [NaN, Infinity],
            ],
            'real',
          ),
        ),
      'INVALID_SAMPLE_VALUE',
      /q0000 is NaN at seed 2, q0001 is Infinity/,
    ],
    [
      'a value outside the support',
      () => estimateQuantity(createMean([0.5, 35], 'unit')),
      'INVALID_SAMPLE_VALUE',
      /\[0, 1\].* q0001 is 35/,
    ],
    ['no probes', () => estimateQuantity(createMean([], 'real')), 'EMPTY_SAMPLE', /got 0/],
    [
      'a missing row',
      () => estimateQuantity(createRate(1, 3, { seeds: [1, 2] })),
      'SAMPLE_SHAPE_MISMATCH',
      /2 × 3/,
    ],
    [
      'a duplicate seed',
      () => estimateQuantity(createMean([[1], [1]], 'real', { seeds: [0, 0] })),
      'DUPLICATE_SEED',
      /0, 0/,
    ],
    [
      'a statistic of NaN',
      () => estimateQuantity({ kind: 'statistic', sample: createSample([1], 'real'), of: () => NaN }),
      'NON_FINITE_STATISTIC',
      /NaN/,
    ],
    [
      'a level of 95',
      () => estimateQuantity(createRate(1, 3), { level: 95 }),
      'INVALID_CONFIDENCE_LEVEL',
      /level.*got 95/,
    ],
    [
      '0 draws',
      () => estimateQuantity(createRate(1, 3), { draws: 0 }),
      'INVALID_STATS_OPTION',
      /draws.*100; got 0/,
    ],
    [
      'the exact method on real values',
      () => estimateQuantity(createMean([1, 2], 'real'), { method: 'exact' }),
      'INAPPLICABLE_INTERVAL_METHOD',
      /"exact"/,
    ],
    [
      'the wilson method on clustered probes',
      () => estimateQuantity(createRate(1, 2, { clusters: ['a', 'a'] }), { method: 'wilson' }),
      'INAPPLICABLE_INTERVAL_METHOD',
      /"wilson"/,
    ],
  ]
  test.each(invalidInputs)('rejects %s', (_, run, code, valuePattern) => {
    expectError(run, code, valuePattern)
  })
})

describe('degenerate samples', () => {
  test('too few probes or constant scores give an unbounded interval', () => {
    for (const values of [[1], [1, 2, 4], Array(50).fill(0.1)]) {
      expect(estimateQuantity(createMean(values, 'real')).interval).toEqual(UNBOUNDED)
      expect(
        estimateQuantity({ kind: 'statistic', sample: createSample(values, 'real'), of: computeMean })
          .interval,
      ).toEqual(UNBOUNDED)
    }
    const grades = createMean(
      createIds(50).map((_, i) => i % 5),
      'real',
    )
    expect(estimateQuantity(minus(grades, grades)).interval).toEqual(UNBOUNDED)
  })

  test.each([
    ['too few probes', createMean([1, 2, 4], 'real'), ['tooFewClusters']],
    ['a constant score', createMean(Array(9).fill(1), 'real'), ['zeroVariance']],
    ['one constant seed', createMean([createScores('seed', 9), Array(9).fill(1)], 'real'), ['zeroVariance']],
    ['a zero denominator', over(createRate(3, 30), createRate(0, 30)), ['zeroDenominator']],
    ['a constant rate', createRate(0, 30), undefined],
  ])('unboundedReasons for %s', (_, quantity, expected) => {
    expect(estimateQuantity(quantity).unboundedReasons).toEqual(expected)
  })

  test('constant bounded values give an interval that allows for unseen probes', () => {
    const maxUnseenProportion = 1 - 0.025 ** (1 / 50)
    const matchCloseTo = (...ends) => ends.map((end) => expect.closeTo(end, 7))
    expect(estimateQuantity(minus(createRate(50, 50), createRate(50, 50))).interval).toEqual(
      matchCloseTo(-maxUnseenProportion, maxUnseenProportion),
    )
    expect(estimateQuantity(createMean(Array(50).fill(0.5), 'unit')).interval).toEqual(
      matchCloseTo(0.5 - maxUnseenProportion / 2, 0.5 + maxUnseenProportion / 2),
    )
    expect(estimateQuantity(over(createRate(0, 50), createRate(25, 50))).interval[1]).toBeGreaterThan(
      2 * maxUnseenProportion,
    )
  })

  test('a denominator whose interval contains zero gives an unbounded interval, at any depth', () => {
    const unstableRatio = over(
      createMean(createScores('top', 30, 5), 'real'),
      createMean(
        createScores('bottom').map((z, i) => (-1) ** i + z / 9),
        'real',
      ),
    )
    for (const quantity of [
      unstableRatio,
      minus(unstableRatio, createRate(3, 30)),
      over(createRate(3, 30), createRate(0, 30)),
    ])
      for (const method of ['auto', 'percentile'] as const)
        expect(estimateQuantity(quantity, { method }).interval).toEqual(UNBOUNDED)
  })
})

test('a ratio with a negative denominator mirrors the positive one', () => {
  const [numerator, denominator] = [
    createMean(createScores('top', 30, 5), 'real'),
    createScores('bottom', 30, 2),
  ]
  const [low, high] = estimateQuantity(over(numerator, createMean(denominator, 'real'))).interval
  expect(
    estimateQuantity(
      over(
        numerator,
        createMean(
          denominator.map((z) => -z),
          'real',
        ),
      ),
    ).interval,
  ).toEqual([expect.closeTo(-high, 6), expect.closeTo(-low, 6)])
})

test('on a large sample the asymptotic methods give the normal interval', () => {
  const largeSample = createSample(createScores('many', 5000), 'real')
  const normalWidth = 2 * 1.96 * Math.sqrt(computeMoments(largeSample.values[0]).second / 5000)
  expect(estimateQuantity({ kind: 'mean', sample: largeSample }).method).toBe('skew-corrected t')
  expect(getWidth({ kind: 'mean', sample: largeSample }) / normalWidth).toBeCloseTo(1, 2)
  expect(
    Math.abs(getWidth({ kind: 'statistic', sample: largeSample, of: computeMean }) / normalWidth - 1),
  ).toBeLessThan(0.2)
})

test('resamples are uniform, nearly uncorrelated, and the same for means and statistics', () => {
  const [stratum, values] = [
    { index: 0, clusterCount: 200 },
    Float64Array.from(createScores('ring', 200)).sort(),
  ]
  const { sums } = computeResampledSums(stratum, values, 10_000)
  const { second } = computeMoments(sums)
  expect(Math.abs(computeMean(sums) - computeSum(values))).toBeLessThan(0.04 * Math.sqrt(second))
  expect(second / (200 * computeMoments(values).second)).toBeCloseTo(1, 1)
  const centered = sums.map((total) => total - computeSum(values))
  expect(Math.abs(computeMean(centered.map((total, i) => total * centered.at(i - 1))) / second)).toBeLessThan(
    0.15,
  )
  const resampleSums = Array.from(generateResamples(stratum, 9), (clusters) =>
    computeSum(Array.from(clusters, (c) => values[c])),
  )
  expect(resampleSums).toEqual(Array.from(sums.subarray(0, 9)))
})

test('any composition gives an ordered interval that is independent of the order of its probes and seeds', async () => {
  const value = {
    binary: fc.integer({ min: 0, max: 1 }),
    unit: fc.double({ min: 0, max: 1, noNaN: true }),
    real: fc.oneof(fc.integer({ min: -3, max: 30 }), fc.double({ min: -1e6, max: 1e6, noNaN: true })),
  }
  const leaf = fc
    .record({
      support: fc.constantFrom('binary', 'unit', 'real'),
      seeds: fc.constantFrom([], [0], [1, 2, 3], [3, 4]),
      prefix: fc.constantFrom('q', 'q', 'r'),
      kind: fc.constantFrom('mean', 'mean', 'mean', 'statistic'),
    })
    .chain(({ support, seeds, prefix, kind }) => {
      const row = fc.array(value[support], { minLength: 9, maxLength: 9 })
      const shape = {
        seeds,
        probes: createIds(9, prefix),
        clusters: [...(prefix === 'q' ? 'aabcdefgg' : 'ghijklmno')],
      }
      return fc.array(row, { minLength: seeds.length || 1, maxLength: seeds.length || 1 }).map((rows) => ({
        kind,
        sample: createSample(rows, support, shape),
        of: (values) => values.sort()[values.length >> 1],
      }))
    })
  const createOperationArbitrary = (operand) =>
    fc.record({ kind: fc.constantFrom('difference', 'ratio'), left: operand, right: leaf })
  const reverseInputOrder = (quantity): Quantity => {
    if (!quantity.sample)
      return { ...quantity, left: reverseInputOrder(quantity.left), right: reverseInputOrder(quantity.right) }
    const { probes, clusters, seeds, values, support } = quantity.sample
    const overrides = {
      probes: probes.toReversed(),
      clusters: clusters.toReversed(),
      seeds: seeds.toReversed(),
    }
    return {
      ...quantity,
      sample: createSample(values.map((row) => row.toReversed()).reverse(), support, overrides),
    }
  }
  await fc.assert(
    fc.property(
      fc.oneof(
        leaf,
        createOperationArbitrary(leaf),
        createOperationArbitrary(createOperationArbitrary(leaf)),
      ),
      (quantity: Quantity) => {
        const result = testHypothesis(quantity, above(0.1), { draws: 100 })
        expect(testHypothesis(reverseInputOrder(quantity), above(0.1), { draws: 100 })).toEqual(result)
        expect(result.interval[0]).toBeLessThan(result.interval[1])
        if (Number.isFinite(result.estimate)) {
          expect(result.interval[0]).toBeLessThanOrEqual(result.estimate)
          expect(result.interval[1]).toBeGreaterThanOrEqual(result.estimate)
        }
      },
    ),
    { seed: 1, numRuns: 120, endOnFailure: true },
  )
})
