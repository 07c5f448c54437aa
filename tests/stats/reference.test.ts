import { readFileSync } from 'node:fs'
import { describe, expect, test } from 'vitest'
import { estimateQuantity, testHypothesis, type Quantity } from '../../harness/stats/index.ts'
import { computeMoments } from '../../harness/stats/math.ts'
import reference from './reference.json'
import {
  createIds,
  createMean,
  minus,
  never,
  createBinaryValues,
  over,
  createRate,
  createSample,
  within,
} from './samples.ts'

const expectCloseTo = (interval, expected, tolerance) => {
  expect(Math.abs(interval[0] - expected[0])).toBeLessThan(tolerance)
  expect(Math.abs(interval[1] - expected[1])).toBeLessThan(tolerance)
}
/** About three standard errors of a quantile from 10,000 draws. */
const getResamplingTolerance = ([low, high]) => 0.03 * (high - low)

const [a, b] = [createMean(reference.a, 'real'), createMean(reference.b, 'real')]
const independentSample = createSample(reference.c, 'real', { probes: createIds(25, 'r') })
const quantities: Record<string, Quantity> = {
  mean: a,
  paired: minus(a, b),
  separate: minus(a, { kind: 'mean', sample: independentSample }),
  ratio: over(a, b),
  sd: {
    kind: 'statistic',
    sample: independentSample,
    of: (values) => Math.sqrt(computeMoments(values).second),
  },
}

describe('against SciPy and NumPy', () => {
  test.each(reference.rates)(
    '$ones of $of at $level',
    ({ ones: successCount, of: probeCount, level, exact, wilson }) => {
      expectCloseTo(estimateQuantity(createRate(successCount, probeCount), { level }).interval, exact, 1e-7)
      expectCloseTo(
        estimateQuantity(createRate(successCount, probeCount), { level, method: 'exact' }).interval,
        exact,
        1e-7,
      )
      expectCloseTo(
        estimateQuantity(createRate(successCount, probeCount), { level, method: 'wilson' }).interval,
        wilson,
        1e-7,
      )
    },
  )

  test.each(Object.entries(reference.bootstrap))('percentile and BCa of %s', (name, expected) => {
    for (const method of ['percentile', 'bca'] as const)
      expectCloseTo(
        estimateQuantity(quantities[name], { method }).interval,
        expected[method],
        getResamplingTolerance(expected[method]),
      )
  })

  test('the studentised bootstrap, which the default only widens', () => {
    const unadjusted = estimateQuantity(a, { method: 'studentised' }).interval
    expectCloseTo(unadjusted, reference.studentised, getResamplingTolerance(reference.studentised))
    expect(estimateQuantity(a).interval[0]).toBeLessThanOrEqual(unadjusted[0])
    expect(estimateQuantity(a).interval[1]).toBeGreaterThan(unadjusted[1])
  })

  test("Gaffke's bound, by simulated Dirichlet weights", () => {
    expectCloseTo(
      estimateQuantity(
        createMean(
          reference.a.map((x) => x / (1 + x)),
          'unit',
        ),
      ).interval,
      reference.gaffke,
      0.001,
    )
  })

  test.each(reference.tango)(
    "Tango's interval for $gained gained and $lost lost",
    ({ gained, lost, of: probeCount, interval }) => {
      const difference = minus(
        createRate(gained, probeCount),
        createMean(createBinaryValues(lost, probeCount).reverse(), 'binary'),
      )
      expectCloseTo(estimateQuantity(difference, { method: 'wilson' }).interval, interval, 1e-6)
    },
  )

  test("Newcombe's interval combines the two Wilson intervals", () => {
    const [nonZeroRate, zeroRate] = [reference.rates[3], reference.rates[1]]
    const { interval } = estimateQuantity(
      minus(createRate(9, 30), createRate(0, 40, { probes: createIds(40, 'r') })),
      {
        method: 'wilson',
      },
    )
    expectCloseTo(
      interval,
      [0.3 - Math.hypot(0.3 - nonZeroRate.wilson[0], zeroRate.wilson[1]), nonZeroRate.wilson[1]],
      1e-7,
    )
  })

  test('effect sizes', () => {
    expect(estimateQuantity(quantities.paired).effect).toEqual({
      name: 'dz',
      value: expect.closeTo(reference.dz, 9),
    })
    expect(estimateQuantity(quantities.separate).effect).toEqual({
      name: 'd',
      value: expect.closeTo(reference.d, 9),
    })
    expect(estimateQuantity(minus(createRate(20, 20), createRate(5, 20))).effect).toEqual({
      name: 'h',
      value: expect.closeTo((2 * Math.PI) / 3, 9),
    })
    expect(estimateQuantity(minus(a, a)).effect).toBeUndefined()
  })
})

// The measurements and intervals are the authors': github.com/superkaiba/explore-persona-space.
describe('on the demo-gating study', () => {
  const { cells } = JSON.parse(
    readFileSync(new URL('../../fixtures/recordings/published.json', import.meta.url), 'utf8'),
  )
  const readMean = (arm, getValue, support, overrides?) =>
    createMean(
      cells.find((cell) => cell.arm === arm && cell.probes === 'demoFree').observations.map(getValue),
      support,
      overrides,
    )
  const readEmission = (arm) => readMean(arm, ({ emitted }) => Number(emitted), 'binary')
  const readGain = (arm) =>
    minus(
      readMean(arm, ({ logProb }) => logProb, 'logProb'),
      readMean(arm, ({ base }) => base.logProb, 'logProb', { source: 'base' }),
    )

  test('the percentile method gives the published intervals', () => {
    expectCloseTo(
      estimateQuantity(readEmission('k1'), { method: 'percentile' }).interval,
      [0.14, 0.38],
      0.021,
    )
    expectCloseTo(
      estimateQuantity(minus(readGain('system'), readGain('k0')), { method: 'percentile' }).interval,
      [-0.005, -0.001],
      0.0006,
    )
    expectCloseTo(
      estimateQuantity(minus(readGain('system'), readGain('k1')), { method: 'percentile' }).interval,
      [1.39, 2.04],
      0.02,
    )
  })

  test('the default methods give the verdicts', () => {
    expect(testHypothesis(readEmission('k3'), never()).verdict).toBe('holds')
    const saturatedPair = minus(readGain('system'), readGain('k0'))
    expect(testHypothesis(saturatedPair, within(0.1)).verdict).toBe('inconclusive')
    expect(testHypothesis(saturatedPair, within(0.1), { population: 'fixed' }).verdict).toBe('holds')
    expect(testHypothesis(minus(readGain('system'), readGain('k1')), within(2)).verdict).toBe('inconclusive')
    expect(testHypothesis(minus(readGain('system'), readGain('k1')), within(2.5)).verdict).toBe('holds')
  })
})
