import * as z from 'zod'
import { ClaimcheckError } from '../../util/errors.ts'
import type { PositionScore } from '../../schema/backend.ts'
import type { Endpoint } from '../http.ts'
import {
  type ServedModel,
  type CompletionRequest,
  TOP_TOKEN_COUNT,
  WHOLE_WORD_TOKEN_ID,
} from './served-model.ts'

/** The log of the smallest positive float32. The server reports a probability that underflows as -3.4e38. */
const MIN_LOG_PROB = Math.log(2 ** -149)
const candidateSchema = z.object({
  id: z.int(),
  logprob: z.number().transform((value) => Math.max(value, MIN_LOG_PROB)),
})

const completionSchema = z.object({
  tokens: z.array(z.int()).min(1),
  truncated: z.literal(false, "the sequence exceeds the server's context length: increase --ctx-size"),
  completion_probabilities: z
    .array(candidateSchema.extend({ top_logprobs: z.array(candidateSchema).min(2) }))
    .optional(),
})

/** Overrides the server's own options, so that only a request's decoding parameters affect a sample. */
const DEFAULT_FIELDS = {
  samplers: ['temperature'],
  dynatemp_range: 0,
  mirostat: 0,
  ignore_eos: false,
  stop: [],
  post_sampling_probs: false,
  return_tokens: true,
  response_fields: Object.keys(completionSchema.shape),
  // The prompt cache is not keyed by adapter, so a prompt could be continued from another adapter's state.
  cache_prompt: false,
}

/** llama.cpp applies `samplers` in the given order. Its default order applies the temperature last. */
function getSamplerFields({
  tokens,
  count,
  temperature,
  topP,
  topK,
  repetitionPenalty,
}: CompletionRequest): object {
  return {
    samplers: ['penalties', 'temperature', 'top_k', 'top_p'],
    repeat_penalty: repetitionPenalty ?? 1,
    // The default window is the last 64 tokens. transformers penalises the whole sequence.
    repeat_last_n: tokens.length + count,
    presence_penalty: 0,
    frequency_penalty: 0,
    temperature,
    top_k: topK ?? 0,
    top_p: topP ?? 1,
    min_keep: 0,
  }
}

export function createLlamaCppModel(
  server: Endpoint,
  lora: { id: number; scale: number }[],
  vocabularySize: number,
): ServedModel {
  const postCompletion = (fields: object, signal?: AbortSignal): Promise<z.output<typeof completionSchema>> =>
    server.requestJson(completionSchema, {
      method: 'POST',
      path: '/completion',
      body: JSON.stringify({ ...DEFAULT_FIELDS, lora, ...fields }),
      signal,
    })

  const tokenTexts = new Map<number, string>()
  async function isValidUtf8(token: number): Promise<boolean> {
    const request = {
      method: 'POST',
      path: '/detokenize',
      body: JSON.stringify({ tokens: [token] }),
    } as const
    if (!tokenTexts.has(token))
      tokenTexts.set(token, (await server.requestJson(z.object({ content: z.string() }), request)).content)
    return !tokenTexts.get(token)!.includes('\uFFFD')
  }

  /**
   * llama.cpp scores only generated tokens, so a logit bias forces `token`; the reported scores exclude the bias. It
   * cannot generate a partial UTF-8 character, so such a token is looked up among the alternatives to a complete one.
   */
  async function scorePosition(
    prompt: number[],
    token: number,
    signal?: AbortSignal,
  ): Promise<PositionScore> {
    const attempts = (await isValidUtf8(token))
      ? [[token, TOP_TOKEN_COUNT]]
      : [100, vocabularySize].map((count) => [WHOLE_WORD_TOKEN_ID, count])
    for (const [forcedToken, count] of attempts) {
      const response = await postCompletion(
        { prompt, n_predict: 1, temperature: 0, n_probs: count, logit_bias: [[forcedToken, 1000]] },
        signal,
      )
      const generated = response.completion_probabilities?.[0]
      const candidate = generated && [generated, ...generated.top_logprobs].find(({ id }) => id === token)
      if (!candidate) continue
      const top = generated.top_logprobs
        .slice(0, TOP_TOKEN_COUNT)
        .map(({ id, logprob }) => ({ token: id, logProb: logprob }))
      return { logProb: candidate.logprob, top }
    }
    throw new ClaimcheckError(
      'MISSING_TOKEN_SCORE',
      `${server.label} returned no log-probability for token ${token}.`,
    )
  }

  return {
    async scoreTokens(context, target, signal) {
      const positions: PositionScore[] = []
      for (const [index, token] of target.entries())
        positions.push(await scorePosition([...context, ...target.slice(0, index)], token, signal))
      return positions
    },
    async generateTokens(request, signal) {
      const { tokens, count, seed, stop, mayStop } = request
      const bannedTokens = mayStop ? [] : stop.map((token) => [token, false])
      return (
        await postCompletion(
          {
            prompt: tokens,
            n_predict: count,
            seed,
            n_probs: 0,
            logit_bias: bannedTokens,
            ...getSamplerFields(request),
          },
          signal,
        )
      ).tokens
    },
  }
}
