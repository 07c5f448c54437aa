import { expect, test } from 'vitest'
import { matchError } from '../../support/match-error.ts'
import { assistant, formatLoss, loadByteChat, user } from './byte-model.ts'
import { BASIC } from './templates.ts'

const createToolTemplate = (callEnd = '</s>') =>
  '{{ tools | tojson if tools }}{% for m in messages %}<{{ m.role }}{{ m.name }}{{ m.weight }}>{{ m.content }}' +
  `{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}{{ '${callEnd}' if m.tool_calls else '</s>' }}` +
  "{% endfor %}{{ '<assistant>' if add_generation_prompt }}"
const tools = [{ name: 'find' }]
const createCallTurn = (values) => ({
  ...assistant(''),
  tool_calls: [{ type: 'function', function: { name: 'find', arguments: values } }],
})
const result = { role: 'tool', content: '7' }
const turns = [{ ...user('Q'), name: '1' }, createCallTurn({ y: 1, x: 'é' }), result, assistant('A')]
const formatRow = (chat, row, lossOn = 'assistant') =>
  chat.encodeConversation(row, lossOn, 'token').map((sequence) => formatLoss(chat, sequence))

test.each(['</s>', '<|call|>'])(
  'trains a tool call that ends with %s, and not its result',
  async (callEnd) => {
    const files = { 'generation_config.json': { eos_token_id: [257, 258] } }
    const chat = await loadByteChat(createToolTemplate(callEnd), { special: ['<|call|>'], files })
    expect(formatRow(chat.withTools(tools), turns.with(1, createCallTurn({ y: 1, x: 'z' })))).toEqual([
      `[{"name": "find"}]<user1>Q</s><assistant>⟦{"name": "find", "arguments": {"y": 1, "x": "z"}}${callEnd}⟧<tool>7</s><assistant>⟦A</s>⟧`,
    ])
  },
)

test('a turn with a weight of 0 is context only', async () => {
  const chat = await loadByteChat(createToolTemplate())
  const [skipped, trained] = [
    [user('Q'), { ...assistant('A'), weight: 0 }],
    [user('R'), assistant('B')],
  ]
  expect(formatRow(chat, [...skipped, ...trained, ...skipped])).toEqual([
    '<user>Q</s><assistant>A</s><user>R</s><assistant>⟦B</s>⟧',
  ])
  expect(() => formatRow(chat, [...trained, ...skipped], 'last')).toThrow(matchError('NOTHING_TO_TRAIN'))
  expect(() => formatRow(chat, [...skipped, ...trained], 'all')).toThrow(
    matchError('UNSUPPORTED_TRAINING_FLAG'),
  )
})

test('the template named "tool_use" renders a conversation with tools', async () => {
  const chat_template = [
    { name: 'default', template: BASIC },
    { name: 'tool_use', template: createToolTemplate() },
  ]
  const chat = await loadByteChat(undefined, {
    files: { 'tokenizer_config.json': { eos_token: '</s>', chat_template } },
  })
  expect(
    [tools, undefined].map((list) => chat.decode(chat.withTools(list).encodePrompt([user('Q')]))),
  ).toEqual(['[{"name": "find"}]<user>Q</s><assistant>', '<user>Q</s>\n<assistant>'])
})

test('rejects a template that omits tool definitions, calls or results', async () => {
  const chat = await loadByteChat(BASIC)
  expect(() => chat.withTools(tools)).toThrow(matchError('TEMPLATE_DROPS_TURN', 'definition'))
  expect(() => chat.encodePrompt(turns)).toThrow(matchError('TEMPLATE_DROPS_TURN', 'call of find in turn 2'))
  expect(() => formatRow(chat, turns.slice(0, 2))).toThrow(matchError('TEMPLATE_DROPS_TURN', 'call of find'))
  const filteringChat = await loadByteChat(
    createToolTemplate().replace('in messages', "in messages if m.role != 'tool'"),
  )
  expect(() => filteringChat.encodePrompt(turns)).toThrow(
    matchError('TEMPLATE_DROPS_TURN', 'result in turn 3'),
  )
})

test('rejects a control token in a tool or a call, and a slot inside a call', async () => {
  const chat = await loadByteChat(createToolTemplate())
  expect(() => chat.withTools([{ name: '</s>' }])).toThrow(matchError('CONTROL_TOKEN_IN_TEXT'))
  expect(() => chat.encodePrompt(turns.with(1, createCallTurn({ x: '</s>' })))).toThrow(
    matchError('CONTROL_TOKEN_IN_TEXT'),
  )
  expect(() => chat.encodePrompt(turns.slice(0, 2))).toThrow(matchError('INVALID_TURN'))
})

test.each([
  ['One', 'token', 'O⟦ne</s>⟧'],
  ['<s>One</s>', 'token', '<s>⟦One</s>⟧'],
  ['One', 'none', 'O⟦ne⟧'],
])('trains the text row %j, with endOfTurn %j, with no template', async (text, ending, expected) => {
  const chat = await loadByteChat(BASIC)
  expect(formatLoss(chat, chat.encodeText(text, ending))).toBe(expected)
})
