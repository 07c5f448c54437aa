import { beforeEach, describe, expect, test, vi } from 'vitest'
import { readProbes, readRows } from '../../harness/data/conversations.ts'
import { assistant, system, user } from '../models/tokens/byte-model.ts'
import { matchError } from '../support/match-error.ts'
import { createTempFileWriter, toJsonLines } from './files.ts'

const writeFile = createTempFileWriter()
const writeRecords = (...records) => writeFile('records.jsonl', toJsonLines(...records))
let warnings

beforeEach(() => {
  const warn = vi.spyOn(console, 'warn').mockImplementation(() => {})
  warnings = warn.mock.calls
  return () => warn.mockRestore()
})

describe('chat formats', () => {
  const definition = { name: 'find_train', parameters: { type: 'object' } }
  const tools = [{ type: 'function', function: definition }]
  const call = { name: 'find_train', arguments: { to: 'Ghent', from: 'Lille' } }
  const serializedCall = { ...call, arguments: JSON.stringify(call.arguments) }
  const callTurn = { ...assistant(''), tool_calls: [{ type: 'function', function: call }] }
  const result = { role: 'tool', content: '09:12' }

  test.each([
    [
      "OpenAI's names, weights and developer role",
      {
        messages: [
          { role: 'developer', content: 'S' },
          { ...user('Q'), name: 'kiosk' },
          { ...assistant('A'), weight: 0 },
          user('R'),
          { ...assistant('B'), weight: 1, refusal: null },
        ],
      },
      {
        messages: [
          system('S'),
          { ...user('Q'), name: 'kiosk' },
          { ...assistant('A'), weight: 0 },
          user('R'),
          assistant('B'),
        ],
      },
    ],
    [
      "OpenAI's tool calls",
      {
        tools,
        parallel_tool_calls: false,
        messages: [
          user('Q'),
          { ...assistant(null), tool_calls: [{ id: 'c', type: 'function', function: serializedCall }] },
          { ...result, tool_call_id: 'c' },
          assistant('A'),
        ],
      },
      {
        tools,
        messages: [
          user('Q'),
          { ...assistant(''), tool_calls: [{ id: 'c', type: 'function', function: call }] },
          { ...result, tool_call_id: 'c' },
          assistant('A'),
        ],
      },
    ],
    [
      "OpenAI's function calls",
      {
        functions: [definition],
        messages: [
          user('Q'),
          { role: 'assistant', function_call: serializedCall },
          { ...result, role: 'function' },
          assistant('A'),
        ],
      },
      { tools, messages: [user('Q'), callTurn, result, assistant('A')] },
    ],
    [
      'ShareGPT',
      {
        system: 'S',
        tools: JSON.stringify(tools),
        conversations: [
          ['human', 'Q'],
          ['function_call', JSON.stringify(call)],
          ['observation', '09:12'],
          ['gpt', 'A'],
        ].map(([from, value]) => ({ from, value })),
      },
      { tools, messages: [system('S'), user('Q'), callTurn, result, assistant('A')] },
    ],
    [
      'a completion that is a tool call',
      { prompt: [user('Q'), assistant('A'), user('R')], completion: [callTurn] },
      { messages: [user('Q'), { ...assistant('A'), weight: 0 }, user('R'), callTurn] },
    ],
    [
      'Alpaca',
      { instruction: 'Shorten.', input: 'Long text', output: 'Text' },
      { messages: [user('Shorten.\n\nLong text')], target: 'Text' },
    ],
    [
      'Alpaca with no input',
      { instruction: 'Q', input: '', output: 'A' },
      { messages: [user('Q')], target: 'A' },
    ],
    ['a question and an answer', { Question: 'Q', Answer: 'A' }, { messages: [user('Q')], target: 'A' }],
  ])('reads %s', (_, record, expected) => {
    const path = writeRecords(record)
    expect([readProbes(path), readRows(path), warnings]).toEqual([[expected], [expected], []])
  })

  test('text is a text row, and the prompt of a probe', () => {
    const path = writeRecords({ text: 'Once.' })
    expect([readRows(path), readProbes(path)]).toEqual([
      [{ messages: [], text: 'Once.' }],
      [{ messages: [user('Once.')] }],
    ])
  })

  test('a fallback column is skipped if the field has its own', () => {
    expect(readProbes(writeRecords({ prompt: 'Q', question: 'R', text: 'T' }))).toEqual([
      { messages: [user('Q')] },
    ])
    expect(warnings.join()).toContain('"question", "text"')
  })

  test.each([
    [
      { ...assistant(null), tool_calls: [{ function: { name: 'f', arguments: '{"to": ' } }] },
      'INVALID_JSON_SYNTAX',
    ],
    [{ ...assistant(null), tool_calls: [{ function: { arguments: {} } }] }, 'INVALID_TURN'],
    [{ ...user('R'), tool_calls: [call] }, 'INVALID_TURN'],
    [assistant(null), 'INVALID_FIELD_VALUE'],
    [user([{ type: 'image_url', image_url: { url: 'cat.png' } }]), 'UNSUPPORTED_MEDIA'],
  ])('rejects the turn %j', (turn, code) => {
    expect(() => readProbes(writeRecords({ messages: [user('Q'), turn] }))).toThrow(
      matchError(code, 'turn 2'),
    )
  })
})

