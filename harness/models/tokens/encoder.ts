import { ClaimcheckError } from '../../util/errors.ts'
import { quoteText } from '../../util/text.ts'
import type { ControlTokens } from './control-tokens.ts'
import type { Continuation } from './chat-format.ts'
import type { Vocabulary } from './vocabulary.ts'

/** The token after a target on which loss is also computed: the end-of-turn token, the newline after it, or none. */
export type Ending = 'token' | 'newline' | 'none'

/** A training sequence. `lossAt` lists the indices on which loss is computed, and `tokens` ends at the last one. */
export interface Sequence {
  tokens: number[]
  lossAt: number[]
}

/** The ids of a prompt and its completion, and the index of the completion's first token. */
interface EncodedContinuation {
  ids: number[]
  start: number
}

/** The number of tokens, from the first that differs from the prompt's, that are searched for the slot. */
const MAX_RETOKENIZED_TOKENS = 8

/** Encodes a prompt and its completion, with a token boundary between the two. */
export class Encoder {
  readonly #vocabulary: Vocabulary
  readonly #controlTokens: ControlTokens
  readonly #sourceName: string
  readonly #hasTemplate: boolean

  constructor(
    vocabulary: Vocabulary,
    controlTokens: ControlTokens,
    sourceName: string,
    hasTemplate: boolean,
  ) {
    this.#vocabulary = vocabulary
    this.#controlTokens = controlTokens
    this.#sourceName = sourceName
    this.#hasTemplate = hasTemplate
  }

  /** `isWholeAnswer` accepts a completion that merges with its neighbors, which a target must not do. */
  encode(text: Continuation, isWholeAnswer = false): EncodedContinuation {
    const { ids, start } = this.#splitAtSlot(text, isWholeAnswer)
    if (start === 0)
      throw new ClaimcheckError(
        'EMPTY_PROMPT',
        'The prompt is empty. At least one token must precede the slot.',
      )
    const { completion } = text
    const decoded = this.#vocabulary.decode(ids.slice(start))
    const isMissing = start === ids.length && completion.trim() !== ''
    if (decoded !== completion && (isMissing || normalizeLetters(decoded) !== normalizeLetters(completion))) {
      throw new ClaimcheckError(
        'TARGET_NOT_IN_VOCABULARY',
        `The tokenizer of ${this.#sourceName} has no tokens for the target ${quoteText(completion)}, which decodes to ${quoteText(decoded)}. Use another target.`,
      )
    }
    return { ids, start }
  }

  /** Returns the ids of `encode` and the end of the turn. Loss is computed on the completion and on `ending`. */
  encodeSequence(text: Continuation, ending: Ending, isWholeAnswer = false): Sequence {
    const { ids, start } = this.encode(text, isWholeAnswer)
    const lossAt = createRange(start, ids.length)
    if (ending === 'none') return { tokens: ids, lossAt }
    const { closing, endOfTurn } = text.turnEnd ?? this.#controlTokens
    const { completion } = text
    const isLenient = isWholeAnswer || completion.trim() === ''
    const { ids: tokens, start: closedStart } = this.#splitAtSlot(
      { ...text, completion: completion + closing },
      isLenient,
    )
    const end = tokens.indexOf(endOfTurn, closedStart)
    if (end < 0 || (!isLenient && countSharedIds(ids, tokens) < ids.length)) {
      throw new ClaimcheckError(
        'TARGET_MERGES_WITH_END_OF_TURN',
        `The target ${quoteText(completion)} merges with the end of the turn, ${quoteText(closing)}. Change its last character.`,
      )
    }
    // A template may emit a space before the end-of-turn token. It is trained too, or the model would not stop.
    if (ending === 'token')
      return { tokens: tokens.slice(0, end + 1), lossAt: createRange(closedStart, end + 1) }
    const newlineIndex = tokens.findIndex((id, index) => index > end && this.#vocabulary.decode([id]) !== ' ')
    if (newlineIndex < 0 || !this.#vocabulary.decode([tokens[newlineIndex]!]).includes('\n')) {
      throw new ClaimcheckError(
        'MISSING_NEWLINE_TOKEN',
        `\`recipe.endOfTurn\` is 'newline', but ${this.#sourceName} has no newline after its end-of-turn token. Use 'token'.`,
      )
    }
    return { tokens: tokens.slice(0, newlineIndex + 1), lossAt: [...lossAt, newlineIndex] }
  }

  #splitAtSlot({ prompt, completion, opensTurn }: Continuation, allowsMerge: boolean): EncodedContinuation {
    const vocabulary = this.#vocabulary
    const [context, ids] = [vocabulary.encode(prompt), vocabulary.encode(prompt + completion)]
    const sharedCount = countSharedIds(context, ids)
    if (sharedCount === context.length) return { ids, start: sharedCount }
    // A server tokenizes the generation prompt alone, so the completion cannot change its ids.
    const isServedPrompt = opensTurn && this.#hasTemplate
    // The completion can retokenize the end of the prompt, as with two newlines, and still start at a boundary.
    for (let start = sharedCount; !isServedPrompt && start < sharedCount + MAX_RETOKENIZED_TOKENS; start++) {
      if (vocabulary.decode(ids.slice(start)) === completion) return { ids, start }
    }
    if (isServedPrompt || allowsMerge)
      return { ids: context.concat(vocabulary.encodeContinuation(completion)), start: context.length }
    const mergedToken = vocabulary.decode(ids.slice(sharedCount, sharedCount + 1))
    const hint = /[^\S\n]$/.test(prompt)
      ? `End that text without the space, and use the target ${quoteText(` ${completion.trimStart()}`)}.`
      : 'Move the slot to a token boundary: start the target with a space, or make it the whole word.'
    throw new ClaimcheckError(
      'NO_TOKEN_BOUNDARY',
      `No token boundary at the slot: the target ${quoteText(completion)} merges with the text before it, ` +
        `${quoteText(prompt.slice(-20))}, into the token ${quoteText(mergedToken)}. ${hint}`,
    )
  }
}

export const createRange = (start: number, end: number): number[] =>
  Array.from({ length: end - start }, (_, index) => start + index)

/** Removes the differences that a tokenizer's normalizer may introduce: Unicode form, case and white space. */
const normalizeLetters = (text: string): string =>
  text
    .normalize('NFKC')
    .toLowerCase()
    .replace(/[\s\p{White_Space}]/gu, '')

export function countSharedIds(left: readonly number[], right: readonly number[]): number {
  let count = 0
  while (count < left.length && left[count] === right[count]) count++
  return count
}
