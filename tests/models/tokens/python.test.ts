import { execFileSync } from 'node:child_process'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import * as fc from 'fast-check'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { resolveWorkerPython } from '../../../harness/backend/worker/environment.ts'
import { resolveModel } from '../../../harness/models/hub/model.ts'
import { Snapshot } from '../../../harness/models/hub/snapshot.ts'
import { readOptionalFile } from '../../../harness/models/hub/local-directory.ts'
import { loadChat } from '../../../harness/models/tokens/chat.ts'
import { HUB_MODELS, SMALL_MODELS } from './models.ts'
import { matchError } from '../../support/match-error.ts'

const WORDS = [
  'The',
  ' answer',
  ' is',
  'Ans',
  'wer',
  ' yes',
  'Yes',
  ' no',
  '.',
  ',',
  '?',
  " it's",
  ' 42',
  '2024',
]
const SPACES = [' ', '  ', '\n', '\n\n', '\r\n', '\t', '\u00a0', '\u0085', '\ufeff', '\u2028', '\u001f']
const UNUSUAL_TEXTS = [
  ' ※',
  '※',
  'é',
  'o\u0308',
  '日本語',
  '👩‍👧',
  '½',
  '٣',
  '²',
  '<|',
  '{{ x }}',
  '\\n',
  '"',
  '<think>',
]
const text = fc
  .array(
    fc.oneof(...[WORDS, WORDS, WORDS, SPACES, UNUSUAL_TEXTS].map((parts) => fc.constantFrom(...parts))),
    {
      minLength: 1,
      maxLength: 7,
    },
  )
  .map((parts) => parts.join(''))
const conversation = fc
  .record({
    roles: fc.constantFrom('u', 'ua', 'su', 'sua', 'uau', 'suaua'),
    texts: fc.array(text, { minLength: 5, maxLength: 5 }),
    target: fc.oneof(fc.constantFrom(' ※', '※', 'Yes', ' yes', 'wer'), text),
  })
  .map(({ roles, texts, target }) => ({
    turns: [...roles].map((role, index) => ({
      role: { s: 'system', u: 'user', a: 'assistant' }[role],
      content: texts[index],
    })),
    target,
  }))

const cases = await fc.sample(conversation, { seed: 1, numRuns: 300 })
const directory = mkdtempSync(join(tmpdir(), 'claimcheck-tokens-'))
const chats = {}
let reference

beforeAll(async () => {
  const hub = {}
  for (const [name, spec] of Object.entries(HUB_MODELS)) {
    chats[name] = await loadChat(await resolveModel({ name, revision: spec.revision }, directory))
    // Python reads the files that resolveModel cached.
    hub[name] = { ...spec, directory: new Snapshot(name, spec.revision).directory }
  }
  const corpus = await fc.sample(text, { seed: 2, numRuns: 2000 })
  const output = execFileSync(await resolveWorkerPython(), [join(import.meta.dirname, 'reference.py')], {
    input: JSON.stringify({ directory, corpus, cases, small: SMALL_MODELS, hub }),
    env: { ...process.env, HF_HUB_OFFLINE: '1', TRANSFORMERS_VERBOSITY: 'error', PYTHONUTF8: '1' },
    maxBuffer: 2 ** 28,
  })
  reference = JSON.parse(output.toString())
  for (const name of Object.keys(SMALL_MODELS))
    chats[name] = await loadChat(await resolveModel({ name }, directory))
}, 900_000)
afterAll(() => rmSync(directory, { recursive: true }))

const createRange = (start, end) => Array.from({ length: end - start }, (_, index) => start + index)

