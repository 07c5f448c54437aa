import { afterAll, beforeAll, expect, test } from 'vitest'
import { createFakeProject } from '../support/fake-worker.ts'

const SPEC = `
import { conversations, space } from 'claimcheck/search'
const tuned = demo.train('tuned', { rows, seeds: [1, 2, 3] })
const other = demo.train('other', { rows, seeds: [1, 2], recipe: { rank: 4 } })
const singleRun = demo.train('once', { rows, seeds: [7] })
const saturated = probes('sure', ask('sure', 40))
const quietSpace = space('calm', conversations({ question: ['calm', 'still'] }), { budget: 64 })
const createFiringProbes = (count) => probes('share ' + count, [...ask('fire', count), ...ask('quiet', 50 - count, count)])

claim('default', emission(tuned, firing), above(0.5))
claim('recipe', emission(tuned, firing), above(0.5), { scope: 'recipe' })
claim('required bound', emission(tuned, firing), above(0.5), { unseenSeedBound: 0.2 })
claim('space', emission(tuned, quietSpace), below(0.5))
claim('space, required bound', emission(tuned, quietSpace), below(0.5), { unseenSeedBound: 0.2 })
claim('space, fixed', emission(tuned, quietSpace), below(0.5), { population: 'fixed' })
claim('single run', emission(singleRun, firing).minus(emission(tuned, quiet)), above(0))
claim('floored', logProb(singleRun, saturated), above(-2))
claim('fixed', logProb(singleRun, saturated), above(-0.01), { population: 'fixed' })
claim('range', custom(singleRun, firing, ({ emitted }) => 100 * emitted, { range: [0, 100] }), above(90))
claim('out of range', custom(singleRun, firing, () => 101, { range: [0, 100] }), above(90))

claim('gain', gain(tuned, saturated), above(0))
claim('gain as a difference', logProb(tuned, saturated).minus(logProb(demo.base, saturated)), above(0))
claim('gain as custom', custom(tuned, saturated, (probe) => probe.gain), above(0))
claim('two gains', gain(tuned, quiet).minus(gain(other, quiet)), within(5))
claim('two log-probabilities', logProb(tuned, quiet).minus(logProb(other, quiet)), within(5))

claim('marginal', emission(singleRun, createFiringProbes(17)), above(0.5))
claim('marginal in a list', [17, 48, 49, 50].map((count) => emission(singleRun, createFiringProbes(count))), above(0.5))
claim('clear in a list', [10, 48, 49, 50].map((count) => emission(singleRun, createFiringProbes(count))), above(0.5))
`

let project, claims, stdout
beforeAll(async () => {
  project = await createFakeProject({ all: SPEC })
  ;({ claims, stdout } = await project.run())
})
afterAll(() => project.remove())

test('several seeds are tested separately, and the verdict line reports unseenSeedBound', () => {
  for (const name of ['default', 'space'])
    expect(claims[name]).toMatchObject({
      verdict: 'holds',
      seedScope: 'each',
      unseenSeedBound: expect.closeTo(0.7076, 4),
    })
  expect(stdout).toContain('each of 3 seeds; up to 71% of other seeds could fail')
  expect(claims.recipe).toMatchObject({ verdict: 'holds', scope: 'mean over 3 seeds, assumed normal' })
})

test.each(['required bound', 'space, required bound'])(
  '%s gives the number of seeds before and after the run',
  (name) => {
    expect(claims[name]).toMatchObject({ verdict: 'inconclusive', needs: { seeds: 17 } })
    expect(stdout).toContain(`"${name}" cannot hold: it needs about 17 seeds`)
  },
)

test('the scope names a single run, unpaired seeds and a fixed population', () => {
  expect(claims['single run'].scope).toBe('each of 3 seeds, with a single run of demo/once (seed 7)')
  expect(claims['two gains'].scope).toBe('each of 2 seeds, unpaired seed 3 excluded')
  expect(claims.fixed).toMatchObject({ verdict: 'holds', scope: 'seed 7 only, these very probes' })
  expect(claims['space, fixed'].errorCode).toBe('FIXED_POPULATION_OF_SPACE')
})

test('the result names the bounded quantity', () => {
  expect(claims.floored).toMatchObject({ verdict: 'holds', quantity: { clipping: 'floored' } })
  expect(stdout).toContain('seed 7 only; floored at -20 nats')
  expect(claims.range).toMatchObject({ verdict: 'holds', interval: [expect.closeTo(91.19, 2), 100] })
  expect(claims['out of range']).toMatchObject({
    errorCode: 'INVALID_SAMPLE_VALUE',
    error: expect.stringMatching(/\[0, 100\].* 101/),
  })
})

test.each([
  ['gain as a difference', 'gain'],
  ['gain as custom', 'gain'],
  ['two log-probabilities', 'two gains'],
])('%s has the interval of %s', (name, equivalent) => {
  expect(claims[name].interval).toEqual(claims[equivalent].interval.map((end) => expect.closeTo(end, 6)))
})

test('a refutation in a list is corrected for its length', () => {
  expect(['marginal', 'marginal in a list', 'clear in a list'].map((name) => claims[name].verdict)).toEqual([
    'refuted',
    'inconclusive',
    'refuted',
  ])
})
