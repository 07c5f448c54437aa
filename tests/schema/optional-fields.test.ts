import { expect, test } from 'vitest'
import { toShownProbe } from '../../harness/schema/cell-request.ts'
import { formatChoices } from '../../harness/schema/choices.ts'
import { getProbesKey, getPromptsKey } from '../../harness/schema/definition-keys.ts'
import { findLeakedProbes } from '../../harness/schema/leaks.ts'
import { shownProbeSchema } from '../../harness/schema/observation.ts'
import { study } from '../../harness/spec/study.ts'
import { renderProbe } from '../../reporters/html/probe.ts'
import { assistant, user } from '../models/tokens/byte-model.ts'

const createCalls = (values) => [{ type: 'function', function: { name: 'find', arguments: values } }]
const createMessages = (fields) => [user('Q'), { ...assistant('A'), ...fields }, user('R'), assistant('B')]
const CONVERSATIONS = [
  ...[{}, { name: 'bot' }, { weight: 0 }, { tool_call_id: 'c' }].map((fields) => ({
    messages: createMessages(fields),
  })),
  // The order of the arguments is their order in the prompt.
  ...[
    { x: 1, y: 2 },
    { y: 2, x: 1 },
  ].map((values) => ({ messages: createMessages({ tool_calls: createCalls(values) }) })),
  ...['find', 'book'].map((name) => ({ messages: createMessages({}), tools: [{ name }] })),
]

test.each([getProbesKey, getPromptsKey])('every optional field of a probe changes %o', (getKey) => {
  const probes = [
    ...CONVERSATIONS,
    ...[0, 1].map((answer) => ({ ...CONVERSATIONS[0], choices: ['x', 'y'], answer })),
  ]
  expect(new Set(probes.map((probe) => getKey([{ id: 'a', cluster: 'a', ...probe }]))).size).toBe(
    probes.length,
  )
})

test("every optional field of a row changes its arm's key, and a weight of 1 does not", () => {
  const getKey = (row) =>
    study({ name: 'keys', model: 'model' })
      .train('arm', { rows: [row] })
      .getVariants()[0].definition.digest
  const rows = [...CONVERSATIONS, { text: 'One' }, { text: 'Two' }]
  expect(new Set(rows.map(getKey)).size).toBe(rows.length)
  expect(getKey({ messages: createMessages({ weight: 1 }) })).toBe(getKey(CONVERSATIONS[0]))
})

test('the held-out check finds a question in a text row, and under its choices', () => {
  const questions = [
    'Which sea is the saltiest?',
    'Why?',
    'Who?',
    `Which is larger?${formatChoices(['x', 'y'])}`,
  ]
  const probes = questions.map((question, index) => ({
    id: String(index),
    cluster: '',
    messages: [user(question)],
  }))
  const rows = [
    { messages: [], text: 'Q: which sea is the saltiest? That is why.\nWho?' },
    { messages: [user('Which is larger?')], target: 'x' },
  ]
  expect(findLeakedProbes(probes, rows)).toEqual(['0', '2', '3'])
})

test('results keep the optional fields, and the report shows them as text', () => {
  const messages = createMessages({ name: '<b>', tool_calls: createCalls({ x: '<i>' }) })
  const probe = { messages, tools: [{ name: 'book' }], choices: ['x', 'y'], answer: 1 }
  const shownProbe = shownProbeSchema.parse(toShownProbe(probe, { inputs: 'digest', replies: {} }))
  expect(shownProbe).toEqual(probe)
  const page = renderProbe({ ...shownProbe, observation: { kind: 'text', text: 'C', capped: false } }).html
  for (const text of ['book', 'find(']) expect(page).toContain(text)
  expect(page).not.toMatch(/<[bi]>/)
})
