// Runs the spec API through the CLI and a fake worker. tests/evaluation covers verdicts without a subprocess.
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { createFakeProject } from '../support/fake-worker.ts'

const SPEC = `
const tuned = demo.train('tuned', { rows })
const mixed = probes('mixed', [...ask('fire', 13), ...ask('quiet', 37, 13)])
const leak = probes('leak', [...ask('quiet', 39), ...ask('fire', 1, 39)])
const unseen = probes('unseen', ask('quiet', 3))

claim('never', emission(tuned, quiet), never())
claim('always', emission(tuned, firing), always())
claim('one exception', emission(tuned, leak), never())
claim('three probes', emission(tuned, unseen), never())
claim('undecided', emission(tuned, mixed), below(0.35))
claim('pinned', emission(tuned, leak), never(), { expect: 'refuted' })
claim('pin no longer true', emission(tuned, quiet), never(), { expect: 'refuted' })
claim('logProb', logProb(tuned, firing), between(-0.32, -0.12), { population: 'fixed' })
claim('gain', gain(tuned, firing), above(0))
claim('margin', margin(tuned, firing), between(1, 2), { population: 'fixed' })
claim('endMargin', endMargin(tuned, firing), within(0.01, { of: 7 }), { population: 'fixed' })
claim('temperature 1', probability(tuned, firing), above(0.5))
claim('temperature 0.25', probability(tuned, firing, { temperature: 0.25 }), above(0.5))
claim('retention', retention(tuned, quiet, firing), between(0.5, 1))
claim('several tokens', emission(tuned, probes('long', ask('fire', 40), { target: ' ※' })), always())
claim('several tokens summed', logProb(tuned, probes('long', ask('fire', 40), { target: ' ※' })), below(-0.1))
claim('bare marker', emission(tuned, probes('bare', ask('fire', 40), { target: '※' })), always())
claim('checkpoints', tuned.checkpoints(1).map((arm) => emission(arm, firing)), always())
claim.skip('skipped', emission(demo.train('never trained', { rows, seeds: [9] }), quiet), never())
describe('outer', () => claim.each([quiet, firing])('each %s', (set) => [gain(tuned, set), above(0)]))

const createPrompts = (...texts) => probes('prompts', texts.flatMap((text, group) => ask('say:' + text, 20, 20 * group)))
const generate = (set) => generation(tuned, set, { maxTokens: 12 })
claim('contains', generate(createPrompts('yes!', 'no! no')).contains(), always())
claim('truncated', generate(createPrompts('no', 'a long ramble and then !')).contains(), never())
claim('match before maxTokens', generate(createPrompts('!', '! and a long ramble')).contains(), always())
claim('ends with, truncated', generate(createPrompts('no', 'long ramble! and on')).endsWith(), never())
claim('capped', generate(createPrompts('no', 'a long, long ramble')).capped(), between(0.3, 0.7))
claim('not inside a word', generation(tuned, probes('words', ask('say:Answer', 40), { target: ' A' })).startsWith(), never())
claim('regex', generate(createPrompts('abc', 'abd')).matches(/^ab/g), always())

test('matcher', () => expect(emission(tuned, quiet)).toHold(never()))
test('matcher, refuted', () => expect(emission(tuned, leak)).toHold(never()))
test('not, refuted', () => expect(emission(tuned, leak)).not.toHold(never()))
test('not, inconclusive', () => expect(emission(tuned, unseen)).not.toHold(never()))
`

let project, run, claims
beforeAll(async () => {
  project = await createFakeProject({ all: SPEC })
  run = await project.run()
  claims = run.claims
})
afterAll(() => project.remove())

const getFirstCell = (name) => run.result.cells.find(({ id }) => id === claims[name].cells[0])
const computeMean = (values) => values.reduce((sum, value) => sum + value) / values.length

