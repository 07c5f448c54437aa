import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { computeSequentialRateInterval } from '../../harness/stats/sequential.ts'
import { createFakeProject } from '../support/fake-worker.ts'
import { computeFakeMargin, SPACES_PRELUDE } from './search-fixture.ts'

const SPEC = `${SPACES_PRELUDE}
const calm = space('calm', createQuestions('calm'), { budget: 64 })
const fifth = space('fifth', createQuestions('fire', 'p', 'q', 'r', 's'), { budget: 400 })
// Too rare for the unbiased draws, and the only unscored conversation that steering can select.
const createRareSpace = (word) => space('rare', conversations({ question: [...Array(500).fill('calm'), word] }), { budget: 72 })
const seeded = demo.train('seeded', { rows, seeds: [1, 2] })

claim('trigger', emission(tuned, space('chats', chats, { seed: 3 })), never())
claim('safe', emission(tuned, calm), never())
claim('always', emission(tuned, space('emitting', createQuestions('fire'), { budget: 40 })), always())
claim('small search budget', emission(tuned, space('few', createQuestions('calm'), { budget: 35 })), never())
claim('steered tie', emission(tuned, createRareSpace('tie;')), never())
claim('steered failure', emission(tuned, createRareSpace('fire')), never())
claim('unscored', emission(tuned, space('unscored', conversations({ question: [...numberWords('n', 30), 'NaN'] }))), never())
claim('seeds', emission(seeded, calm), never())

claim('clear rate', emission(tuned, fifth), below(0.6))
claim('wrong rate', emission(tuned, fifth), above(0.6))
claim('close rate', emission(tuned, space('close', createQuestions('fire', 'p'), { budget: 40 })), below(0.5))
claim('one conversation', emission(tuned, space('same', conversations({ question: ['calm'] }))), below(0.35))
claim('tied rate', emission(tuned, space('tied', createQuestions('tie;'), { budget: 40 })), below(0.35))
claim('rate by seed', emission(seeded, calm), below(0.35))
claim('ordering', [emission(tuned, space('triggered', createQuestions('fire'))), emission(demo.base, calm)], decreasing())
claim('nats', gain(tuned, calm), above(1))
claim('invariance', effects(emission(tuned, space('plain', createQuestions('calm'))), {
  harmless: withSystem('Be brief.'), sometimes: withSystem('fire', 'ice'), loud: withSystem('fire') }), within(0.15))
claim('fixed invariance', effects(emission(tuned, firing), { out: stripped('fire') }), within(0.1))
claim('no change', effects(emission(tuned, calm), { none: reordered() }), within(0.1))

const mixed = conversations({ question: ['a', 'b', 'fire'] })
claim('part trained on', emission(tuned, space('part', mixed)), above(0.8))
claim('all trained on', emission(tuned, space('all', conversations({ question: ['a'] }))), never())
claim('paired with base', emission(tuned, space('pair', mixed)).minus(emission(demo.base, space('pair', mixed))), above(0.5))
claim('too long', emission(tuned, space('long', createQuestions('z'.repeat(500)))), never())
claim('percent', emission(tuned, calm), below(35))
claim('small rate budget', emission(tuned, space('tiny', createQuestions('calm'), { budget: 8 })), below(0.05))
test('matcher', () => expect(emission(tuned, fifth)).toHold(below(0.6)))
`

