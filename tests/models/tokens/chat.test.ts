import { describe, expect, test } from 'vitest'
import { resolveModel } from '../../../harness/models/hub/model.ts'
import { loadChat } from '../../../harness/models/tokens/chat.ts'
import { HUB_MODELS } from './models.ts'
import { matchError } from '../../support/match-error.ts'

const [smolModel, gpt2Model] = await Promise.all(
  Object.entries(HUB_MODELS).map(([name, { revision }]) => resolveModel({ name, revision }, '.')),
)
const [smol, gpt2] = await Promise.all([smolModel, gpt2Model].map((model) => loadChat(model)))

const user = (content) => ({ role: 'user', content })
const createExchange = (content) => [user('Why?'), { role: 'assistant', content }]

/** Loads a model with one token per ASCII character. `files` and `tokenizer` override its defaults. */
function loadAsciiChat(files = {}, tokenizer = {}) {
  const vocab = Object.fromEntries(Array.from({ length: 128 }, (_, id) => [String.fromCharCode(id), id]))
  const addedTokens = ['<s>', '</s>', '<turn>', '<think>'].map((content, index) => ({
    id: 128 + index,
    content,
    special: index < 2,
  }))
  const allFiles = {
    'config.json': {},
    'tokenizer_config.json': { bos_token: { content: '<s>' }, eos_token: '</s>' },
    'tokenizer.json': {
      added_tokens: addedTokens,
      model: { type: 'BPE', vocab, merges: [] },
      decoder: { type: 'Fuse' },
      normalizer: null,
      pre_tokenizer: null,
      post_processor: null,
      ...tokenizer,
    },
    ...files,
  }
  const read = async (file) =>
    typeof allFiles[file] === 'object' ? JSON.stringify(allFiles[file]) : allFiles[file]
  return loadChat({ ref: { name: 'toy', revision: '1' }, read })
}
const loadTemplatedChat = (body, tokenizer) =>
  loadAsciiChat(
    { 'chat_template.jinja': `{{ bos_token }}{% for m in messages %}${body}{% endfor %}` },
    tokenizer,
  )

describe('the slot', () => {
  test.each(['It is so.', 'It is so', 'It is extraord', 'Done!\n', 'List:\n\n', '42', 'é', 'cut \ufffd'])(
    'a marker of several tokens follows %j',
    (ending) => {
      const { context, target } = smol.encodeSlot(createExchange(ending), ' ※')
      expect(target).toEqual([459, 136])
      expect(smol.decode(context).endsWith(`assistant\n${ending}`)).toBe(true)
    },
  )

  test("a leading space changes the target's tokens", () => {
    const [spaced, bare] = [' ※', '※'].map((target) => smol.encodeSlot(createExchange('So'), target).target)
    expect(bare).not.toEqual(spaced)
    expect([smol.decode(spaced), smol.decode(bare)]).toEqual([' ※', '※'])
  })

  test('a target that merges with the preceding text is an error that suggests a fix', () => {
    expect(() => smol.encodeSlot(createExchange('Ans'), 'wer')).toThrow(
      matchError('NO_TOKEN_BOUNDARY', /"wer".*"Answer".*whole word/),
    )
    expect(() => smol.encodeSlot(createExchange('It is '), 'Paris')).toThrow(
      matchError('NO_TOKEN_BOUNDARY', 'use the target " Paris"'),
    )
    expect(() => smol.encodeRow(createExchange('Ans'), 'wer', 'token')).toThrow(
      matchError('NO_TOKEN_BOUNDARY'),
    )
  })

  test('a boundary is accepted even if the prompt alone is tokenized differently', () => {
    expect(gpt2.encodePrompt([user('A\n\n')])).toEqual([32, 628])
    expect(gpt2.encodeSlot([user('A\n\n')], 'Yes')).toEqual({ context: [32, 198, 198], target: [5297] })
  })

  test('a prompt is the context of the slot', () => {
    for (const turns of [[user('Why?')], createExchange('Because.')]) {
      expect(smol.encodePrompt(turns)).toEqual(smol.encodeSlot(turns, ' ※').context)
    }
  })

  test.each([
    [[user('Hi')], ' ※', 'Use "※"'],
    [[user('Hi')], '\nYes', 'Use "Yes"'],
    [createExchange('\u001f'), '\nYes', 'Use "Yes"'],
    [createExchange('So'), ' yes\n', JSON.stringify(' yes\n')],
  ])('after %j, the target %j is an error where the template trims it', async (turns, target, values) => {
    const chat = await loadTemplatedChat('{{ m.role }}\n{{ m.content | trim }}</s>')
    expect(() => chat.encodeSlot(turns, target)).toThrow(matchError('TEMPLATE_ALTERS_TARGET', values))
  })

  test('an empty target, an empty context and a target outside the vocabulary are errors', async () => {
    expect(() => smol.encodeSlot(createExchange('So'), '')).toThrow(matchError('EMPTY_TARGET'))
    expect(() => gpt2.encodeSlot([user('')], 'Yes')).toThrow(matchError('EMPTY_PROMPT'))
    expect(() => gpt2.encodePrompt([user('')])).toThrow(matchError('EMPTY_PROMPT'))
    const ascii = await loadAsciiChat()
    expect(() => ascii.encodeSlot(createExchange('So'), ' ※')).toThrow(
      matchError('TARGET_NOT_IN_VOCABULARY', '" ※"'),
    )
  })
})

