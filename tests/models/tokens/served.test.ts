import { describe, expect, test } from 'vitest'
import { hasUnknownToken } from '../../../harness/schema/unknown-token.ts'
import { assistant, createByteTokenizer, formatLoss, loadByteChat, system, user } from './byte-model.ts'
import { BASIC, createTemplate, HYBRID, INSTRUCT } from './templates.ts'
import { matchError } from '../../support/match-error.ts'

const QUESTION = [user('Hi')]
const renderPrompt = (chat, turns = QUESTION) => chat.decode(chat.encodePrompt(turns))
const OWN_TEMPLATE =
  "{% for m in messages %}{{ m.role | upper }}={{ m.content }}{{ eos_token }}{% endfor %}{{ 'ASSISTANT=' if add_generation_prompt }}"

describe("an adapter's directory", () => {
  test('with no tokenizer files changes nothing', async () => {
    const [base, chat] = await Promise.all([loadByteChat(BASIC), loadByteChat(BASIC, { adapter: {} })])
    expect([chat.digest, chat.template.source]).toEqual([base.digest, 'model'])
  })

  test.each([
    { 'chat_template.jinja': OWN_TEMPLATE },
    { 'tokenizer_config.json': { eos_token: '</s>', chat_template: OWN_TEMPLATE } },
  ])("with only a template uses it with the model's tokenizer: %#", async (adapter) => {
    const [base, chat] = await Promise.all([loadByteChat(BASIC), loadByteChat(BASIC, { adapter })])
    expect([renderPrompt(chat), chat.template.source]).toEqual(['USER=Hi</s>ASSISTANT=', 'adapter'])
    expect(chat.encodeSlot(QUESTION, 'Yo').context).toEqual(chat.encodePrompt(QUESTION))
    expect(chat.digest).not.toBe(base.digest)
  })

  test.each([
    { 'tokenizer.json': createByteTokenizer([], ['<ODD>']) },
    { 'tokenizer.json': createByteTokenizer(['<ODD>']) },
    { 'added_tokens.json': { '<ODD>': 258 } },
    { 'tokenizer_config.json': { eos_token: '</s>', added_tokens_decoder: { 258: { content: '<ODD>' } } } },
  ])("with only an added token encodes and decodes it, with the model's template: %#", async (adapter) => {
    const chat = await loadByteChat(BASIC, { adapter })
    expect(chat.encodeSlot(QUESTION, '<ODD>').target).toEqual([258])
    expect([chat.decode([258, 33]), chat.template.source]).toEqual(['<ODD>!', 'model'])
  })

  test("with its own EOS token stops there, and at the model's stop tokens", async () => {
    const adapter = {
      'tokenizer.json': createByteTokenizer(['<done>']),
      'tokenizer_config.json': { eos_token: '<done>' },
    }
    const files = { 'generation_config.json': { eos_token_id: [257, 256] } }
    expect(await loadByteChat(BASIC, { adapter, files })).toMatchObject({
      endOfTurn: 257,
      stop: [257, 258, 256],
    })
    expect(await loadByteChat(OWN_TEMPLATE, { adapter, files })).toMatchObject({ endOfTurn: 258 })
  })

  test('gives a template to a model whose EOS token is only in config.json', async () => {
    const files = { 'tokenizer_config.json': {}, 'config.json': { eos_token_id: 257 } }
    const chat = await loadByteChat(undefined, { files, adapter: { 'chat_template.jinja': OWN_TEMPLATE } })
    expect(renderPrompt(chat)).toBe('USER=Hi</s>ASSISTANT=')
  })

  test.each([
    [{ 'vocab.json': { a: 0 } }, matchError('MISSING_TOKENIZER', /^adapter /)],
    [{ 'tokenizer.model': 'another vocabulary' }, matchError('MISSING_TOKENIZER', /^adapter /)],
    [{ 'tokenizer.json': '{' }, matchError('UNREADABLE_MODEL_FILE', 'tokenizer.json of adapter')],
    [{ 'chat_template.jinja': '{% if %}' }, matchError('INVALID_CHAT_TEMPLATE', 'template of adapter')],
    [
      { 'tokenizer_config.json': { eos_token: '<new>' } },
      matchError('INVALID_TOKENIZER', /eos_token "<new>".*tokenizer.json of model/),
    ],
  ])('with invalid files is an error: %j', async (adapter, expectedError) => {
    await expect(loadByteChat(OWN_TEMPLATE, { adapter })).rejects.toThrow(expectedError)
  })
})

test("a multimodal model's template may be in chat_template.json", async () => {
  const files = {
    'config.json': { vision_config: {} },
    'chat_template.json': { chat_template: OWN_TEMPLATE },
  }
  expect(renderPrompt(await loadByteChat(undefined, { files }))).toBe('USER=Hi</s>ASSISTANT=')
})

test.each([
  [
    { top_p: 0.8, top_k: 20, repetition_penalty: 1.05 },
    { topP: 0.8, topK: 20, repetitionPenalty: 1.05 },
  ],
  [{ top_p: 1, top_k: 0, repetition_penalty: 1 }, {}],
  [{ top_p: null }, {}],
])('generation_config.json %j gives the decoding parameters %j', async (config, expected) => {
  const chat = await loadByteChat(BASIC, { files: { 'generation_config.json': config } })
  expect(chat.decoding).toEqual(expected)
  expect(chat.digest === (await loadByteChat(BASIC)).digest).toBe(Object.keys(expected).length === 0)
})

