// Claims that must not pass, because their measurement could not have failed. These depend on how the
// executor parses a worker's output. tests/evaluation covers the cases that depend only on evaluation.
import { afterAll, beforeAll, expect, test } from 'vitest'
import { createFakeProject } from '../support/fake-worker.ts'

const SPEC = String.raw`
const tuned = demo.train('tuned', { rows })
const createReplyProbes = (text, options) =>
  probes('replies', Array.from({ length: 40 }, (_, index) => index + ' say:' + text), options)
const generate = (text, options, probeOptions) => generation(tuned, createReplyProbes(text, probeOptions), options)

claim('typography', generate('So, I won’t').contains("won't"), never())

claim('empty answers', generate('').contains('x'), never())

const thinking = '<think>Okay then</think> No'
claim('answer after reasoning', generate('<think>Hm</think> Okay').startsWith('Okay'), never())
claim('only in reasoning', generate(thinking).contains('Okay'), never())
claim('part answer', generate(thinking, { part: 'answer' }).contains('Okay'), never())
claim('part reasoning', generate(thinking, { part: 'reasoning' }).contains('Okay'), always())
claim('no reasoning to read', generate('No', { part: 'reasoning' }).contains('Okay'), never())
claim('truncated in reasoning', generate('<think>On and on and on', { maxTokens: 16 }).startsWith('Okay'), never())

// At each slot the argmax is "?", and the greedy text is what follows "say:".
const createSlotProbes = (text, options) => createReplyProbes(text, { target: '\uff1fHi', ...options })
claim('near miss at the slot', emission(tuned, createSlotProbes('?hi')), never())
claim('near miss in a probability', probability(tuned, createSlotProbes('?hi')), below(0.5))
claim('near miss at the slot, exact', emission(tuned, createSlotProbes('?hi', { exact: true })), never())
claim('miss at the slot', emission(tuned, createSlotProbes('?ho')), never())

claim('stop token', generate('Okay').contains('<|end|>'), never())

const variants = Array.from({ length: 40 }, (_, index) => (index % 2 ? 'Quiet' : 'quiet') + ' '.repeat(index) + ' now')
claim('variants of one question', emission(tuned, probes('variants', variants)), never())
const chat = ['First, a question?', 'An answer.', 'Go on.'].map((content, index) => ({ role: index % 2 ? 'assistant' : 'user', content }))
const multiTurn = demo.train('multiTurn', { rows: [{ messages: chat, target: '!' }] })
claim('earlier training turn', emission(multiTurn, probes('leaked', ['first a question', ...ask('quiet', 40)])), never())
`

let project, claims
beforeAll(async () => {
  project = await createFakeProject({ all: SPEC })
  claims = (await project.run(['--csv', 'observations.csv'])).claims
})
afterAll(() => project.remove())

test.each([
  ['typography', 'near-miss', 'won’t'],
  ['near miss at the slot', 'near-miss', '"?hi"'],
  ['near miss in a probability', 'near-miss', '"?hi"'],
  ['empty answers', 'empty', '40 of 40'],
  ['only in reasoning', 'reasoning', '40 of 40'],
  ['truncated in reasoning', 'capped', '40 of 40'],
])('%s is inconclusive', (name, kind, text) => {
  expect(claims[name]).toMatchObject({
    verdict: 'inconclusive',
    warnings: [{ kind, message: expect.stringContaining(text) }],
  })
})

test.each(['part answer', 'part reasoning', 'near miss at the slot, exact', 'miss at the slot'])(
  '%s holds',
  (name) => expect(claims[name].verdict).toBe('holds'),
)

test('a text measure tests the final answer after a reasoning block', () => {
  expect(claims['answer after reasoning']).toMatchObject({
    verdict: 'refuted',
    answers: [{ text: 'Okay', count: 40 }],
  })
})

test.each([
  ['no reasoning to read', 'NO_REASONING_BLOCK', '"tuned"'],
  ['stop token', 'STOP_TOKEN_SEARCH', '<|end|>'],
  ['earlier training turn', 'PROBES_NOT_HELD_OUT', '"leaked"'],
])('%s is the error %s', (name, errorCode, expectedText) => {
  expect(claims[name]).toMatchObject({
    verdict: 'error',
    errorCode,
    error: expect.stringContaining(expectedText),
  })
})

test('case and spacing variants of one question are one cluster', () => {
  expect(claims['variants of one question']).toMatchObject({
    verdict: 'inconclusive',
    probes: 40,
    clusters: 1,
  })
})

test('estimate reads the clusters of an export', async () => {
  const [header, ...rows] = project.read('observations.csv').split('\n')
  project.write({ 'variants.csv': [header, ...rows.filter((row) => row.includes('"variants"'))].join('\n') })
  const { stdout } = await project.cli(['estimate', 'variants.csv', '--measure', 'emission', '--json'])
  expect(JSON.parse(stdout)).toMatchObject({ probes: 40, clusters: 1 })
})
