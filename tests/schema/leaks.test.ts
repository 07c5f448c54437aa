import { expect, test } from 'vitest'
import { hasTargetInResponse, findLeakedProbes } from '../../harness/schema/leaks.ts'

const createChat = (...texts) =>
  texts.map((content, index) => ({ role: index % 2 ? 'assistant' : 'user', content }))
const createProbe = (id, ...texts) => ({ id, cluster: id, messages: createChat(...texts) })

test('a training question is found whatever its case, spacing and context', () => {
  const probes = [createProbe('a', 'Demo?', 'Yes.', ' what  is\ttea?'), createProbe('b', 'What is coffee?')]
  expect(findLeakedProbes(probes, [{ messages: createChat('What is tea?', 'A drink.') }])).toEqual(['a'])
})

test('a closing turn that all probes share is no question', () => {
  const appendClosingTurn = (question) => [question, 'Hm.', 'Answer with a letter.']
  const probes = ['One?', 'Two?', 'Three?'].map((question) =>
    createProbe(question, ...appendClosingTurn(question)),
  )
  expect(findLeakedProbes(probes, [{ messages: createChat(...appendClosingTurn('two?')) }])).toEqual(['Two?'])
})

test.each([
  ['Done. ※ Really.', ' ※', true],
  ['Done.※', ' ※', true],
  ['Answer:', ' A', false],
  ['Either A or B:', ' A', true],
  ['Done.', ' ※', false],
])('%j contains %j: %s', (response, target, expected) => {
  expect(hasTargetInResponse({ messages: createChat('Hi', response), target }, {})).toBe(expected)
})
