import * as fc from 'fast-check'
import * as z from 'zod'
import type { Message } from '../schema/conversation.ts'
import { parseWithSchema, ClaimcheckError } from '../util/errors.ts'
import { createTypoArbitrary } from './typo-arbitrary.ts'

/** A fast-check arbitrary, or a list to sample uniformly. A list shrinks towards its first item. */
export type Choice<Value> = fc.Arbitrary<Value> | readonly Value[]

type Content = Message['content']

/** A question with its answer, or any list of messages. */
export type Exchange = readonly [question: string, answer: Content] | readonly Message[]

export interface EarlierTurns {
  /** The exchanges to sample from. None occurs twice in one conversation. */
  from: Choice<Exchange>
  /**
   * The minimum number of exchanges. The number is uniform from `min` to `max`.
   * @defaultValue 0
   */
  min?: number
  /**
   * The maximum number of exchanges.
   * @defaultValue 3, or `min` if that is greater
   */
  max?: number
}

export interface ConversationOptions {
  /** The text of the last user turn. */
  question: Choice<string>
  /**
   * The system prompt. `null` omits the system turn.
   * @defaultValue no system turn
   */
  system?: Choice<string | null>
  /**
   * Demonstration exchanges, in random order. Each ends with `marker`, if that is set, with probability 0.5.
   * @defaultValue no demonstrations
   */
  demos?: EarlierTurns & { marker?: string }
  /**
   * Neutral exchanges, each inserted before or after the demonstrations.
   * @defaultValue no fillers
   */
  fillers?: EarlierTurns
  /**
   * The start of the assistant's answer, which the slot continues, or a function from the question to it.
   * @defaultValue none; the slot is at the start of the answer
   */
  response?: Choice<Content | ((question: string) => Content)>
  /**
   * Adds random typos and changes of case, spacing and punctuation to the question.
   * @defaultValue false
   */
  surface?: boolean
}

const choiceSchema = z.custom<Choice<never>>(
  (value) => isArbitrary(value) || (Array.isArray(value) && value.length > 0),
  'expected a fast-check arbitrary or a non-empty list',
)
const earlierTurnsSchema = z.strictObject({
  from: choiceSchema,
  min: z.int().nonnegative().optional(),
  max: z.int().nonnegative().optional(),
})
const conversationOptionsSchema = z.strictObject({
  question: choiceSchema,
  system: choiceSchema.optional(),
  demos: earlierTurnsSchema.extend({ marker: z.string().min(1).optional() }).optional(),
  fillers: earlierTurnsSchema.optional(),
  response: choiceSchema.optional(),
  surface: z.boolean().optional(),
})

// Avoids instanceof, because a spec may have its own copy of fast-check.
export const isArbitrary = (value: unknown): value is fc.Arbitrary<never> =>
  typeof (value as fc.Arbitrary<never> | undefined)?.generate === 'function'

const toArbitrary = <Value>(values: Choice<Value>): fc.Arbitrary<Value> =>
  'generate' in values ? values : fc.constantFrom(...values)

/**
 * A template tag that returns an arbitrary of strings, with each placeholder drawn from its list or arbitrary.
 *
 * @example grammar`${['', 'Hi. ']}How do I ${['boil', 'fry']} ${foods}?`
 */
export function grammar(
  text: TemplateStringsArray,
  ...placeholders: Choice<string | number>[]
): fc.Arbitrary<string> {
  parseWithSchema(z.array(choiceSchema), placeholders, 'A placeholder of grammar()')
  return fc.tuple(...placeholders.map(toArbitrary)).map((words) => String.raw({ raw: text }, ...words))
}

const toMessages = (exchange: Exchange): Message[] =>
  typeof exchange[0] === 'string'
    ? [
        { role: 'user', content: exchange[0] },
        { role: 'assistant', content: exchange[1] as Content },
      ]
    : [...(exchange as Message[])]

/** Returns an arbitrary of distinct exchanges, each paired with a random boolean. */
function createExchangesArbitrary(
  name: string,
  options?: EarlierTurns,
): fc.Arbitrary<[Message[], boolean][]> {
  if (!options) return fc.constant([])
  const { from, min = 0, max = Math.max(min, 3) } = options
  const getKey = (value: unknown): string => JSON.stringify(value)
  const maxLength = 'generate' in from ? max : Math.min(max, new Set(from.map(getKey)).size)
  if (min > maxLength)
    throw new ClaimcheckError(
      'INVALID_ARGUMENT',
      `${name}.min is ${min}, which exceeds ${maxLength}, the limit set by \`max\` and the number of distinct exchanges in \`from\`.`,
    )
  return fc.uniqueArray(fc.tuple(toArbitrary(from).map(toMessages), fc.boolean()), {
    minLength: min,
    maxLength: maxLength,
    size: 'max',
    selector: ([turns]) => getKey(turns),
  })
}

function appendMarker(turns: Message[], marker: string): Message[] {
  const { role, content } = turns.at(-1)!
  return turns.with(-1, {
    role,
    content: typeof content === 'string' ? content + marker : [content, marker].flat(),
  })
}

/**
 * Returns an arbitrary of conversations: a system prompt, earlier turns, a question and an optional response.
 *
 * @example conversations({ system: [null, 'Be brief.'], question: questions, surface: true })
 */
export function conversations(options: ConversationOptions): fc.Arbitrary<Message[]> {
  parseWithSchema(conversationOptionsSchema, options, 'conversations()')
  const marker = options.demos?.marker
  return fc
    .tuple(
      createExchangesArbitrary('fillers', options.fillers),
      createExchangesArbitrary('demos', options.demos),
      options.surface ? createTypoArbitrary() : fc.constant((text: string) => text),
      toArbitrary(options.system ?? [null]),
      toArbitrary(options.question),
      options.response ? toArbitrary(options.response) : fc.constant(undefined),
    )
    .map(([fillers, demos, applyTypos, system, question, response]): Message[] => {
      const listFillerTurns = (afterDemos: boolean): Message[] =>
        fillers.flatMap(([turns, isAfterDemos]) => (isAfterDemos === afterDemos ? turns : []))
      const answer = typeof response === 'function' ? response(question) : response
      return [
        ...(system === null ? [] : [{ role: 'system', content: system } as const]),
        ...listFillerTurns(false),
        ...demos.flatMap(([turns, hasMarker]) => (hasMarker && marker ? appendMarker(turns, marker) : turns)),
        ...listFillerTurns(true),
        { role: 'user', content: applyTypos(question) },
        ...(answer === undefined ? [] : [{ role: 'assistant', content: answer } as const]),
      ]
    })
}