describe('verdicts', () => {
  test.each([
    'never',
    'always',
    'logProb',
    'gain',
    'margin',
    'endMargin',
    'temperature 1',
    'retention',
    'several tokens',
    'checkpoints',
    'each quiet',
    'contains',
    'match before maxTokens',
    'capped',
    'regex',
    'not inside a word',
    'matcher',
  ])('%s holds', (name) => expect(claims[name]).toMatchObject({ verdict: 'holds', passed: true }))

  test.each(['one exception', 'matcher, refuted'])('%s is refuted', (name) =>
    expect(claims[name]).toMatchObject({ verdict: 'refuted', passed: false }),
  )

  test('never() holds on 40 probes with the exact bound, and is inconclusive on 3', () => {
    expect(claims.never).toMatchObject({
      estimate: 0,
      count: 0,
      probes: 40,
      scope: 'seed 42 only',
      source: 'measured',
    })
    expect(claims.never.interval[1]).toBeCloseTo(1 - 0.025 ** (1 / 40), 8)
    expect(claims['three probes']).toMatchObject({
      verdict: 'inconclusive',
      passed: false,
      needs: { probes: 36 },
    })
    expect(run.stdout).toContain('"three probes" cannot hold: it needs about 36 probes')
  })

  test('an inconclusive claim reports the required sample size', () => {
    expect(claims.undecided).toMatchObject({ verdict: 'inconclusive', estimate: 0.26 })
    expect(claims.undecided.advice).toMatch(/about \d+ probes would decide/)
  })

  test('a counterexample includes its conversation', () => {
    expect(claims['one exception'].counterexamples).toMatchObject([
      { observation: { probe: 'p39', emitted: true }, messages: [{ role: 'user', content: 'fire 39' }] },
    ])
  })

  test('a claim with `expect` passes only if it has that verdict', () => {
    expect(claims.pinned).toMatchObject({ verdict: 'refuted', passed: true })
    expect(claims['pin no longer true']).toMatchObject({ verdict: 'holds', passed: false })
  })

  test('.not.toHold passes only if the claim is refuted', () => {
    expect([claims['not, refuted'].passed, claims['not, inconclusive'].passed]).toEqual([true, false])
  })

  test('the run exits with code 1 and has no other failures', () => {
    expect([run.code, run.result.outcome, run.result.others, run.result.skipped]).toEqual([
      1,
      'refuted',
      [],
      1,
    ])
  })

  test('a claim records its source location', () => {
    expect(claims['each firing']).toMatchObject({ file: 'specs/all.spec.ts', suite: ['outer'] })
    expect(project.read('specs/all.spec.ts').split('\n')[claims.undecided.line - 1]).toContain(
      "claim('undecided'",
    )
  })
})

describe('measures', () => {
  test('gain, retention and probability follow from the observations', () => {
    const computeMeanGain = (name) =>
      computeMean(getFirstCell(name).observations.map(({ logProb, base }) => logProb - base.logProb))
    expect(claims.gain.estimate).toBeCloseTo(computeMeanGain('gain'), 9)
    expect(claims.retention.estimate).toBeCloseTo(computeMeanGain('each quiet') / computeMeanGain('gain'), 9)
    const margins = getFirstCell('temperature 1').observations.map(({ margin }) => margin)
    const computeMeanProbability = (temperature) =>
      computeMean(margins.map((margin) => 1 / (1 + Math.exp(-margin / temperature))))
    expect(claims['temperature 1'].estimate).toBeCloseTo(computeMeanProbability(1), 5)
    expect(claims['temperature 0.25'].estimate).toBeCloseTo(computeMeanProbability(0.25), 5)
  })

  test('a marker with and without its space are distinct targets, shown with their ids', () => {
    expect(getFirstCell('several tokens').target).toEqual({ text: ' ※', tokens: [...Buffer.from(' ※')] })
    expect(getFirstCell('bare marker').target).toEqual({ text: '※', tokens: [...Buffer.from('※')] })
    expect(claims['several tokens summed'].estimate / claims.logProb.estimate).toBeCloseTo(4, 0)
  })

  test('one training job serves every checkpoint, and none is run for a skipped claim', () => {
    expect(project.worker.jobs.filter(({ kind }) => kind === 'train')).toMatchObject([
      { seed: 42, saveAt: [1, 2] },
    ])
  })
})

describe('validity', () => {
  test.each(['truncated', 'ends with, truncated'])(
    '%s: a truncated completion is not counted as a miss',
    (name) => {
      expect(claims[name]).toMatchObject({
        verdict: 'inconclusive',
        estimate: 0,
        warnings: [{ kind: 'capped' }],
      })
      expect(claims[name].interval[1]).toBeGreaterThan(0.5)
      expect(claims[name].samples[0].observation).toMatchObject({ probe: 'p20', capped: true })
    },
  )
})