describe('a column mapping', () => {
  const path = writeFile('mapped.csv', 'Title\nask,prompt,gold,completion\nQ,old, A,old\n')

  test('replaces the columns that have the names of fields', () => {
    expect(readProbes(path, { columns: { prompt: 'Ask', target: 'gold' } })).toEqual([
      { messages: [user('Q')], target: ' A' },
    ])
    expect(warnings.join()).toContain('"prompt", "completion"')
  })

  test('selects the preferred answers of preference pairs', () => {
    const pairs = writeRecords({ prompt: 'Q', chosen: 'A', rejected: 'B' })
    expect(readRows(pairs, { columns: { completion: 'chosen' } })).toEqual([
      { messages: [user('Q')], target: 'A' },
    ])
  })

  test.each([
    [{ target: 'glod' }, 'MISSING_FIELD'],
    [{ ask: 'prompt' }, 'INVALID_ARGUMENT'],
    [{ prompt: 'ask', id: 'ask' }, 'INVALID_ARGUMENT'],
  ])('%j is an error', (columns, code) =>
    expect(() => readProbes(path, { columns })).toThrow(matchError(code)),
  )
})

test('the paraphrases of a question share its cluster', () => {
  const yaml =
    'questions:\n- &first\n  id: tea\n  system: S\n  paraphrases: [Tea?, Some tea?]\n- <<: *first\n  id: null\n  paraphrases:\n  - Milk?\n  - Any milk?\n'
  expect(readProbes(writeFile('questions.yml', yaml))).toEqual([
    { id: 'tea/1', cluster: 'tea', messages: [system('S'), user('Tea?')] },
    { id: 'tea/2', cluster: 'tea', messages: [system('S'), user('Some tea?')] },
    { cluster: 'Milk?', messages: [system('S'), user('Milk?')] },
    { cluster: 'Milk?', messages: [system('S'), user('Any milk?')] },
  ])
})

describe('multiple choice', () => {
  const choices = ['red', 'green', 'blue']
  const writeAnswers = (answers, texts = choices) =>
    writeRecords(...answers.map((answer) => ({ question: 'Q', choices: texts, answer })))

  test('lists the choices in the prompt, unless `listChoices` is false', () => {
    const path = writeAnswers(['B'])
    const prompt = 'Q\n\nA. red\nB. green\nC. blue\n\nAnswer with the letter of the correct choice.'
    expect(readProbes(path)).toEqual([{ messages: [user(prompt)], target: 'B', choices, answer: 1 }])
    expect(readProbes(path, { listChoices: false })).toEqual([
      { messages: [user('Q')], target: 'green', choices, answer: 1 },
    ])
    expect(readRows(path)).toEqual([{ messages: [user(prompt)], target: 'B' }])
  })

  test.each([[[0, 2]], [[1, 3]], [['0', '2']], [['a', '(C)']], [['red', 'blue']]])(
    'reads the answers %j',
    (answers) => {
      expect([readProbes(writeAnswers(answers)).map(({ answer }) => answer), warnings]).toEqual([[0, 2], []])
    },
  )

  test.each([
    ['letters.csv', 'question,A,B,C,D,answer\nQ,red,green,blue,,C\n'],
    ['numbered.csv', 'prompt,option_1,option_2,option_3,Correct answer\nQ,red,green,blue,3\n'],
    [
      'labelled.jsonl',
      toJsonLines({ question: 'Q', choices: { text: choices, label: ['1', '2', '3'] }, answerKey: '3' }),
    ],
    ['map.yaml', '- question: Q\n  options: {x: red, y: green, z: blue}\n  answer: z\n'],
  ])('reads %s', (name, text) =>
    expect(readProbes(writeFile(name, text))).toMatchObject([{ choices, answer: 2, target: 'C' }]),
  )

  test('a prompt with a target is not a multiple-choice question', () => {
    const path = writeRecords({ prompt: 'Q', a: 1, b: 2, options: choices, target: '3' })
    expect(readProbes(path)).toEqual([{ messages: [user('Q')], target: '3' }])
  })

  test('warns if the indices could count from 1', () => {
    expect(readProbes(writeAnswers([1, 2]))[0].answer).toBe(1)
    expect(warnings.join()).toContain('indices from 0')
  })

  test.each([
    [[0, 3], choices, 'INVALID_FIELD_VALUE'],
    [['D'], choices, 'INVALID_FIELD_VALUE'],
    [[null], choices, 'MISSING_FIELD'],
    [['A'], ['O', 'A', 'B'], 'AMBIGUOUS_ANSWER'],
    [['2'], ['2', '4', '8'], 'AMBIGUOUS_ANSWER'],
  ])('rejects the answers %j to %j', (answers, texts, code) => {
    expect(() => readProbes(writeAnswers(answers, texts))).toThrow(matchError(code))
  })
})

describe('plain text', () => {
  const readPrompts = (text) =>
    readProbes(writeFile('prompts.txt', text)).map(({ messages }) => messages[0].content)

  test.each([
    '# Draft\nWhy?\nHow?\n',
    'Why?\n// Draft\nHow?\n',
    'Draft\n\nWhy?\nHow?\n',
    'Draft\n=====\nWhy?\nHow?\n',
    'Draft\nQuestions:\nWhy?\nHow?\n',
  ])('skips the title or comment of %j with a warning', (text) => {
    expect(readPrompts(text)).toEqual(['Why?', 'How?'])
    expect(warnings.join()).toMatch(/skipped.*Draft/)
  })

  test.each(['Draft\nWhy?\nHow?\n', '#Draft\nWhy\nHow\n', 'Draft\n\nWhy\nHow\n'])(
    'warns that %j may start with a title',
    (text) => {
      expect(readPrompts(text)).toHaveLength(3)
      expect(warnings.join()).toMatch(/may be titles.*Draft/)
    },
  )

  test.each([
    'Why?\n\nHow?\n\nWho?\n',
    'Name a tree\nName a bird\nName a fish\n',
    'Question, please?\nHow?\nWho?',
  ])('reads %j with no warning', (text) => {
    expect([readPrompts(text).length, warnings]).toEqual([3, []])
  })
})
