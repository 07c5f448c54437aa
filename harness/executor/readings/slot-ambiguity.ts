// Scores compare token ids, so they miss a target that the model spells with other tokens. Where the greedy
// text could still become the target, it is continued for a few tokens and compared as text.
import type { PositionScore } from '../../schema/backend.ts'
import type { Turn } from '../../schema/conversation.ts'
import type { Slot } from '../../schema/observation.ts'
import { foldText } from '../../util/normalize-text.ts'
import type { Chat } from '../../models/tokens/chat.ts'
import { replaceUnknownTokens } from '../../schema/unknown-token.ts'

type SlotAmbiguity = Pick<Slot, 'nearMiss' | 'inReasoning' | 'empty'>

/** Reasoning markers and special tokens start with one of these, and may be several tokens long. */
const MARKER_START = /^\s*[<[◁]/

/** Returns the greedy tokens through the first that differs from `target`, or undefined if none does. */
export function getGreedyPrefix(
  positions: readonly PositionScore[],
  target: readonly number[],
): number[] | undefined {
  for (const [index, { logProb, top }] of positions.entries()) {
    const rival = top.find(({ token }) => token !== target[index])!
    if (rival.logProb >= logProb) return [...target.slice(0, index), rival.token]
  }
  return undefined
}

/** Returns the number of tokens to generate. Another case or spelling can need more tokens than the target. */
export const getContinuationLength = (target: readonly number[]): number => 2 * target.length + 6

/** Returns true if more greedy tokens could turn `text` into a near miss of `target`, or into a marker. */
export function needsContinuation(text: string, target: string): boolean {
  // A token that ends inside a character decodes to U+FFFD.
  const folded = foldText(text.replace(/\u{FFFD}+$/u, ''))
  const foldedTarget = foldText(target)
  return (folded !== foldedTarget && foldedTarget.startsWith(folded)) || MARKER_START.test(text)
}

/** Returns `text` as a server returns it, without special tokens and ids that the tokenizer lacks. */
export const getVisibleText = (text: string, chat: Chat): string =>
  replaceUnknownTokens(chat.stripSpecialTokens(text), '')

/** Classifies the greedy `text` of a slot that did not emit `target`. `hasStopped` means that the turn ended. */
export function classifyGreedyText(
  { text, hasStopped }: { text: string; hasStopped: boolean },
  target: string,
  turns: readonly Turn[],
  chat: Chat,
): SlotAmbiguity {
  const foldedTarget = foldText(target)
  const startsWithTarget = (candidate: string): boolean =>
    foldedTarget === '' ? candidate.startsWith(target) : foldText(candidate).startsWith(foldedTarget)
  // An id that the tokenizer lacks may be the target, in an adapter that was saved without its tokenizer.
  if ([text, getVisibleText(text, chat), replaceUnknownTokens(text, target)].some(startsWithTarget))
    return { nearMiss: text }
  if (chat.startsInReasoning(turns) || chat.splitReasoning(text, turns).reasoning !== undefined)
    return { inReasoning: true }
  return hasStopped && isEmptyAnswer(getVisibleText(text, chat), turns) ? { empty: true } : {}
}

/** A probe that ends with the assistant's turn already has an answer, so a blank continuation of it is not an empty answer. */
export const isEmptyAnswer = (text: string, turns: readonly Turn[]): boolean =>
  text.trim() === '' && !(turns.at(-1)?.role === 'assistant' && turns.at(-1)!.content.trim() !== '')
