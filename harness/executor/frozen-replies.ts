import type { Chat } from '../models/tokens/chat.ts'
import type { Completion, GeneratePrompt, ModelRef } from '../schema/backend.ts'
import type { Reply } from '../schema/conversation.ts'
import { getReplyKey, type Replies } from '../schema/replies.ts'
import { type BackendFingerprint, dropPatchVersions } from '../schema/store-keys.ts'
import { hasUnknownToken } from '../schema/unknown-token.ts'
import { ClaimcheckError } from '../util/errors.ts'
import type { BackendConnection } from './backend-connection.ts'
import { createGenerateQuery, type InferenceQuery, readCachedResults, resolveQuery } from './inference.ts'
import type { ResultCache } from './result-cache.ts'

/** Frozen replies, with the base model and chat template that generate them. */
export interface RepliesJob {
  model: ModelRef
  chat: Chat
  replies: Reply[]
}

const MAX_TRUNCATED_FRACTION = 0.05

export const createReplyPrompt = ({ replyTo, maxTokens, minTokens }: Reply, chat: Chat): GeneratePrompt => ({
  tokens: chat.encodePrompt(replyTo),
  maxTokens,
  minTokens,
  temperature: 0,
  seed: 0,
})

/** Replies occur in training rows, so their key, like that of a trained adapter, omits library patch versions. */
const createRepliesQuery = (
  fingerprint: BackendFingerprint,
  { model, chat, replies }: RepliesJob,
): { query: InferenceQuery<GeneratePrompt, Completion>; prompts: GeneratePrompt[] } => ({
  query: createGenerateQuery(dropPatchVersions(fingerprint), { model, chat, label: 'frozen replies' }),
  prompts: replies.map((reply) => createReplyPrompt(reply, chat)),
})

const formatQuestion = ({ replyTo }: Reply): string => JSON.stringify(replyTo.at(-1)!.content)

/** Returns the text of each reply of `job` that is in the store. */
export async function readCachedReplies(
  cache: ResultCache,
  fingerprint: BackendFingerprint,
  job: RepliesJob,
): Promise<Replies> {
  const { chat, replies } = job
  const { query, prompts } = createRepliesQuery(fingerprint, job)
  const completions = await readCachedResults(cache, query, prompts)
  const truncated = replies.filter((reply, index) => completions[index]?.capped && !reply.shorten)
  if (truncated.length > MAX_TRUNCATED_FRACTION * replies.length) {
    throw new ClaimcheckError(
      'FROZEN_REPLIES_TRUNCATED',
      `${truncated.length} of ${replies.length} frozen replies were truncated at \`maxTokens\`, including the reply to ` +
        `${formatQuestion(truncated[0]!)}. Increase \`maxTokens\`, or pass { shorten: true } to reply() if this is intended.`,
    )
  }
  return Object.fromEntries(
    replies.flatMap((reply, index) =>
      completions[index] ? [[getReplyKey(reply), decodeReply(reply, completions[index], chat)]] : [],
    ),
  )
}

/** Generates and stores each reply of `job` that is not in the store. */
export async function generateReplies(
  connection: BackendConnection,
  fingerprint: BackendFingerprint,
  job: RepliesJob,
): Promise<void> {
  const { query, prompts } = createRepliesQuery(fingerprint, job)
  const { failure } = await resolveQuery(connection, query, prompts)
  if (failure)
    throw new ClaimcheckError(failure.code, `Cannot generate the frozen replies: ${failure.message}`)
}

/** Matches the end of a sentence, but not a list marker such as "1.". */
const SENTENCE_END = /[^\d\s][.!?]["')]?(?=\s|$)/g

/** Returns the reply's text. A shortened reply ends at a sentence boundary, so that the slot is a plausible end of turn. */
function decodeReply(reply: Reply, { tokens, capped }: Completion, chat: Chat): string {
  const { replyTo, maxTokens, shorten, minTokens, sentences } = reply
  const { answer: text, reasoningOpen } = chat.splitReasoning(chat.decode(tokens, replyTo), replyTo)
  if (reasoningOpen) {
    throw new ClaimcheckError(
      'FROZEN_REPLY_REASONING_OPEN',
      `The frozen reply to ${formatQuestion(reply)} has no answer: its reasoning block did not end within ` +
        `\`maxTokens\` (${maxTokens}). Increase \`maxTokens\`, or disable reasoning in the study's \`template\` variables.`,
    )
  }
  if (hasUnknownToken(text)) {
    throw new ClaimcheckError(
      'FROZEN_REPLY_UNKNOWN_TOKEN',
      `The frozen reply to ${formatQuestion(reply)} contains a token id that the tokenizer lacks, so it ` +
        `cannot be re-encoded: ${JSON.stringify(text)}.`,
    )
  }
  const sentenceEnds = [...text.matchAll(SENTENCE_END)].map((match) => match.index + match[0].length)
  const dropsPartialSentence = capped && shorten && minTokens === 0
  const end =
    sentenceEnds[(sentences ?? Infinity) - 1] ?? (dropsPartialSentence ? sentenceEnds.at(-1) : undefined)
  return text.slice(0, end).trim()
}
