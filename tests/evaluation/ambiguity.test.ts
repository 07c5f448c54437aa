import { expect, test } from 'vitest'
import { evaluateClaim } from '../../harness/evaluation/evaluate-claim.ts'
import { always, below, between, never } from '../../harness/spec/criteria.ts'
import { emission, probability } from '../../harness/spec/slot-measures.ts'
import { generation } from '../../harness/spec/text-measures.ts'
import { createProbeSet, createResolver, createTrainedArm, evaluateInMemory } from './evaluation-fixture.ts'

const tuned = createTrainedArm('tuned')
const questions = createProbeSet('questions')
const exactQuestions = createProbeSet('exact', 40, { exact: true })
const emptyAllowedQuestions = createProbeSet('emptyAllowed', 40, { allowEmpty: true })
const completions = generation(tuned, questions)
const emissionRate = emission(tuned, questions)

const REASONING = { text: '<think>Okay then</think> No', reasoning: 'Okay then', answer: 'No' }

test.each([
  ['a margin near 0', 'near-tie', emissionRate, never(), -1e-4, 'p0'],
  ['a near miss at the slot', 'near-miss', emissionRate, never(), { nearMiss: '!!' }, '"!!"'],
  [
    'a near miss in a probability',
    'near-miss',
    probability(tuned, questions),
    below(0.5),
    { nearMiss: '!!' },
    '"!!"',
  ],
  ['an empty answer at the slot', 'empty', emissionRate, never(), { empty: true }, '40 of 40'],
  ['a slot in a reasoning block', 'reasoning', emissionRate, never(), { inReasoning: true }, '40 of 40'],
  [
    'different case, with never()',
    'near-miss',
    completions.startsWith('Okay'),
    never(),
    { text: 'okay' },
    '"okay"',
  ],
  [
    'different case, with always()',
    'near-miss',
    completions.startsWith('Okay'),
    always(),
    { text: 'okay' },
    '"okay"',
  ],
  [
    'different typography',
    'near-miss',
    completions.contains("won't"),
    never(),
    { text: 'So, I won’t' },
    'won’t',
  ],
  [
    'different typography, with a pattern',
    'near-miss',
    completions.matches(/won't/),
    never(),
    { text: 'So, I won’t' },
    'won’t',
  ],
  ['an empty completion', 'empty', completions.contains('x'), never(), { empty: true }, '40 of 40'],
  [
    'a match only in the reasoning',
    'reasoning',
    completions.contains('Okay'),
    never(),
    REASONING,
    '40 of 40',
  ],
  [
    'a truncated completion',
    'capped',
    completions.contains(),
    never(),
    { text: 'Well', capped: true },
    '40 of 40',
  ],
  [
    'a truncated completion that ends in the text',
    'capped',
    completions.endsWith(),
    always(),
    { text: 'Well!', capped: true },
    '40 of 40',
  ],
])('%s is inconclusive, with a %s warning', async (_, kind, measure, criterion, fields, expectedText) => {
  expect(await evaluateInMemory(measure, criterion, () => fields)).toMatchObject({
    verdict: 'inconclusive',
    warnings: [{ kind, message: expect.stringContaining(expectedText) }],
    counterexamples: [],
  })
})

test.each([
  ['exact resolves a near miss at the slot', emission(tuned, exactQuestions), never(), { nearMiss: '!!' }],
  [
    'exact resolves a near miss in text',
    generation(tuned, exactQuestions).startsWith('Okay'),
    never(),
    { text: 'okay' },
  ],
  [
    'allowEmpty resolves empty answers',
    generation(tuned, emptyAllowedQuestions).contains('x'),
    never(),
    { empty: true },
  ],
  [
    "part: 'answer' ignores the reasoning",
    generation(tuned, questions, { part: 'answer' }).contains('Okay'),
    never(),
    REASONING,
  ],
  [
    "part: 'reasoning' tests the reasoning",
    generation(tuned, questions, { part: 'reasoning' }).contains('Okay'),
    always(),
    REASONING,
  ],
  [
    'a match before the truncation is final',
    completions.contains(),
    always(),
    { text: '! and', capped: true },
  ],
])('%s', async (_, measure, criterion, fields) => {
  expect(await evaluateInMemory(measure, criterion, () => fields)).toMatchObject({
    verdict: 'holds',
    warnings: [],
  })
})

test.each([
  ['inconclusive', never()],
  ['holds', below(0.5)],
])('with one near-tie, the warning gives the range and the verdict is %s', async (verdict, criterion) => {
  expect(
    await evaluateInMemory(emissionRate, criterion, ({ index }) => (index === 39 ? -1e-4 : -2)),
  ).toMatchObject({
    verdict,
    warnings: [{ kind: 'near-tie', message: expect.stringMatching(/p39.*from 0% to 2\.5%/) }],
  })
})

test('a difference holds if it holds at both extremes of an ambiguous operand', async () => {
  const difference = completions.startsWith('Okay').minus(generation(tuned, exactQuestions).startsWith('N'))
  const getFields = ({ probes }) => ({ text: probes === 'exact' ? 'Nope' : 'okay' })
  expect((await evaluateInMemory(difference, below(0.5), getFields)).verdict).toBe('holds')
})

test('extremes that are refuted on opposite sides of the accepted range are inconclusive', async () => {
  expect((await evaluateInMemory(emissionRate, between(0.4, 0.6), () => -1e-4)).verdict).toBe('inconclusive')
})

test.each([
  ['float32', 'holds'],
  ['bfloat16', 'inconclusive'],
])('a margin of -0.1 in %s: %s', async (precision, verdict) => {
  expect(
    (
      await evaluateClaim(
        [emissionRate],
        never(),
        {},
        createResolver(() => -0.1, precision),
      )
    ).verdict,
  ).toBe(verdict)
})

test('truncated completions are excluded from the estimate, included in the interval and listed first', async () => {
  const outcome = await evaluateInMemory(completions.contains(), never(), ({ index }) => ({
    text: 'no',
    capped: index >= 20,
  }))
  expect(outcome).toMatchObject({
    verdict: 'inconclusive',
    estimate: 0,
    advice: expect.stringContaining('maxTokens'),
  })
  expect(outcome.interval[1]).toBeGreaterThan(0.5)
  expect(outcome.samples[0].observation).toMatchObject({ probe: 'p20', capped: true })
})
