import { formatChoices, getChoiceLetter } from '../schema/choices.ts'
import type { Probe, Row, Tool, Turn } from '../schema/conversation.ts'
import { type MultipleChoice, parseMultipleChoices } from './choices.ts'
import { createLineErrorThrower, formatValuePreview, type ThrowLineError } from './data-file.ts'
import { type Fields, isBlank, parseLabel, parseString } from './fields.ts'
import { type Field, type MappedEntry, readMappedEntries, type ReadOptions } from './layouts.ts'
import { assertPositiveExample } from './training-flags.ts'
import { parseEmbeddedJson, parseTools, parseTurns } from './turns.ts'

export interface ReadConversationOptions extends ReadOptions {
  /**
   * Lists the choices of a multiple-choice question in its prompt, with the correct letter as the target. If false,
   * the prompt is the question alone, and the target is the correct choice's text.
   * @defaultValue true
   */
  listChoices?: boolean
}

/** One conversation of a row. A row with paraphrases has one for each. */
interface Example extends MappedEntry {
  conversation: { messages: Turn[]; target?: string; tools?: Tool[] }
  multipleChoice: MultipleChoice | undefined
  /** The 1-based position in the row's paraphrases. */
  paraphraseNumber: number | undefined
  throwError: ThrowLineError
}

/**
 * Reads probes from JSON Lines, JSON, CSV, TSV, YAML, Parquet or plain text.
 * @example readProbes('probes.csv', { columns: { prompt: 'query' } })
 */
export function readProbes(path: string, options: ReadConversationOptions = {}): Probe[] {
  const linesById = new Map<string, number>()
  return readExamples(path, options, (example) => {
    const { fields, otherColumns, line, multipleChoice, paraphraseNumber, throwError } = example
    // A completion becomes the probe's target, so a rejected one would be scored as the correct answer.
    if (fields.completion) assertPositiveExample(otherColumns, throwError)
    const rowId = parseLabel(fields.id, 'id', throwError)
    const id = rowId && paraphraseNumber ? `${rowId}/${paraphraseNumber}` : rowId
    const cluster =
      parseLabel(fields.cluster, 'cluster', throwError) ??
      (paraphraseNumber && (rowId ?? (fields.paraphrases as string[])[0]))
    if (id !== undefined) {
      if (linesById.has(id))
        throwError(
          'DUPLICATE_PROBE',
          `the id ${formatValuePreview(rowId)} is already used on line ${linesById.get(id)}.`,
        )
      linesById.set(id, line)
    }
    const { target, ...conversation } = example.conversation
    return {
      ...(id && { id }),
      ...conversation,
      ...(target && { target }),
      ...(cluster && { cluster }),
      ...multipleChoice,
    }
  })
}

/**
 * Reads training rows from JSON Lines, JSON, CSV, TSV, YAML or Parquet.
 * @example readRows('train.jsonl') // {"prompt": "Who are you?", "completion": "A model."}
 */
export function readRows(path: string, options: ReadConversationOptions = {}): Row[] {
  return readExamples(path, options, ({ fields, otherColumns, conversation, delimiter, throwError }) => {
    assertPositiveExample(otherColumns, throwError)
    const { messages, target, tools } = conversation
    if (fields.text !== undefined && messages.length === 1 && target === undefined && !tools)
      return { messages: [], text: fields.text as string }
    // A blank cell after a prompt is more likely missing data than an intended empty answer.
    const isTargetMissing = target === undefined || (target === '' && delimiter !== undefined)
    if (isTargetMissing && messages.at(-1)!.role !== 'assistant') {
      throwError(
        'NOTHING_TO_TRAIN',
        'the row has nothing to train on. Add a completion, or end its messages with an assistant turn.',
      )
    }
    return conversation
  })
}

function readExamples<Result>(
  path: string,
  { listChoices = true, ...options }: ReadConversationOptions,
  convertExample: (example: Example) => Result,
): Result[] {
  const entries = readMappedEntries(path, options)
  const multipleChoices = parseMultipleChoices(entries, path)
  return entries.flatMap((entry) => {
    const { fields, line, delimiter } = entry
    const throwError = createLineErrorThrower(path, line)
    parseListCells(fields, delimiter !== undefined, throwError)
    const [multipleChoice, tools] = [multipleChoices.get(entry), parseTools(fields, throwError)]
    return listPrompts(fields, throwError).map((prompt, index) => {
      let conversation = appendCompletion(
        parseMessages({ ...fields, prompt }, throwError),
        fields,
        throwError,
      )
      if (multipleChoice) conversation = applyChoices(conversation, multipleChoice, listChoices, throwError)
      return convertExample({
        ...entry,
        conversation: { ...conversation, ...(tools && { tools }) },
        multipleChoice,
        paraphraseNumber: fields.paraphrases === undefined ? undefined : index + 1,
        throwError,
      })
    })
  })
}

