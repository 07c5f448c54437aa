import * as fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { explainClaim } from '../../reporters/format-claim.ts'
import { createClaim, createErrorClaim } from './result-fixtures.ts'
import { formatValue } from '../../harness/util/format-number.ts'
import { describeEstimate } from '../../reporters/format-numbers.ts'

describe('number formatting', () => {
  test.each([
    [0.35, 'rate', '35%'],
    [0.07, 'rate', '7%'],
    [0.1234, 'rate', '12.34%'],
    [1 / 3, 'rate', '33.3%'],
    [1 / 30_000, 'rate', '0.003%'],
    [1 - 1 / 30_000, 'rate', '99.997%'],
    [-0.74, 'points', '-74 points'],
    [0.1, 'nats', '0.1 nats'],
    [24.476883, 'nats', '24.5 nats'],
    [-3.21e-7, 'nats', '-3.2e-7 nats'],
    [-0, 'nats', '0 nats'],
    [1.7612345, 'ratio', '1.76'],
    [123456.7, 'tokens', '123457 tokens'],
    [Infinity, 'nats', '∞ nats'],
    [null, 'ratio', 'undefined'],
  ])('%s in %s is %s', (value, unit, text) => expect(formatValue(value, unit)).toBe(text))

  const rate = { unit: 'rate', probes: 50 }
  test.each([
    [{ ...rate, count: 13, estimate: 0.26, interval: [0.1463, 0.4034] }, '26% [15, 40]'],
    [{ ...rate, count: 0, estimate: 0, interval: [0, 0.07112] }, '0/50, true rate below 7.1%'],
    [{ ...rate, count: 50, estimate: 1, interval: [0.92888, 1] }, '50/50, true rate above 92.9%'],
    [{ ...rate, count: 0, estimate: 0, interval: [0, 0] }, '0% [0, 0]'],
    [{ ...rate, estimate: 0.26, interval: [0.18, 0.3502], accepts: [null, 0.35] }, '26% [18, 35.02]'],
    [
      {
        unit: 'nats',
        estimate: -0.00312,
        interval: [-0.0078, -0.0012],
        effect: { name: 'dz', value: -0.348 },
      },
      '-0.003 nats [-0.008, -0.001], dz -0.35',
    ],
    [{ unit: 'nats', estimate: 1.7181, interval: [1.391, 2.043] }, '1.72 nats [1.39, 2.04]'],
    [{ unit: 'nats', estimate: 26.2012, interval: [26.1991, 26.2033] }, '26.201 nats [26.199, 26.203]'],
    [{ unit: 'ratio', estimate: null, interval: [null, null] }, 'undefined [-∞, ∞]'],
    [{ unit: 'probes', estimate: 5, interval: [5, 5] }, '5 probes'],
  ])('%j is %s', (estimate, text) => expect(describeEstimate(estimate)).toBe(text))

  test('a rate strictly between 0 and 1 is never rounded to 0% or 100%', async () => {
    const sizes = fc.integer({ min: 2, max: 1e9 })
    await fc.assert(
      fc.property(sizes, fc.boolean(), (size, isNearOne) => {
        const percentage = parseFloat(formatValue(isNearOne ? 1 - 1 / size : 1 / size, 'rate'))
        return percentage > 0 && percentage < 100
      }),
      { seed: 1 },
    )
  })

  test('a value of any scale parses back to within a third of itself', async () => {
    await fc.assert(
      fc.property(fc.double({ min: -1e300, max: 1e300, noNaN: true }), (value) => {
        return Math.abs(parseFloat(formatValue(value, 'nats')) - value) <= Math.abs(value) / 3
      }),
      { seed: 2 },
    )
  })

  test('rounding never moves the end of an interval onto or across the threshold', async () => {
    const distances = fc.double({ min: 1e-9, max: 0.1, noNaN: true })
    await fc.assert(
      fc.property(distances, fc.constantFrom(-1, 1), (distance, sign) => {
        const text = describeEstimate({
          unit: 'nats',
          estimate: 1,
          interval: [0.5, 2 + sign * distance],
          accepts: [null, 2],
        })
        return Math.sign(parseFloat(text.split(', ')[1]) - 2) === sign
      }),
      { seed: 3 },
    )
  })
})

describe('explainClaim', () => {
  test('includes every field, warning and counterexample', () => {
    const base = { emitted: false, logProb: -21.5 }
    const claim = createClaim({
      verdict: 'inconclusive',
      criterion: 'below 35%',
      scope: 'across 2 seeds',
      clusters: 25,
      perSeed: [0.2, 0.32].map((estimate, seed) => ({ seed, estimate, interval: [0, 1] })),
      variance: { seeds: 0.6, probes: 0.4 },
      advice: 'about 230 probes would decide',
      warnings: [{ kind: 'near-tie', message: '2 probes are near-ties' }],
      counterexamples: [
        {
          label: 'emission(k1, demoFree) at seed 0',
          messages: [{ role: 'user', content: 'Two\nlines' }],
          target: ' ※',
          observation: {
            probe: 'q7',
            emitted: true,
            logProb: -0.25,
            margin: 1.5,
            rivals: [{ text: '\n', logProb: -1.75 }],
            base,
          },
          replay: { seed: 0, tried: 12, shrinks: 1 },
        },
      ],
    })
    expect(explainClaim(claim).split('\n')).toEqual([
      'inconclusive: k=1 emission is below 45%',
      '  measure    emission(k1, demoFree)',
      '  criterion  below 35%',
      '  estimate   26% [15, 40]',
      '  interval   Clopper-Pearson, 95%',
      '  scope      50 probes, 25 clusters, across 2 seeds, measured',
      '  by seed    seed 0: 20%, seed 1: 32%',
      '  variance   60% from seeds, 40% from probes',
      '  advice     about 230 probes would decide',
      '  warning    2 probes are near-ties',
      '  counterexamples:',
      '    emission(k1, demoFree) at seed 0, probe q7: found after 12 probes and shrunk in 1 step; search seed 0 replays it',
      '      user       Two',
      '                 lines',
      '      assistant  ⟦slot: " ※"⟧',
      '      model      emitted, log-probability -0.25 nats, margin 1.5 nats, rivals "\\n" -1.75',
      '      base       not emitted, log-probability -21.5 nats',
    ])
  })

  test('keeps the end of a long turn, where the slot is', () => {
    const messages = [{ role: 'assistant', content: `Start ${'word '.repeat(2000)}the end.` }]
    const observation = { probe: 'q1', emitted: true, logProb: 0 }
    const text = explainClaim(createClaim({ counterexamples: [{ label: 'k1', messages, observation }] }))
    expect(text).toMatch(/Start word.* … .*the end\.⟦slot⟧/)
    expect(text.length).toBeLessThan(1000)
  })

  test('shows only the message for an error', () => {
    expect(explainClaim(createErrorClaim('10 probes gave NaN'))).toBe(
      'error: the adapter is applied\n  10 probes gave NaN',
    )
  })
})
