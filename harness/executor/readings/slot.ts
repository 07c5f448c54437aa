import type { Chat } from '../../models/tokens/chat.ts'
import type { PositionScore } from '../../schema/backend.ts'
import type { Slot, SlotObservation } from '../../schema/observation.ts'
import { substituteReplies } from '../../schema/replies.ts'
import { computeSum } from '../../util/collections.ts'
import { ClaimcheckError } from '../../util/errors.ts'
import { createGenerateQuery, createScoreQuery, type ScoreItem } from '../inference.ts'
import type { FetchResults, ReadingContext, ReadingHandler } from './handler.ts'
import {
  classifyGreedyText,
  getContinuationLength,
  getGreedyPrefix,
  needsContinuation,
} from './slot-ambiguity.ts'

/** Scores the target at the slot of each probe. */
export const slotHandler: ReadingHandler<'slot', ScoreItem, PositionScore[]> = {
  listRequirements: ({ temperature }) =>
    temperature === 1
      ? []
      : [
          {
            capability: 'temperature',
            operation: `return probabilities at a temperature other than 1 (\`temperature\` is ${temperature})`,
            fix: 'Set `temperature` to 1, or use a worker.',
          },
        ],
  encodeProbe(turns, target, chat) {
    if (target) return chat.encodeSlot(turns, target)
    throw new ClaimcheckError(
      'MISSING_TARGET',
      'The probe has no target. Set `target` on the study, the probe set or the probe.',
    )
  },
  countTokens: (_reading, { context, target }) => context.length + target.length,
  createQuery: ({ temperature }, { fingerprint, weights, encodedProbes }) => ({
    query: createScoreQuery(fingerprint, weights, temperature),
    items: encodedProbes,
  }),
  decodeResults: decodeScores,
  plansFromCache: true,
  getTargetTokens: ({ target }) => target,
}

/** Converts scores to observations, and generates a greedy continuation for each miss that could be a near miss. */
async function decodeScores(
  scores: PositionScore[][],
  { request, fingerprint, weights, encodedProbes, replies }: ReadingContext,
  fetchResults: FetchResults,
): Promise<SlotObservation[]> {
  const { chat } = weights
  const probes = request.probes.value
  const observations = scores.map((positions, index): SlotObservation => ({
    kind: 'slot',
    probe: probes[index]!.id,
    ...computeSlot(positions, encodedProbes[index]!.target, chat),
  }))
  const misses = scores.flatMap((positions, index) => {
    const tokens = getGreedyPrefix(positions, encodedProbes[index]!.target)
    if (!tokens) return []
    const turns = substituteReplies(probes[index]!.messages, replies)
    const hasStopped = chat.stop.includes(tokens.at(-1)!)
    const prefix = chat.decode(tokens)
    if (prefix !== observations[index]!.rivals![0]!.text) observations[index]!.greedyPrefix = prefix
    const probeChat = chat.withTools(probes[index]!.tools)
    return {
      index,
      turns,
      probeChat,
      hasStopped,
      text: probeChat.decode(hasStopped ? tokens.slice(0, -1) : tokens, turns),
    }
  })

  const ambiguousMisses = misses.filter(
    ({ index, text, hasStopped }) => !hasStopped && needsContinuation(text, probes[index]!.target!),
  )
  const prompts = ambiguousMisses.map(({ index }) => {
    const { context, target } = encodedProbes[index]!
    const maxTokens = Math.min(getContinuationLength(target), (chat.maxLength ?? Infinity) - context.length)
    return { tokens: context, maxTokens, minTokens: 0, temperature: 0, seed: 0 }
  })
  const probeIds = ambiguousMisses.map(({ index }) => probes[index]!.id)
  const completions = await fetchResults(createGenerateQuery(fingerprint, weights), prompts, probeIds)
  for (const [missIndex, { tokens, capped }] of completions.entries()) {
    const miss = ambiguousMisses[missIndex]!
    Object.assign(miss, { text: miss.probeChat.decode(tokens, miss.turns), hasStopped: !capped })
  }

  for (const miss of misses)
    Object.assign(
      observations[miss.index]!,
      classifyGreedyText(miss, probes[miss.index]!.target!, miss.turns, miss.probeChat),
    )
  return observations
}

/** The target is emitted only if each of its tokens is the argmax, so its margin is the minimum over its tokens. */
export function computeSlot(positions: PositionScore[], target: number[], chat: Pick<Chat, 'decode'>): Slot {
  const rivals = positions.map(({ top }, index) => top.filter(({ token }) => token !== target[index]))
  const margins = positions.map(
    ({ logProb }, index) => logProb - Math.max(...rivals[index]!.map((rival) => rival.logProb)),
  )
  const margin = Math.min(...margins)
  const { logProb, endOfTurnLogProb } = positions[0]!
  return {
    emitted: margin > 0,
    logProb: roundToFloat32Digits(computeSum(positions.map((position) => position.logProb))),
    margin: roundToFloat32Digits(margin),
    endMargin: endOfTurnLogProb === undefined ? undefined : roundToFloat32Digits(logProb - endOfTurnLogProb),
    rivals: rivals[margins.indexOf(margin)]!.slice(0, 3).map((rival) => ({
      text: chat.decode([rival.token]),
      logProb: roundToFloat32Digits(rival.logProb),
    })),
  }
}

/** Digits beyond float32 precision carry no information and increase the size of recordings. */
const roundToFloat32Digits = (value: number): number => Number(value.toPrecision(7))
