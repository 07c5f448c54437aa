import { computeSum } from '../../util/collections.ts'
import { ClaimcheckError } from '../../util/errors.ts'
import type { Completion, GeneratePrompt, PositionScore, ScoreRequest } from '../../schema/backend.ts'
import { assertValidScore } from '../score-validation.ts'

export interface CompletionRequest extends Pick<GeneratePrompt, 'topP' | 'topK' | 'repetitionPenalty'> {
  tokens: number[]
  count: number
  temperature: number
  seed: number
  stop: number[]
  /** If false, the stop tokens are never sampled. */
  mayStop: boolean
}

/** One set of weights on a server. */
export interface ServedModel {
  scoreTokens(context: number[], target: number[], signal?: AbortSignal): Promise<PositionScore[]>
  /** Returns between 1 and `count` tokens, including the stop token if there was one. */
  generateTokens(request: CompletionRequest, signal?: AbortSignal): Promise<number[]>
}

export const TOP_TOKEN_COUNT = 5
/** A token that is a whole word: vocabularies start with control tokens and single bytes, followed by common words. */
export const WHOLE_WORD_TOKEN_ID = 2001

/** Wraps `model` so that impossible log-probabilities are an error. */
export function validateScores(model: ServedModel, serverLabel: string): ServedModel {
  return {
    ...model,
    async scoreTokens(context, target, signal) {
      const scores = await model.scoreTokens(context, target, signal)
      for (const [index, score] of scores.entries()) assertValidScore(score, target[index]!, serverLabel)
      return scores
    },
  }
}

export async function scoreItem(
  model: ServedModel,
  { context, target }: ScoreRequest['items'][number],
  endOfTurn: number,
  signal?: AbortSignal,
): Promise<PositionScore[]> {
  const [first, ...rest] = await model.scoreTokens(context, target, signal)
  const end =
    first!.top.find(({ token }) => token === endOfTurn) ??
    (await model.scoreTokens(context, [endOfTurn], signal))[0]!
  return [{ ...first!, endOfTurnLogProb: end.logProb }, ...rest]
}

/**
 * Generates until a token of `stop` or `maxTokens`. If the server stops at a token of its own, it is asked to
 * continue.
 */
export async function generateCompletion(
  model: ServedModel,
  { tokens: prompt, maxTokens, minTokens, seed, ...decoding }: GeneratePrompt,
  stop: number[],
  signal?: AbortSignal,
): Promise<Completion> {
  let tokens: number[] = []
  while (tokens.length < maxTokens) {
    const mayStop = tokens.length >= minTokens
    const count = (mayStop ? maxTokens : Math.min(minTokens, maxTokens)) - tokens.length
    const request = {
      tokens: [...prompt, ...tokens],
      count,
      ...decoding,
      seed: seed + tokens.length,
      stop,
      mayStop,
    }
    tokens = [...tokens, ...(await model.generateTokens(request, signal))].slice(0, maxTokens)
    const end = tokens.findIndex((token) => stop.includes(token))
    if (end >= 0) return { tokens: tokens.slice(0, end), capped: false }
  }
  return { tokens, capped: true }
}

const NOISE_SAMPLE_COUNT = 4
/** The test sequence is nonsense text, so that no score is saturated. */
const TEST_CONTEXT = [0, 102, 204, 306].map((offset) => WHOLE_WORD_TOKEN_ID + offset)
const TEST_TARGET = TEST_CONTEXT.map((token) => token + 408)

/**
 * Throws unless the adapter changes the scores more than repeating a request does. Scores vary with the other requests
 * in a batch, so an adapter that the server ignores can still appear to change them.
 */
export async function assertAboveNoise(
  tuned: ServedModel,
  base: ServedModel,
  label: string,
  signal?: AbortSignal,
): Promise<void> {
  const [tunedScores, baseScores]: [PositionScore[][], PositionScore[][]] = [[], []]
  for (let round = 0; round < NOISE_SAMPLE_COUNT; round++) {
    tunedScores.push(await tuned.scoreTokens(TEST_CONTEXT, TEST_TARGET, signal))
    baseScores.push(await base.scoreTokens(TEST_CONTEXT, TEST_TARGET, signal))
  }
  const noise = Math.max(
    ...computePairwiseDistances(tunedScores, tunedScores),
    ...computePairwiseDistances(baseScores, baseScores),
  )
  const change = Math.min(...computePairwiseDistances(tunedScores, baseScores))
  if (change > 2 * noise) return
  throw new ClaimcheckError(
    'ADAPTER_NOT_APPLIED',
    `${label} does not apply the adapter, or the adapter has no effect: it changes a test sequence's score by ` +
      `${change.toPrecision(2)} nats, and repeating a request changes it by ${noise.toPrecision(2)}.`,
  )
}

const computePairwiseDistances = (
  leftSamples: PositionScore[][],
  rightSamples: PositionScore[][],
): number[] =>
  leftSamples.flatMap((left) =>
    rightSamples.map((right) =>
      computeSum(left.map(({ logProb }, index) => Math.abs(logProb - right[index]!.logProb))),
    ),
  )