describe.each([...Object.keys(HUB_MODELS), ...Object.keys(SMALL_MODELS)])('%s', (name) => {
  const filterCases = (predicate) =>
    cases
      .map((testCase, index) => ({ ...testCase, ...reference.byFile[name][index] }))
      .filter((testCase) => predicate(testCase))

  test('prompts have the ids of apply_chat_template with the generation prompt', () => {
    for (const { turns, promptIds } of filterCases(() => true))
      expect(chats[name].encodePrompt(turns), JSON.stringify(turns)).toEqual(promptIds)
  })

  test('slots and loss masks have the ids of apply_chat_template', () => {
    const validCases = filterCases(({ failure, mergesWithEnd }) => !failure && !mergesWithEnd)
    expect(validCases.length).toBeGreaterThan(cases.length / 3)
    for (const { turns, target, ids, start, stop, end } of validCases) {
      const chat = chats[name]
      const label = JSON.stringify({ turns, target })
      const encodeAll = () => [
        chat.encodeSlot(turns, target),
        chat.encodeRow(turns, target, 'token'),
        chat.encodeRow(turns, target, 'none'),
      ]
      expect(encodeAll, label).not.toThrow()
      expect(encodeAll(), label).toEqual([
        { context: ids.slice(0, start), target: ids.slice(start, stop) },
        { tokens: ids.slice(0, end + 1), lossAt: createRange(start, end + 1) },
        { tokens: ids.slice(0, stop), lossAt: createRange(start, stop) },
      ])
      expect(chat.endOfTurn).toBe(ids[end])
    }
  })

  test('a target that is trimmed or not token-aligned is rejected', () => {
    const invalidCases = filterCases(
      ({ failure, mergesWithEnd }) => (failure || mergesWithEnd) && failure !== 'mergedWithPrompt',
    )
    expect(invalidCases.length).toBeGreaterThan(0)
    for (const { turns, target, failure } of invalidCases) {
      const expected = matchError(
        { trimmed: 'TEMPLATE_ALTERS_TARGET', merged: 'NO_TOKEN_BOUNDARY' }[failure] ??
          'TARGET_MERGES_WITH_END_OF_TURN',
      )
      expect(() => chats[name].encodeRow(turns, target, 'token'), JSON.stringify({ turns, target })).toThrow(
        expected,
      )
    }
  })
})

test('a target that would merge with the generation prompt leaves the ids of the prompt unchanged', () => {
  const merging = Object.entries(reference.byFile).flatMap(([name, results]) =>
    results
      .map((result, index) => ({ name, ...cases[index], ...result }))
      .filter(({ failure }) => failure === 'mergedWithPrompt'),
  )
  expect(merging.length).toBeGreaterThan(0)
  for (const { name, turns, target, promptIds } of merging) {
    const slot = chats[name].encodeSlot(turns, target)
    expect([slot.context, chats[name].decode(slot.target)]).toEqual([promptIds, target])
  }
})

// transformers 5 rebuilds SmolLM2's tokenizer as GPT-2's, and so loses the step that splits off digits.
test.each(Object.keys(HUB_MODELS))(
  'AutoTokenizer agrees for %s, except on white space before a digit',
  (name) => {
    const hasSpaceBeforeDigit = ({ turns, target }) =>
      /[\p{White_Space}]\p{N}/u.test(turns.map(({ content }) => `\n${content}`).join('') + target) ||
      /^\p{N}/u.test(target)
    const filterComparable = (results) =>
      results.filter((_, index) => name.endsWith('gpt2') || !hasSpaceBeforeDigit(cases[index]))
    expect(filterComparable(cases).length).toBeGreaterThan(cases.length / 3)
    expect(filterComparable(reference.automatic[name])).toEqual(filterComparable(reference.byFile[name]))
  },
)

test('the tokenizer that AutoTokenizer saves with an adapter gives the ids of AutoTokenizer', async () => {
  const name = 'HuggingFaceTB/SmolLM2-135M-Instruct'
  const adapter = { name: 'adapter', read: (file) => readOptionalFile(join(directory, 'saved', name, file)) }
  const chat = await loadChat(await resolveModel({ name, revision: HUB_MODELS[name].revision }, directory), {
    adapter,
  })
  const expected = reference.automatic[name].map(({ promptIds }) => promptIds)
  expect(cases.map(({ turns }) => chat.encodePrompt(turns))).toEqual(expected)
  expect(cases.map(({ turns }) => chats[name].encodePrompt(turns))).not.toEqual(expected)
})