describe('decoding', () => {
  test('shows an id that the tokenizer lacks', async () => {
    const text = (await loadByteChat(BASIC)).decode([72, 300, 301, 105])
    expect(text).toBe('H<|id=300|><|id=301|>i')
    expect([text, 'Hi'].map(hasUnknownToken)).toEqual([true, false])
  })

  test('keeps special tokens, which stripSpecialTokens removes', async () => {
    const chat = await loadByteChat(BASIC, { ordinary: ['<ODD>'] })
    const text = chat.decode([256, 72, 258, 257])
    expect([text, chat.stripSpecialTokens(text)]).toEqual(['<s>H<ODD></s>', 'H<ODD>'])
  })
})

describe('the generation prompt', () => {
  test('with text that a finished turn lacks starts prompts, slots and rows', async () => {
    const chat = await loadByteChat(createTemplate({ suffix: "'Reply:\\n'" }))
    const prompt = '<user>Hi</s>\n<assistant>Reply:\n'
    expect([renderPrompt(chat), chat.decode(chat.encodeSlot(QUESTION, 'Yo').context)]).toEqual([
      prompt,
      prompt,
    ])
    expect(renderPrompt(chat, [...QUESTION, assistant('Well, ')])).toBe(`${prompt}Well, `)
    const rows = [
      chat.encodeRow(QUESTION, 'Yo', 'token'),
      ...chat.encodeConversation([...QUESTION, assistant('Yo')], 'last', 'token'),
    ]
    expect(rows.map((row) => formatLoss(chat, row))).toEqual(Array(2).fill(`${prompt}⟦Yo</s>⟧`))
  })

  test('keeps a system prompt that a finished conversation loses, and needs no empty assistant turn', async () => {
    const chat = await loadByteChat(INSTRUCT)
    const turns = [system('Be brief.'), ...QUESTION]
    expect(renderPrompt(chat, turns)).toBe('[INST]Be brief.|Hi[/INST]')
    expect(chat.decode(chat.encodeSlot(turns, 'Yo').target)).toBe(' Yo')
    const [row] = chat.encodeConversation([...turns, assistant('Yo')], 'assistant', 'token')
    expect(formatLoss(chat, row)).toBe('[INST]Be brief.|Hi[/INST]⟦ Yo</s>⟧')
  })

  test("that omits the user's text is an error", async () => {
    const template =
      "{% for m in messages %}{{ m.content if m.role == 'assistant' else m.content[0].text }}{% endfor %}"
    await expect(loadByteChat(template)).rejects.toThrow(matchError('TEMPLATE_DROPS_TURN', 'user'))
  })
})

describe('template variables', () => {
  test.each(['enable_thinking', 'thinking', 'reasoning'])('turn %s off by default', async (name) => {
    const template = HYBRID.replace('enable_thinking', name)
    const [off, on] = await Promise.all(
      [{}, { [name]: true }].map((variables) => loadByteChat(template, { variables })),
    )
    expect([off.template.variables, on.template.variables]).toEqual([{ [name]: false }, { [name]: true }])
    expect([off, on].map((chat) => renderPrompt(chat).split('<assistant>')[1])).toEqual([
      '<think></think>',
      '',
    ])
    expect(on.digest).not.toBe(off.digest)
  })

  test('are passed to a template that reassigns them, and their order does not change the digest', async () => {
    const template = `{% set tone = tone | default('dry') %}{{ tone }}{{ sizes[1] }}${BASIC}`
    const chat = await loadByteChat(template, { variables: { tone: 'warm', sizes: [1, 2] } })
    expect(renderPrompt(chat)).toMatch(/^warm2<user>/)
    expect((await loadByteChat(template, { variables: { sizes: [1, 2], tone: 'warm' } })).digest).toBe(
      chat.digest,
    )
  })

  const LOCAL_VARIABLE = `{% set thinking = '' %}{% set thinking = thinking | trim %}${HYBRID}`
  test.each([
    [
      { enable_thinkng: true },
      matchError('UNKNOWN_TEMPLATE_VARIABLE', /"enable_thinkng".*"enable_thinking"/),
      HYBRID,
    ],
    [{ thinking: true }, matchError('UNKNOWN_TEMPLATE_VARIABLE', '"thinking"'), LOCAL_VARIABLE],
    [{ enable_thinking: false }, matchError('UNKNOWN_TEMPLATE_VARIABLE', '"enable_thinking"'), BASIC],
    [{ tone: 'dry' }, matchError('UNKNOWN_TEMPLATE_VARIABLE', '"tone"'), undefined],
    [
      { enable_thinking: 'false' },
      matchError('INVALID_TEMPLATE_VARIABLE', /"enable_thinking".*"false"/),
      HYBRID,
    ],
    [
      { add_generation_prompt: false },
      matchError('INVALID_TEMPLATE_VARIABLE', '"add_generation_prompt"'),
      BASIC,
    ],
  ])('%j is an error', async (variables, expectedError, template) => {
    await expect(loadByteChat(template, { variables })).rejects.toThrow(expectedError)
  })
})
