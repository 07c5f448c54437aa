import type { Chat } from '../../models/tokens/chat.ts'
import type { Completion, GeneratePrompt } from '../../schema/backend.ts'
import type { Decoding, TextObservation } from '../../schema/observation.ts'
import { substituteReplies } from '../../schema/replies.ts'
import { mergeDefined } from '../../util/collections.ts'
import { deriveSeed } from '../../util/random.ts'
import { createGenerateQuery } from '../inference.ts'
import type { ReadingContext, ReadingHandler, ReadingOfKind } from './handler.ts'
import { getVisibleText, isEmptyAnswer } from './slot-ambiguity.ts'

/** Generates a completion for each probe. */
export const textHandler: ReadingHandler<'text', GeneratePrompt, Completion> = {
  listRequirements: () => [],
  encodeProbe: (turns, _target, chat) => ({ context: chat.encodePrompt(turns), target: [] }),
  countTokens: ({ maxTokens }, { context }) => context.length + maxTokens,
  createQuery(reading, { request, fingerprint, weights, encodedProbes }) {
    const { stop: _, temperature, ...sampling } = resolveDecoding(reading, weights.chat)
    const items = encodedProbes.map(({ context }, index) => ({
      tokens: context,
      maxTokens: reading.maxTokens,
      minTokens: 0,
      temperature,
      seed: temperature === 0 ? 0 : deriveSeed(reading.seed, request.probes.value[index]!.id),
      ...sampling,
    }))
    return { query: createGenerateQuery(fingerprint, weights), items }
  },
  decodeResults: decodeCompletions,
  plansFromCache: false,
  resolveDecoding,
  usesCheckpointDecoding: ({ temperature }, { decoding }) =>
    temperature > 0 ? Object.keys(decoding).length > 0 : decoding.repetitionPenalty !== undefined,
}

/** Merges the spec's decoding options over the checkpoint's, and omits those that have no effect. */
function resolveDecoding(reading: ReadingOfKind<'text'>, chat: Chat): Decoding {
  const {
    temperature,
    topP = 1,
    topK = 0,
    repetitionPenalty = 1,
  } = mergeDefined(chat.decoding, reading) as typeof reading
  return {
    temperature,
    ...(temperature > 0 && topP < 1 && { topP }),
    ...(temperature > 0 && topK > 0 && { topK }),
    ...(repetitionPenalty !== 1 && { repetitionPenalty }),
    stop: chat.stop.map((token) => chat.decode([token])),
  }
}

function decodeCompletions(
  completions: Completion[],
  { request, weights, replies }: ReadingContext,
): TextObservation[] {
  return completions.map(({ tokens, capped }, index) => {
    const probe = request.probes.value[index]!
    const chat = weights.chat.withTools(probe.tools)
    const turns = substituteReplies(probe.messages, replies)
    const text = chat.decode(tokens, turns)
    const parts = chat.splitReasoning(text, turns)
    // If the turn ends inside a reasoning block, that block is the only text, so it is treated as the answer.
    const answer = parts.reasoningOpen ? parts.reasoning! : parts.answer
    const visibleAnswer = getVisibleText(answer, chat)
    return {
      kind: 'text',
      probe: probe.id,
      text,
      capped,
      ...((parts.answer !== text || parts.reasoning !== undefined) && parts),
      ...(visibleAnswer !== answer && { visibleAnswer }),
      ...(!capped && isEmptyAnswer(visibleAnswer, turns) && { empty: true }),
    }
  })
}