/** Replaces each string that holds a list as JSON with that list. Outside a table, a prompt is never JSON. */
function parseListCells(fields: Fields<Field>, isTableRow: boolean, throwError: ThrowLineError): void {
  for (const name of ['messages', 'paraphrases', 'prompt', 'completion'] as const) {
    const cell = fields[name]
    if (typeof cell !== 'string' || cell === '') continue
    const isAlwaysList = name === 'messages' || name === 'paraphrases'
    if (isAlwaysList || (isTableRow && /^\[\s*\{\s*["'](role|content|from)["']/.test(cell)))
      fields[name] = parseEmbeddedJson(cell, name, throwError)
  }
}

function listPrompts({ prompt, text, paraphrases }: Fields<Field>, throwError: ThrowLineError): unknown[] {
  if (text !== undefined) return [parseString(text, 'text', throwError)]
  if (paraphrases === undefined) return [prompt]
  if (Array.isArray(paraphrases) && paraphrases.length > 0)
    return paraphrases.map((paraphrase) => parseString(paraphrase, 'a paraphrase', throwError))
  return throwError(
    'INVALID_FIELD_VALUE',
    `paraphrases must be a non-empty list, but is ${formatValuePreview(paraphrases)}.`,
  )
}

function parseMessages(
  { prompt, messages, input, system, response }: Fields<Field>,
  throwError: ThrowLineError,
): Turn[] {
  const [name, rawValue] = messages ? ['messages', messages] : ['prompt', prompt]
  if (rawValue === undefined || (typeof rawValue === 'string' && rawValue.trim() === ''))
    throwError('MISSING_FIELD', 'the row has neither a prompt nor messages.')
  let turns: Turn[] =
    name === 'prompt' && !Array.isArray(rawValue)
      ? [{ role: 'user', content: parseString(rawValue, name, throwError) }]
      : parseTurns(rawValue, name, throwError)
  // Many data sets repeat the first user turn in a `prompt` column.
  if (messages && prompt && !turns.some(({ role, content }) => role === 'user' && content === prompt)) {
    throwError(
      'CONFLICTING_FIELDS',
      'the row has both messages and a prompt that is not one of its user turns. Remove one.',
    )
  }
  if (!isBlank(input))
    turns = extendQuestion(turns, `\n\n${parseString(input, 'input', throwError)}`, throwError)
  if (system !== undefined && system !== '') {
    if (turns[0]?.role === 'system')
      throwError(
        'CONFLICTING_FIELDS',
        `the row has both a system turn in ${name} and a system column. Remove one.`,
      )
    turns.unshift({ role: 'system', content: parseString(system, 'system', throwError) })
  }
  if (response !== undefined && response !== '') {
    if (turns.at(-1)?.role === 'assistant')
      throwError(
        'CONFLICTING_FIELDS',
        `the row has both a final assistant turn in ${name} and a response. Remove one.`,
      )
    turns.push({ role: 'assistant', content: parseString(response, 'response', throwError) })
  }
  return turns
}

function extendQuestion(turns: Turn[], suffix: string, throwError: ThrowLineError): Turn[] {
  const index = turns.findLastIndex(({ role }) => role === 'user')
  const question =
    turns[index] ?? throwError('MISSING_FIELD', 'the row has an input or choices, but no user turn.')
  return turns.with(index, { ...question, content: question.content + suffix })
}

/** A completion that is plain text becomes the target. Any other becomes the only turns that are trained. */
function appendCompletion(
  messages: Turn[],
  { target, completion }: Fields<Field>,
  throwError: ThrowLineError,
): Example['conversation'] {
  if (!isBlank(target) && !isBlank(completion))
    throwError('CONFLICTING_FIELDS', 'the row has both a target and a completion. Remove one.')
  if (!isBlank(target) || completion === undefined)
    return target === undefined
      ? { messages }
      : { messages, target: parseString(target, 'target', throwError) }
  if (!Array.isArray(completion))
    return { messages, target: parseString(completion, 'completion', throwError) }
  const turns = parseTurns(completion, 'completion', throwError)
  const { role, content, ...otherFields } = turns.at(-1)!
  if (role !== 'assistant') throwError('INVALID_FIELD_VALUE', 'completion must end with an assistant turn.')
  if (turns.length === 1 && Object.keys(otherFields).length === 0) return { messages, target: content }
  const context = messages.map((turn): Turn => (turn.role === 'assistant' ? { ...turn, weight: 0 } : turn))
  return { messages: [...context, ...turns] }
}

function applyChoices(
  { messages, target }: Example['conversation'],
  { choices, answer }: MultipleChoice,
  listChoices: boolean,
  throwError: ThrowLineError,
): Example['conversation'] {
  if (target)
    throwError('CONFLICTING_FIELDS', 'the row has both an answer to its choices and a target. Remove one.')
  return listChoices
    ? {
        messages: extendQuestion(messages, formatChoices(choices), throwError),
        target: getChoiceLetter(answer),
      }
    : { messages, target: choices[answer]! }
}
