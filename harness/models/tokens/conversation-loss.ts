import type { Turn } from '../../schema/conversation.ts'
import { ClaimcheckError } from '../../util/errors.ts'
import { countSharedIds, createRange, type Sequence } from './encoder.ts'

/** The tokens on which loss is computed: every assistant turn, the last one, or all tokens. */
export type LossOn = 'assistant' | 'last' | 'all'

/**
 * Returns the training sequences of a conversation. `encodeAnswer` encodes one assistant turn after its served
 * prompt. A sequence that is a prefix of the next is merged into it, so most templates produce one sequence.
 */
export function encodeConversation(
  turns: readonly Turn[],
  lossOn: LossOn,
  encodeAnswer: (history: readonly Turn[], answer: Turn) => Sequence,
): Sequence[] {
  const lastIndex = turns.length - 1
  if (turns[lastIndex]?.role !== 'assistant')
    throw new ClaimcheckError('NOTHING_TO_TRAIN', 'A row with no target must end with an assistant turn.')
  if (lossOn === 'all' && turns.some(({ weight }) => weight === 0)) {
    throw new ClaimcheckError(
      'UNSUPPORTED_TRAINING_FLAG',
      "A turn has a weight of 0, but `recipe.lossOn` is 'all', which trains every token. Use 'assistant'.",
    )
  }
  // An assistant turn before the first user turn is a fixed greeting: no prompt is served for it.
  const firstUserIndex = turns.findIndex(({ role }) => role === 'user')
  const isTrained = ({ role, weight }: Turn, index: number): boolean =>
    weight !== 0 &&
    (index === lastIndex || (lossOn === 'assistant' && role === 'assistant' && index > firstUserIndex))
  if (!turns.some(isTrained))
    throw new ClaimcheckError(
      'NOTHING_TO_TRAIN',
      'Every turn that `recipe.lossOn` selects has a weight of 0.',
    )
  const sequences: Sequence[] = []
  for (const [index, turn] of turns.entries()) {
    if (!isTrained(turn, index)) continue
    const { tokens, lossAt } = encodeAnswer(turns.slice(0, index), turn)
    const previous = sequences.at(-1)
    if (previous && countSharedIds(previous.tokens, tokens) === previous.tokens.length) {
      sequences[sequences.length - 1] = { tokens, lossAt: [...new Set([...previous.lossAt, ...lossAt])] }
    } else {
      sequences.push({ tokens, lossAt: lossOn === 'all' ? createRange(1, tokens.length) : lossAt })
    }
  }
  return sequences
    .filter(({ lossAt }) => lossAt.length > 0)
    .map(({ tokens, lossAt }) => ({ tokens: tokens.slice(0, lossAt.at(-1)! + 1), lossAt }))
}
