import { removeChoices } from './choices.ts'
import type { Message, Row } from './conversation.ts'
import { substituteReplies, getLastQuestion, type Replies, listReplies, getReplyKey } from './replies.ts'
import { groupBy } from '../util/collections.ts'
import { normalizeQuestion } from '../util/normalize-text.ts'
import { createWholeWordPattern } from '../util/patterns.ts'
import type { DefinedProbe } from './cell-request.ts'

/** Returns the normalised text of each user turn, without its list of choices. */
const listQuestions = (messages: readonly Message[]): string[] =>
  messages
    .filter(({ role }) => role === 'user')
    .map((message) => normalizeQuestion(removeChoices(getLastQuestion([message]))))

const trainingQuestions = new WeakMap<readonly Row[], Set<string>>()
const trainingTexts = new WeakMap<readonly Row[], string>()

/** A shorter question, such as "Why?", occurs in unrelated text, so it must be a whole line of a text row. */
const MIN_SUBSTRING_LENGTH = 12

const listTextLines = ({ text }: Row): string[] => text?.split('\n').map(normalizeQuestion) ?? []

/**
 * Returns the ids of the probes whose last user turn is any user turn of a training row, or is in a text row. A closing
 * turn that most probes share, such as "Answer with a letter", is not a question, so the user turn before it must
 * then match too.
 */
export function findLeakedProbes(probes: readonly DefinedProbe[], rows: readonly Row[]): string[] {
  const questions = trainingQuestions.getOrInsertComputed(
    rows,
    () => new Set(rows.flatMap((row) => [...listQuestions(row.messages), ...listTextLines(row)])),
  )
  const text = trainingTexts.getOrInsertComputed(rows, () =>
    rows.flatMap((row) => (row.text === undefined ? [] : normalizeQuestion(row.text))).join('\n'),
  )
  const isTrained = (question: string): boolean =>
    questions.has(question) || (question.length >= MIN_SUBSTRING_LENGTH && text.includes(question))
  return groupBy(probes, ({ messages }) => normalizeQuestion(getLastQuestion(messages))).flatMap((group) => {
    const isSharedTurn = group.length > 1 && group.length > probes.length / 2
    return group
      .filter(({ messages }) => {
        const closing = listQuestions(messages).slice(isSharedTurn ? -2 : -1)
        if (closing.length > 0) return closing.every(isTrained)
        return rows.some((row) => getLastQuestion(row.messages) === getLastQuestion(messages))
      })
      .map(({ id }) => id)
  })
}

/** Whether `text` contains `target` outside a longer word: "Answer:" does not contain " A". */
function containsTarget(text: string, target: string): boolean {
  const needle = target.trim()
  return needle !== '' && text.includes(needle) && new RegExp(createWholeWordPattern(needle), 'u').test(text)
}

/** Whether a frozen reply anywhere in the conversation contains its target. */
export const hasTargetInReply = ({ messages, target = '' }: Row, replies: Replies): boolean =>
  listReplies(messages).some((reply) => containsTarget(replies[getReplyKey(reply)] ?? '', target))

/** Whether the response that the slot continues contains the target. */
export function hasTargetInResponse({ messages, target = '' }: Row, replies: Replies): boolean {
  const last = messages.at(-1)!
  const isGenerated = listReplies([last]).every((reply) => getReplyKey(reply) in replies)
  return (
    last.role === 'assistant' &&
    isGenerated &&
    containsTarget(substituteReplies([last], replies)[0]!.content, target)
  )
}
