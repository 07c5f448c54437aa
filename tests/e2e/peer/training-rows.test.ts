// Compares the ids and loss masks of training files with those of TRL's SFTTrainer, and tool conversations with
// transformers' on each chat template that TRL ships.
import { execFileSync } from 'node:child_process'
import { globSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { basename, delimiter, join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import * as fc from 'fast-check'
import { afterAll, expect, test } from 'vitest'
import { installPeer } from '../../../bench/tensor/peer-packages.ts'
import { resolveWorkerPython } from '../../../harness/backend/worker/environment.ts'
import { readRows } from '../../../harness/data/conversations.ts'
import { encodeTraining } from '../../../harness/executor/encode.ts'
import { resolveModel } from '../../../harness/models/hub/model.ts'
import { loadChat } from '../../../harness/models/tokens/chat.ts'
import { study } from '../../../harness/spec/study.ts'
import { parseToolCalls } from '../../../harness/spec/tool-calls.ts'
import { ClaimcheckError } from '../../../harness/util/errors.ts'
import { toJsonLines } from '../../data/files.ts'
import { applyTemplates } from '../../models/tokens/apply-templates.ts'
import {
  assistant,
  createByteTokenizer,
  loadByteChat,
  MARKER,
  system,
  user,
} from '../../models/tokens/byte-model.ts'
import { HUB_MODELS } from '../../models/tokens/models.ts'

const MODEL = 'HuggingFaceTB/SmolLM2-135M-Instruct'
const python = await resolveWorkerPython()
const PYTHONPATH = installPeer(python, 'trl')
const templateDirectory = join(PYTHONPATH.split(delimiter)[0], 'trl', 'chat_templates')
const directory = mkdtempSync(join(tmpdir(), 'claimcheck-rows-'))
afterAll(() => rmSync(directory, { recursive: true }))

const properties = {
  to: { type: 'string', description: 'The station' },
  count: { type: 'integer', description: 'Seats' },
}
const tools = ['find_train', 'book_seat'].map((name) => ({
  type: 'function',
  function: {
    name,
    description: `Runs <${name}> & "more"`,
    parameters: { type: 'object', properties, required: ['to'] },
  },
}))
const createCall = (name, values, index = 0) => ({
  id: `call0000${index}`,
  type: 'function',
  function: { name, arguments: values },
})
const createResult = ({ id, function: { name } }, content) => ({
  role: 'tool',
  name,
  tool_call_id: id,
  content,
})

const text = fc
  .array(fc.constantFrom('Ghent', ' train', ' 09:12', ' é', ' 日本', '\nOr', ' "now"', ' <b>', '?', ' 🙂'), {
    maxLength: 5,
  })
  .map((parts) => `To${parts.join('')}`)
const weight = fc.constantFrom({}, { weight: 1 }, { weight: 0 })
const answer = fc.tuple(text, weight).map(([content, fields]) => ({ ...assistant(content), ...fields }))
const toolStep = fc
  .tuple(
    fc.array(fc.record({ to: text, count: fc.nat(9) }), { minLength: 1, maxLength: 2 }),
    fc.oneof(fc.constant(''), text),
    text,
    weight,
  )
  .map(([valueList, content, result, fields]) => {
    const calls = valueList.map((values, index) =>
      createCall(tools[index].function.name, { ...values }, index),
    )
    return [
      { ...assistant(content), tool_calls: calls, ...fields },
      ...calls.map((call) => createResult(call, result)),
    ]
  })
const exchange = fc
  .tuple(text.map(user), fc.array(toolStep, { maxLength: 2 }), answer)
  .map((turns) => turns.flat(2))
const chatRow = fc
  .tuple(fc.array(text.map(system), { maxLength: 1 }), fc.array(exchange, { minLength: 1, maxLength: 3 }))
  .map((turns) => ({ messages: turns.flat(2), tools }))
  .filter(({ messages }) => messages.some((turn) => turn.role === 'assistant' && turn.weight !== 0))

/** Returns `row` as OpenAI's files store it. */
const toOpenAiRow = (row) =>
  JSON.parse(
    JSON.stringify(row, (key, value) =>
      key === 'arguments' ? JSON.stringify(value) : value === '' ? null : value,
    ),
  )

/** TRL has no weights, and also trains the newline after the end of a turn. */
function applyWeights({ tokens, lossAt }, { messages }, endOfTurn) {
  const spans = []
  for (const index of lossAt) {
    if (spans.at(-1)?.at(-1) === index - 1) spans.at(-1).push(index)
    else spans.push([index])
  }
  const answers = messages.filter(({ role }) => role === 'assistant')
  expect(spans).toHaveLength(answers.length)
  const trainedIndices = spans
    .filter((_, index) => answers[index].weight !== 0)
    .flatMap((span) => span.slice(0, span.findLastIndex((index) => tokens[index] === endOfTurn) + 1))
  return { tokens: tokens.slice(0, trainedIndices.at(-1) + 1), lossAt: trainedIndices }
}

test("rows with weights, tools and several turns, and text rows, have TRL's ids and loss masks", async () => {
  const rows = [
    ...(await fc.sample(chatRow, { seed: 1, numRuns: 25 })),
    ...(await fc.sample(fc.record({ text }), { seed: 2, numRuns: 5 })),
  ]
  const model = await resolveModel({ name: MODEL, revision: HUB_MODELS[MODEL].revision }, directory)
  const directories = []
  for (const name of ['qwen2_5', 'qwen3_instruct_2507', 'qwen3_coder']) {
    const files = {
      'config.json': '{}',
      'tokenizer.json': await model.read('tokenizer.json'),
      'tokenizer_config.json': JSON.stringify({ eos_token: '<|im_end|>' }),
      'chat_template.jinja': readFileSync(join(templateDirectory, `${name}.jinja`)),
    }
    directories.push(join(directory, name))
    mkdirSync(join(directory, name))
    for (const [file, content] of Object.entries(files)) writeFileSync(join(directory, name, file), content)
  }
  const output = join(directory, 'labels.json')
  execFileSync(python, [join(import.meta.dirname, 'trl_labels.py')], {
    input: JSON.stringify({ rows, directories, output }),
    env: {
      ...process.env,
      PYTHONPATH,
      HF_HUB_OFFLINE: '1',
      HF_HUB_DISABLE_TELEMETRY: '1',
      TQDM_DISABLE: '1',
    },
    stdio: 'pipe',
  })
  const fileRows = rows.flatMap((row) => {
    writeFileSync(join(directory, 'row.jsonl'), toJsonLines(toOpenAiRow(row)))
    return readRows(join(directory, 'row.jsonl'))
  })
  const arm = study({ name: 'rows', model: MODEL }).train('arm', {
    rows: fileRows,
    recipe: { maxTokens: 4096 },
  })
  const references = JSON.parse(readFileSync(output, 'utf8'))
  for (const [index, name] of directories.entries()) {
    const chat = await loadChat(await resolveModel({ name }, directory))
    const expected = references[index].map((sequence, rowIndex) =>
      rows[rowIndex].text ? sequence : applyWeights(sequence, rows[rowIndex], chat.endOfTurn),
    )
    expect(encodeTraining('arm', arm.getVariants()[0].definition.value, chat, {}).rows, name).toEqual(
      expected,
    )
  }
})

test("with each template, a tool conversation has transformers' ids or is rejected, and its call is never a miss", async () => {
  const call = createCall('find_train', { to: 'Liège "Nord"', count: 2 })
  const turns = [
    system('Be brief.'),
    user('Next train?'),
    { ...assistant(''), tool_calls: [call] },
    createResult(call, '09:12'),
  ]
  const jobs = []
  for (const path of globSync(join(templateDirectory, '*.jinja')).sort()) {
    const template = readFileSync(path, 'utf8')
    if (path.endsWith('_training.jinja') || !/\btools\b/.test(template)) continue
    const special = [...new Set(template.match(MARKER))]
    const stopTokens = special.filter((token) =>
      ['<|call|>', '<|eom_id|>', '<|tool_response>'].includes(token),
    )
    const tokenizer = createByteTokenizer(special)
    const eos_token_id = tokenizer.added_tokens
      .filter(({ content }) => stopTokens.includes(content))
      .map(({ id }) => id)
    const chat = await loadByteChat(template, {
      special,
      files: { 'generation_config.json': { eos_token_id } },
    }).catch((error) => error)
    const options = { ...chat.template?.variables, tools }
    const calls = [
      { messages: turns.slice(0, 2), options: { ...options, add_generation_prompt: true } },
      { messages: turns, options: { ...options, add_generation_prompt: true } },
      { messages: turns.slice(0, 3), options },
    ]
    jobs.push({ name: basename(path, '.jinja'), chat, template, tokenizer, calls })
  }
  const references = await applyTemplates(
    jobs.map(({ template, tokenizer, calls }) => ({ template, tokenizer, calls })),
  )
  const namesByOutcome = {}
  for (const [index, { name, chat: baseChat }] of jobs.entries()) {
    const [prompt, promptAfterResult, callRow] = references[index].map(({ input_ids }) => input_ids)
    const addOutcome = (outcome) => (namesByOutcome[outcome] ??= []).push(name)
    let step = 'prompt'
    try {
      if (baseChat instanceof Error) throw baseChat
      const chat = baseChat.withTools(tools)
      expect.soft(chat.encodePrompt(turns.slice(0, 2)), name).toEqual(prompt)
      expect.soft(chat.encodePrompt(turns), name).toEqual(promptAfterResult)
      addOutcome('prompt compared')
      step = 'training'
      const [{ tokens, lossAt }] = chat.encodeConversation(turns.slice(0, 3), 'assistant', 'token')
      // A template that ends a turn with no token gets the EOS token.
      expect.soft(tokens.slice(0, -1), name).toEqual(callRow.slice(0, tokens.length - 1))
      expect.soft([lossAt[0], lossAt.at(-1)], name).toEqual([prompt.length, tokens.length - 1])
      const completion = chat.decode(tokens.slice(lossAt[0], -1), turns.slice(0, 2))
      const { calls, hasUnparsedCall } = parseToolCalls(
        chat.splitReasoning(completion, turns.slice(0, 2)).answer,
        tools,
      )
      const isParsed = isDeepStrictEqual(calls, [call.function])
      expect.soft(isParsed || (calls.length === 0 && hasUnparsedCall), `${name}: ${completion}`).toBe(true)
      addOutcome(isParsed ? 'call trained and parsed' : 'call trained and ambiguous')
    } catch (error) {
      if (!(error instanceof ClaimcheckError)) throw error
      addOutcome(`${step} rejected: ${error.code}${promptAfterResult ? '' : ', also by transformers'}`)
    }
  }
  for (const [outcome, names] of Object.entries(namesByOutcome))
    console.log(`${outcome}: ${names.length} of ${jobs.length}: ${names.join(' ')}`)
  expect(namesByOutcome['call trained and parsed']).toEqual(
    expect.arrayContaining(['qwen3', 'qwen3_coder', 'llama3_1', 'gptoss']),
  )
})
