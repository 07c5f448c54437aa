import * as fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { REASONING_SYNTAXES, splitReasoning } from '../../../harness/models/tokens/reasoning.ts'
import { assistant, loadByteChat, user } from './byte-model.ts'
import { ALWAYS_THINKING, BASIC, CHANNELS, createTemplate, HYBRID } from './templates.ts'

const QUESTION = [user('Hi')]

describe('splitReasoning', () => {
  test.each([
    '<think>\nWhy not.\n</think>\n\nYes.',
    '\n<seed:think>Why not.</seed:think>Yes.',
    '[THINK]Why not.[/THINK]Yes.',
    '<|channel>thought\nWhy not.\n<channel|>Yes.',
    '<|channel|>analysis<|message|>Why not.<|end|><|start|>assistant<|channel|>final<|message|>Yes.',
    '<|START_THINKING|>Why not.<|END_THINKING|><|START_RESPONSE|>Yes.',
    ' to=self<|message|>Why not.<|eom|><|start|>assistant to=user<|message|>Yes.',
    '<think></think><think>Why not.</think>Yes.',
  ])('splits %j', (text) => {
    expect(splitReasoning(text)).toEqual({ answer: 'Yes.', reasoning: 'Why not.' })
  })

  test.each([' Yes. ', 'Write <think> first, then </think>.', ''])('leaves %j whole', (text) => {
    expect(splitReasoning(text)).toEqual({ answer: text })
  })

  test('gives no answer until the block closes, whether the prompt or the model opens it', async () => {
    const words = fc.stringMatching(/^[a-z][a-z .\n]{0,20}[a-z]$/)
    const property = fc.property(
      fc.constantFrom(...REASONING_SYNTAXES),
      words,
      words,
      (syntax, reasoning, answer) => {
        const ending = syntax.close + (syntax.messageHeader ?? '') + (syntax.answerHeader ?? '') + answer
        for (const [start, openBlock] of [[syntax.open], ['', syntax]]) {
          expect(splitReasoning(start + reasoning + ending, openBlock)).toEqual({ answer, reasoning })
          expect(splitReasoning(start + reasoning, openBlock)).toEqual({
            answer: '',
            reasoning,
            reasoningOpen: true,
          })
        }
      },
    )
    await fc.assert(property, { seed: 1 })
  })
})

describe('the slot', () => {
  test.each([
    ['no reasoning', false, BASIC, {}, QUESTION],
    ['a block that the user opens', false, BASIC, {}, [user('Explain <think>')]],
    ['thinking off', false, HYBRID, {}, QUESTION],
    ['thinking on', true, HYBRID, { enable_thinking: true }, QUESTION],
    ['an opening prompt', true, ALWAYS_THINKING, {}, QUESTION],
    ['an opening prompt with text', true, createTemplate({ suffix: "'[THINK]Okay,'" }), {}, QUESTION],
    ['a prefill in the block', true, ALWAYS_THINKING, {}, [...QUESTION, assistant('Hm')]],
    ['a prefill that closes the block', false, ALWAYS_THINKING, {}, [...QUESTION, assistant('Hm</think>')]],
    ['a prefill that opens a block', true, BASIC, {}, [...QUESTION, assistant('<think>Hm')]],
    ['a choice of channels', true, CHANNELS.template, {}, QUESTION],
    ['a prefill in the final channel', false, CHANNELS.template, {}, [...QUESTION, assistant('So')]],
  ])('after %s starts in reasoning: %s', async (_, expected, template, variables, turns) => {
    expect((await loadByteChat(template, { variables })).startsInReasoning(turns)).toBe(expected)
  })

  test('is not moved out of a block that the prompt opens, though its tags are special tokens', async () => {
    const chat = await loadByteChat(ALWAYS_THINKING, { special: ['<think>', '</think>'] })
    const { context, target } = chat.encodeSlot(QUESTION, 'Hm</think>Yo')
    expect(chat.decode(context)).toBe('<user>Hi</s>\n<assistant><think>\n')
    expect(chat.splitReasoning(chat.decode(target, QUESTION), QUESTION)).toEqual({
      answer: 'Yo',
      reasoning: 'Hm',
    })
    expect(chat.splitReasoning('Yo', QUESTION)).toEqual({ answer: '', reasoning: 'Yo', reasoningOpen: true })
  })

  test("gives the answer channel's header to the target", async () => {
    const chat = await loadByteChat(CHANNELS.template, CHANNELS)
    const { context, target } = chat.encodeSlot(QUESTION, 'Yo')
    expect(chat.decode(context)).toBe('<|start|>user<|message|>Hi<|end|><|start|>assistant')
    expect([chat.decode(target), chat.decode(target, QUESTION)]).toEqual([
      '<|channel|>final<|message|>Yo',
      'Yo',
    ])
  })
})

test('a token that ends both a turn and the reasoning channel is not a stop token', async () => {
  const chat = await loadByteChat(CHANNELS.template.replace('<|return|>', '<|end|>'), CHANNELS)
  expect(chat.decode(chat.stop)).toBe('</s>')
  expect(chat.decode(chat.encodeRow(QUESTION, 'Yo', 'token').tokens)).toMatch(/Yo<\|end\|><\/s>$/)
})