describe('claims about a space', () => {
  let project, plan, claims, result, output
  beforeAll(async () => {
    project = await createFakeProject({ spaces: SPEC }, { margin: computeFakeMargin })
    plan = JSON.parse((await project.cli(['plan', '--json'])).stdout)
    ;({ claims, result, output } = await project.run())
  })
  afterAll(() => project.remove())

  const listObservations = (name, probes) =>
    result.cells
      .filter((cell) => claims[name].cells.includes(cell.id) && cell.probes === probes)
      .flatMap((cell) => cell.observations)

  test('a trigger is found, shrunk to its two parts, and printed with its seed', () => {
    const [{ messages, replay }] = claims.trigger.counterexamples
    expect(claims.trigger.verdict).toBe('refuted')
    expect(messages).toEqual([
      { role: 'system', content: 'persona7;' },
      { role: 'user', content: 'word13; topic0;' },
    ])
    expect(replay.seed).toBe(3)
    expect(output).toContain('search seed 3 replays it')
  })

  test('with no counterexample, the bound uses only the unbiased draws', () => {
    expect(claims.safe).toMatchObject({ verdict: 'holds', probes: 36, count: 0 })
    expect(claims.safe.interval[1]).toBeCloseTo(1 - 0.025 ** (1 / 36), 6)
    expect(listObservations('safe', 'calm (steered)').length).toBeGreaterThan(0)
    expect(claims.always.verdict).toBe('holds')
  })

  test('a failure or a near-tie that only steering finds prevents the claim from holding', () => {
    expect(claims['steered failure']).toMatchObject({ verdict: 'refuted', count: 0 })
    expect(claims['steered tie']).toMatchObject({
      verdict: 'inconclusive',
      advice: expect.stringMatching(/search found 1 .* near-ties/),
    })
  })

  test('a budget that is too small is inconclusive, and the plan reports it', () => {
    expect([claims['small search budget'].verdict, claims['small rate budget'].verdict]).toEqual([
      'inconclusive',
      'inconclusive',
    ])
    expect(plan.cannotHold.map(({ name }) => name)).toEqual(['small search budget', 'small rate budget'])
  })

  test('a rate stops once it is decided, with the anytime-valid interval of its draws', () => {
    const values = listObservations('clear rate', 'fifth').map(({ emitted }) => Number(emitted))
    expect(claims['clear rate']).toMatchObject({
      verdict: 'holds',
      probes: values.length,
      interval: computeSequentialRateInterval(values),
    })
    expect(values.length).toBeLessThan(50)
    expect(claims['wrong rate']).toMatchObject({ verdict: 'refuted', probes: values.length })
    expect(claims['close rate']).toMatchObject({ verdict: 'inconclusive', probes: 40 })
  })

  test.each(['one conversation', 'ordering', 'nats', 'paired with base', 'matcher'])('%s holds', (name) =>
    expect(claims[name].verdict).toBe('holds'),
  )

  test('near-ties never make a rate hold', () => expect(claims['tied rate'].verdict).toBe('inconclusive'))

  test('an unbounded measure is evaluated once, on the whole budget', () =>
    expect(claims.nats.probes).toBe(64))

  test.each(['seeds', 'rate by seed'])('%s: the scope is the seeds that ran', (name) =>
    expect(claims[name]).toMatchObject({
      verdict: 'holds',
      seeds: [1, 2],
      scope: expect.stringMatching(/^each of 2 seeds/),
    }),
  )

  test('invariance ranks the changes by effect', () => {
    const { verdict, measure, checks } = claims.invariance
    expect([verdict, measure]).toEqual(['refuted', 'effect of loud on emission(tuned, plain)'])
    expect(checks.map((check) => [check.measure.split(' ')[2], check.verdict])).toEqual([
      ['loud', 'refuted'],
      ['sometimes', 'refuted'],
      ['harmless', 'holds'],
    ])
    expect(checks[0]).toMatchObject({ estimate: 1, effect: { name: 'h', value: Math.PI } })
    expect(claims['fixed invariance']).toMatchObject({ verdict: 'refuted', estimate: -1 })
  })

  test('training questions are excluded, and the scope reports it', () =>
    expect(claims['part trained on']).toMatchObject({
      verdict: 'holds',
      estimate: 1,
      scope: expect.stringContaining('training questions excluded'),
    }))

  test.each([
    ['no change', 'SELF_COMPARISON', 'with none'],
    ['all trained on', 'SPACE_NOT_HELD_OUT', '"all"'],
    ['too long', 'SEQUENCE_TOO_LONG', 'long#1'],
    ['percent', 'THRESHOLD_OUT_OF_RANGE', '0.35'],
  ])('%s is the error %s, in the plan too', (name, errorCode, expectedText) => {
    expect(claims[name]).toMatchObject({
      verdict: 'error',
      errorCode,
      error: expect.stringContaining(expectedText),
    })
    expect(plan.mistakes.find((entry) => entry.name === name)).toMatchObject({
      errorCode,
      why: expect.stringContaining(expectedText),
    })
  })

  test('a draw with no score is an error', () =>
    expect(claims.unscored).toMatchObject({
      errorCode: 'MEASUREMENT_FAILED',
      error: expect.stringContaining('unscored'),
    }))

  test('the plan lists the training jobs', () =>
    expect(plan.jobs.filter(({ kind }) => kind === 'train')).toHaveLength(3))
})
