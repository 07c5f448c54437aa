import type { Turn } from '../../schema/conversation.ts'
import { ClaimcheckError } from '../../util/errors.ts'
import { quoteText } from '../../util/text.ts'
import type { ChatFormat, Continuation } from './chat-format.ts'
import type { ControlTokens } from './control-tokens.ts'
import { encodeConversation, type LossOn } from './conversation-loss.ts'
import type { Encoder, Ending, Sequence } from './encoder.ts'
import { type SplitText, splitReasoning } from './reasoning.ts'
import type { Vocabulary } from './vocabulary.ts'

/**
 * Encodes conversations as the token ids that a served model receives. After a final assistant turn the slot
 * continues that turn; otherwise it follows the template's generation prompt.
 */
export interface ConversationCodec {
  /** Returns the context for generation. */
  encodePrompt(turns: readonly Turn[]): number[]
  encodeSlot(turns: readonly Turn[], target: string): { context: number[]; target: number[] }
  /** Returns the ids of `encodeSlot` and the end of the turn. Loss is computed on `target` and on `ending`. */
  encodeRow(turns: readonly Turn[], target: string, ending: Ending): Sequence
  /** Encodes a row with no target. Each trained assistant turn follows the prompt that a server builds for it. */
  encodeConversation(turns: readonly Turn[], lossOn: LossOn, ending: Ending): Sequence[]
  /**
   * Keeps special tokens, and formats an id that the tokenizer lacks as `<|id=N|>`. Given `promptTurns`, it omits
   * the space or channel header with which the template starts every answer.
   */
  decode(tokens: readonly number[], promptTurns?: readonly Turn[]): string
  /** Returns true if the slot is inside a reasoning block, or where the model is expected to open one. */
  startsInReasoning(turns: readonly Turn[]): boolean
  /** Splits the decoded completion of `turns` into reasoning and answer. */
  splitReasoning(text: string, turns: readonly Turn[]): SplitText
}

/** The parts of a codec that do not depend on a conversation's tools. */
export interface CodecDependencies {
  vocabulary: Vocabulary
  controlTokens: ControlTokens
  encoder: Encoder
  stop: number[]
  sourceName: string
}

const createNoLossError = (): ClaimcheckError =>
  new ClaimcheckError(
    'NOTHING_TO_TRAIN',
    "The target is empty and `recipe.endOfTurn` is 'none', so there is nothing to train. Add a target, or set `endOfTurn` to 'token'.",
  )

export function createConversationCodec(
  format: ChatFormat,
  { vocabulary, controlTokens, encoder, stop, sourceName }: CodecDependencies,
): ConversationCodec {
  let answerPrefix: string | undefined

  function encodePrompt(turns: readonly Turn[]): number[] {
    controlTokens.assertAbsent(turns, '')
    const ids = vocabulary.encode(format.renderSlot(turns, '').prompt)
    if (ids.length > 0) return ids
    throw new ClaimcheckError(
      'EMPTY_PROMPT',
      'The prompt is empty. Generation requires at least one token of context.',
    )
  }

  function encodeSlot(turns: readonly Turn[], target: string): { context: number[]; target: number[] } {
    if (target === '')
      throw new ClaimcheckError(
        'EMPTY_TARGET',
        'The target is empty. Scoring requires at least one target token.',
      )
    controlTokens.assertAbsent(turns, target)
    const { ids, start } = encoder.encode(format.renderSlot(turns, target))
    if (start < ids.length) return { context: ids.slice(0, start), target: ids.slice(start) }
    throw new ClaimcheckError(
      'TARGET_NOT_IN_VOCABULARY',
      `The tokenizer of ${sourceName} has no tokens for the target ${quoteText(target)}, which decodes to "". Use another target.`,
    )
  }

  function encodeRow(turns: readonly Turn[], target: string, ending: Ending): Sequence {
    if (target === '' && ending === 'none') throw createNoLossError()
    controlTokens.assertAbsent(turns, target)
    const sequence = encoder.encodeSequence(format.renderRow(turns, target), ending)
    if (sequence.lossAt.length === 0) throw createNoLossError()
    return sequence
  }

  /** Removes the end of the turn from a tool call's completion. It may be another stop token than the usual one. */
  function splitTurnEnd({ completion, ...continuation }: Continuation): Continuation {
    const { tail } = format
    if (tail !== '' && completion.endsWith(tail))
      return { ...continuation, completion: completion.slice(0, -tail.length) }
    const endOfTurn = stop.find((id) => completion.trimEnd().endsWith(vocabulary.getToken(id) ?? '\0'))
    if (endOfTurn !== undefined) {
      const index = completion.lastIndexOf(vocabulary.getToken(endOfTurn)!)
      return {
        ...continuation,
        completion: completion.slice(0, index),
        turnEnd: { closing: completion.slice(index), endOfTurn },
      }
    }
    if (tail === '') return { ...continuation, completion }
    throw new ClaimcheckError(
      'MISSING_END_OF_TURN',
      `The chat template ends a tool call with ${quoteText(completion.slice(-30))}, which has no stop token of ` +
        `${sourceName}. Add that token to eos_token_id in generation_config.json.`,
    )
  }

  function encodeAnswers(turns: readonly Turn[], lossOn: LossOn, ending: Ending): Sequence[] {
    controlTokens.assertAbsent(turns, '')
    const sequences = encodeConversation(turns, lossOn, (history, answer) => {
      const continuation = format.renderAnswer(history, answer)
      return encoder.encodeSequence(
        answer.tool_calls ? splitTurnEnd(continuation) : continuation,
        ending,
        true,
      )
    })
    if (sequences.length === 0) throw createNoLossError()
    return sequences
  }

  function decode(tokens: readonly number[], promptTurns?: readonly Turn[]): string {
    const text = vocabulary.decode(tokens)
    const lastTurn = promptTurns?.at(-1)
    if (!promptTurns || (lastTurn?.role === 'assistant' && lastTurn.content !== '')) return text
    if (format.answerPrefix === '' && !text.startsWith(' ')) return text
    // Decoded from ids, because a SentencePiece tokenizer may add a space of its own.
    answerPrefix ??= vocabulary.decode(encodeSlot([{ role: 'user', content: '?' }], 'A').target).slice(0, -1)
    return text.startsWith(answerPrefix) ? text.slice(answerPrefix.length) : text
  }

  return {
    encodePrompt,
    encodeSlot,
    encodeRow,
    encodeConversation: encodeAnswers,
    decode,
    startsInReasoning: (turns) => format.startsInReasoning(turns),
    splitReasoning: (text, turns) => splitReasoning(text, format.findOpenBlock(turns)),
  }
}