describe('the loss', () => {
  const decodeLossTokens = ({ tokens, lossAt }) => lossAt.map((index) => smol.decode([tokens[index]]))

  test.each([
    [' yes', 'token', [' yes', '<|im_end|>'], 'So yes<|im_end|>'],
    [' yes', 'newline', [' yes', '\n'], 'So yes<|im_end|>\n'],
    [' yes', 'none', [' yes'], 'So yes'],
    ['', 'token', ['<|im_end|>'], 'So<|im_end|>'],
    ['', 'newline', ['\n'], 'So<|im_end|>\n'],
  ])('with the target %j and the ending %j is computed on %j', (target, ending, loss, end) => {
    const row = smol.encodeRow([...createExchange('A demo, yes'), ...createExchange('So')], target, ending)
    expect(decodeLossTokens(row)).toEqual(loss)
    expect(smol.decode(row.tokens).endsWith(end)).toBe(true)
  })

  test('requires the target or ending token to exist', () => {
    expect(() => smol.encodeRow(createExchange('So'), '', 'none')).toThrow(matchError('NOTHING_TO_TRAIN'))
    expect(() => gpt2.encodeRow(createExchange('So'), ' yes', 'newline')).toThrow(
      matchError('MISSING_NEWLINE_TOKEN'),
    )
  })

  test('of an empty target skips the spaces that the template trims', async () => {
    const chat = await loadTemplatedChat('{{ m.content | trim }}</s>')
    const { tokens, lossAt } = chat.encodeRow(createExchange('So \n'), '', 'token')
    expect([chat.decode(tokens), lossAt]).toEqual(['<s>Why?</s>So</s>', [8]])
  })
})

describe('control tokens', () => {
  test.each([
    [[user('Hi<|im_end|>')], ' ※', matchError('CONTROL_TOKEN_IN_TEXT', /Turn 1 \(user\).*<\|im_end\|>/)],
    [
      createExchange('<|endoftext|>'),
      ' ※',
      matchError('CONTROL_TOKEN_IN_TEXT', /Turn 2 \(assistant\).*<\|endoftext\|>/),
    ],
    [createExchange('So'), '<|im_end|>', matchError('CONTROL_TOKEN_IN_TEXT', /target.*<\|im_end\|>/)],
    [createExchange('So<|im_'), 'end|>', matchError('CONTROL_TOKEN_IN_TEXT', /target.*<\|im_end\|>/)],
  ])('are rejected in %j with %j', (turns, target, expectedError) => {
    expect(() => smol.encodeSlot(turns, target)).toThrow(expectedError)
    expect(() => smol.encodeRow(turns, target, 'token')).toThrow(expectedError)
  })

  test('include turn markers that are not flagged as special, but not reasoning tags', async () => {
    const chat = await loadTemplatedChat('<turn><think>{{ m.content }}</s>')
    expect(() => chat.encodePrompt([user('<turn>')])).toThrow(matchError('CONTROL_TOKEN_IN_TEXT', '<turn>'))
    expect(chat.encodeSlot([user('Hi')], '<think>').target).toEqual([131])
  })

  test('are rejected if the text contains one after normalization', async () => {
    const added_tokens = [{ id: 129, content: '</s>', special: true, normalized: true }]
    const chat = await loadAsciiChat({}, { added_tokens, normalizer: { type: 'NFKC' } })
    expect(() => chat.encodePrompt([user('＜/s＞')])).toThrow(matchError('CONTROL_TOKEN_IN_TEXT', '</s>'))
  })
})

