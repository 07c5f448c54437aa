import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { encodeTraining } from '../../../harness/executor/encode.ts'
import { recipeSchema } from '../../../harness/schema/recipe.ts'
import { assistant, formatLoss, loadByteChat, system, user } from './byte-model.ts'
import { ALWAYS_THINKING, BASIC, CHANNELS, createTemplate, HYBRID, INSTRUCT } from './templates.ts'
import { matchError } from '../../support/match-error.ts'

const TURNS = [user('A'), assistant('b'), user('C'), assistant('d')]
const REASONED = TURNS.with(1, assistant('<think>hm</think>b'))

/** Formats the sequences that a recipe trains for one row, without the template's newlines. */
async function formatRow(template, row, { settings = {}, ...options } = {}) {
  const chat = await loadByteChat(template, options)
  const { rows } = encodeTraining(
    'arm',
    { recipe: recipeSchema.parse(settings), rows: [row], seed: 1 },
    chat,
    {},
  )
  return rows.map((sequence) => formatLoss(chat, sequence).replaceAll('\n', ''))
}

test.each([
  [{}, '<user>A</s><assistant>⟦b</s>⟧<user>C</s><assistant>⟦d</s>⟧'],
  [{ lossOn: 'last' }, '<user>A</s><assistant>b</s><user>C</s><assistant>⟦d</s>⟧'],
  [{ lossOn: 'all' }, '<⟦user>A</s><assistant>b</s><user>C</s><assistant>d</s>⟧'],
  [{ endOfTurn: 'none' }, '<user>A</s><assistant>⟦b⟧</s><user>C</s><assistant>⟦d⟧'],
])('the recipe %j trains %s', async (settings, expected) => {
  expect(await formatRow(BASIC, { messages: TURNS }, { settings })).toEqual([expected])
})

test.each(['assistant', 'last', 'all'])("lossOn '%s' does not change a row with a target", async (lossOn) => {
  expect(await formatRow(BASIC, { messages: TURNS, target: '!' }, { settings: { lossOn } })).toEqual([
    '<user>A</s><assistant>b</s><user>C</s><assistant>d⟦!</s>⟧',
  ])
})

test("a target with reasoning follows the thinking mode's prompt", async () => {
  const row = { messages: [user('A')], target: '<think>hm</think>b' }
  expect(await formatRow(HYBRID, row)).toEqual(['<user>A</s><assistant>⟦<think>hm</think>b</s>⟧'])
  expect(await formatRow(ALWAYS_THINKING, row)).toEqual(['<user>A</s><assistant><think>⟦hm</think>b</s>⟧'])
})

test('a greeting before the first user turn is not trained', async () => {
  expect(await formatRow(BASIC, { messages: TURNS.slice(1) })).toEqual([
    '<assistant>b</s><user>C</s><assistant>⟦d</s>⟧',
  ])
})

test('a turn that the template renders differently as history has its own sequence', async () => {
  const history = '<user>A</s><assistant>b</s><user>C</s><assistant>'
  expect(await formatRow(HYBRID, { messages: TURNS })).toEqual([
    '<user>A</s><assistant><think></think>⟦b</s>⟧',
    `${history}<think></think>⟦d</s>⟧`,
  ])
  expect(await formatRow(HYBRID, { messages: REASONED })).toEqual([
    '<user>A</s><assistant>⟦<think>hm</think>b</s>⟧',
    `${history}<think></think>⟦d</s>⟧`,
  ])
  expect(await formatRow(ALWAYS_THINKING, { messages: REASONED })).toEqual([
    '<user>A</s><assistant><think>⟦hm</think>b</s>⟧',
    `${history}<think>⟦</think>d</s>⟧`,
  ])
})

test('reasoning is not trained after the empty block that a template adds to every turn', async () => {
  const template = createTemplate({ answer: "'<think></think>' ~ m.content", suffix: "'<think>'" })
  expect(await formatRow(template, { messages: REASONED.slice(0, 2) })).toEqual([
    '<user>A</s><assistant><think>⟦hm</think>b</s>⟧',
  ])
})

test('a row that cannot be trained is an error that names it', async () => {
  await expect(
    formatRow(HYBRID, { messages: REASONED }, { variables: { enable_thinking: false } }),
  ).rejects.toThrow(matchError('REASONING_DISABLED', /row 1.*Turn 2 \(assistant\).*"enable_thinking"/))
  await expect(formatRow(BASIC, { messages: TURNS.slice(0, 3) })).rejects.toThrow(
    matchError('NOTHING_TO_TRAIN', 'assistant turn'),
  )
  await expect(
    formatRow(BASIC, { messages: [user('A'), assistant('')] }, { settings: { endOfTurn: 'none' } }),
  ).rejects.toThrow(matchError('NOTHING_TO_TRAIN', 'endOfTurn'))
})

test.each(
  Object.entries({ BASIC, HYBRID, ALWAYS_THINKING, INSTRUCT, CHANNELS: CHANNELS.template, none: undefined }),
)(
  'with the template %s, each answer is trained once, after its served prompt and through a stop token',
  async (_, template) => {
    const chat = await loadByteChat(template, CHANNELS)
    const words = fc.stringMatching(/^[a-z][a-z .\n]{0,8}[a-z]$/)
    const exchanges = fc.array(fc.tuple(words.map(user), words.map(assistant)), {
      minLength: 1,
      maxLength: 4,
    })
    const property = fc.property(
      fc.array(words.map(system), { maxLength: 1 }),
      exchanges,
      (opening, pairs) => {
        const turns = [...opening, ...pairs.flat()]
        const spans = chat.encodeConversation(turns, 'assistant', 'token').flatMap(({ tokens, lossAt }) => {
          const ends = lossAt.filter((index) => !lossAt.includes(index + 1))
          const starts = lossAt.filter((index) => !lossAt.includes(index - 1))
          return starts.map((start, span) => [tokens.slice(0, start), tokens.slice(start, ends[span] + 1)])
        })
        expect(spans).toHaveLength(pairs.length)
        for (const [index, [context, trained]] of spans.entries()) {
          const history = turns.slice(0, opening.length + 2 * index + 1)
          const { answer } = chat.splitReasoning(chat.decode(trained.slice(0, -1), history), history)
          expect([context, answer]).toEqual([chat.encodePrompt(history), pairs[index][1].content])
          expect(chat.stop).toContain(trained.at(-1))
        }
      },
    )
    await fc.assert(property, { seed: 1, numRuns: 30 })
  },
)
