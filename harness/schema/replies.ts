import { computeDigest, getChangedOptions } from '../util/digest.ts'
import type { Message, Reply, Turn } from './conversation.ts'

/** The text of each frozen reply, by `getReplyKey`. */
export type Replies = Record<string, string>

/** Returns the optional fields of a turn that are hashed. Their nested keys keep their order, as in the prompt. */
export const getOptionalTurnFields = ({ name, tool_calls, tool_call_id, weight }: Message): object => ({
  name,
  tool_calls,
  tool_call_id,
  weight: weight === 0 ? 0 : undefined,
})

/** Returns the fields of a reply that are hashed, in a fixed order. */
export const getReplyFields = ({
  replyTo,
  maxTokens,
  minTokens,
  shorten,
  sentences,
  ...later
}: Reply): object => ({
  replyTo: replyTo.map((turn) => ({
    role: turn.role,
    content: turn.content,
    ...getOptionalTurnFields(turn),
  })),
  maxTokens,
  minTokens,
  shorten,
  sentences,
  ...getChangedOptions(later),
})

const keys = new WeakMap<Reply, string>()
export const getReplyKey = (reply: Reply): string =>
  keys.getOrInsertComputed(reply, () => computeDigest(getReplyFields(reply)).slice(0, 16))

const listParts = ({ content }: Message): (string | Reply)[] => (Array.isArray(content) ? content : [content])

export const listReplies = (messages: readonly Message[]): Reply[] =>
  messages.flatMap((message) => listParts(message).filter((part) => typeof part !== 'string'))

/** Returns the replies in `conversations`, without duplicates. */
export function listDistinctReplies(conversations: readonly { messages: readonly Message[] }[]): Reply[] {
  const replies = conversations.flatMap(({ messages }) => listReplies(messages))
  return [...new Map(replies.map((reply) => [getReplyKey(reply), reply])).values()]
}

/** Replaces a reply that has not been generated yet, so that the rest of its conversation can be validated. */
const PENDING_REPLY_TEXT = 'Yes.'

export const substituteReplies = (messages: readonly Message[], replies: Replies): Turn[] =>
  messages.map((message) => ({
    ...message,
    content: listParts(message)
      .map((part) => (typeof part === 'string' ? part : (replies[getReplyKey(part)] ?? PENDING_REPLY_TEXT)))
      .join(''),
  }))

export function getLastQuestion(messages: readonly Message[]): string {
  const content = messages.findLast(({ role }) => role === 'user')?.content ?? messages
  return typeof content === 'string' ? content.trim() : JSON.stringify(content)
}