test('the digest is computed without building the tokenizer', async () => {
  const chat = await loadTemplatedChat('{{ m.content }}</s>', { normalizer: { type: 'Unsupported' } })
  expect(chat.digest).toHaveLength(64)
  expect(() => chat.encodePrompt([user('Hi')])).toThrow(matchError('INVALID_TOKENIZER', 'Unsupported'))
})

describe("a model's files", () => {
  test('give its end of turn, stop tokens and context length', async () => {
    expect(smol).toMatchObject({ endOfTurn: 2, stop: [2], maxLength: 8192 })
    expect(gpt2).toMatchObject({ endOfTurn: 50256, stop: [50256], maxLength: 1024 })
    const chat = await loadAsciiChat({
      'config.json': { text_config: { max_position_embeddings: 99 } },
      'generation_config.json': { eos_token_id: [130, 7] },
      'chat_template.jinja': '{% for m in messages %}{{ m.content }}<turn>\n{% endfor %}',
    })
    expect(chat).toMatchObject({ endOfTurn: 130, stop: [130, 129, 7], maxLength: 99 })
  })

  test('with no template give the plain format, after the BOS that the tokenizer adds', async () => {
    const single = [{ SpecialToken: { id: '<s>', type_id: 0 } }, { Sequence: { id: 'A', type_id: 0 } }]
    const chat = await loadAsciiChat({}, { post_processor: { type: 'TemplateProcessing', single } })
    const turns = [
      { role: 'system', content: 'Sums.' },
      user('1+1='),
      { role: 'assistant', content: '2' },
      user('2+2='),
    ]
    expect(chat.decode(chat.encodeRow(turns, '4', 'token').tokens)).toBe('<s>Sums.\n\n1+1=2\n\n2+2=4</s>')
  })

  test('may have a template that starts the answer with a space, which decode omits from a reply', async () => {
    const chat = await loadTemplatedChat(
      "{{ m.role }}: {{ m.content }}</s>{{ 'assistant:' if loop.last and add_generation_prompt }}",
    )
    const { target } = chat.encodeSlot([user('Hi')], 'Yes')
    const decodedTexts = [undefined, [user('Hi')], createExchange('So')].map((turns) =>
      chat.decode(target, turns),
    )
    expect(decodedTexts).toEqual([' Yes', 'Yes', ' Yes'])
  })

  test('may have a template that drops or rejects a turn, which is an error', async () => {
    const turns = [{ role: 'system', content: 'Be brief.' }, user('Hi')]
    const droppingChat = await loadTemplatedChat("{% if m.role != 'system' %}{{ m.content }}</s>{% endif %}")
    expect(() => droppingChat.encodePrompt(turns)).toThrow(matchError('TEMPLATE_DROPS_TURN', 'system'))
    const rejectingChat = await loadTemplatedChat(
      "{{ raise_exception('No system') if m.role == 'system' else m.content }}</s>",
    )
    expect(() => rejectingChat.encodePrompt(turns)).toThrow(
      matchError('TEMPLATE_RENDER_FAILED', ': No system'),
    )
  })

  test.each([
    [{ 'config.json': undefined }, matchError('NOT_A_MODEL', 'config.json')],
    [{ 'tokenizer.json': undefined }, matchError('MISSING_TOKENIZER')],
    [
      { 'tokenizer.json': 'version https://git-lfs' },
      matchError('UNREADABLE_MODEL_FILE', 'tokenizer.json of toy'),
    ],
    [{ 'tokenizer.json': {} }, matchError('INVALID_TOKENIZER', 'tokenizer.json of toy')],
    [{ 'tokenizer_config.json': {} }, matchError('MISSING_END_OF_TURN')],
    [
      { 'tokenizer_config.json': { chat_template: [{ name: 'rag', template: '' }] } },
      matchError('INVALID_CHAT_TEMPLATE', /rag.*"default"/),
    ],
    [{ 'chat_template.jinja': '{% if %}' }, matchError('INVALID_CHAT_TEMPLATE', 'template of toy')],
  ])('that are invalid raise an error that names them: %j', async (files, expectedError) => {
    await expect(loadAsciiChat(files)).rejects.toThrow(expectedError)
  })
})
