import * as z from 'zod'
import { ClaimcheckError } from '../../util/errors.ts'
import type { Endpoint } from '../http.ts'
import { type ServedModel, TOP_TOKEN_COUNT } from './served-model.ts'

/** vLLM encodes a log-probability of -Infinity as this value. */
const NEGATIVE_INFINITY_SENTINEL = -9999

const scoreChoiceSchema = z.object({ prompt_logprobs: z.array(z.unknown()) })
const candidatesSchema = z.record(z.string(), z.object({ logprob: z.number() }))
const generationChoiceSchema = z.object({
  token_ids: z.array(z.int()).min(1),
  finish_reason: z.enum(['stop', 'length']),
})

/** Overrides the defaults from the model's generation_config.json and the server's options. */
const DEFAULT_FIELDS = {
  top_p: 1,
  top_k: -1,
  min_p: 0,
  repetition_penalty: 1,
  presence_penalty: 0,
  frequency_penalty: 0,
  watermarking: false,
}

export function createVllmModel(server: Endpoint, model: string): ServedModel {
  async function postCompletion<Choice>(
    choiceSchema: z.ZodType<Choice>,
    fields: object,
    signal?: AbortSignal,
  ): Promise<Choice> {
    const responseSchema = z.object({
      model: z.literal(model, `expected a response from the model "${model}"`),
      choices: z.tuple([choiceSchema]),
    })
    const body = JSON.stringify({ model, ...DEFAULT_FIELDS, ...fields })
    return (
      await server.requestJson(responseSchema, { method: 'POST', path: '/v1/completions', body, signal })
    ).choices[0]
  }

  return {
    async scoreTokens(context, target, signal) {
      const prompt = [...context, ...target]
      const fields = { prompt, max_tokens: 1, temperature: 0, prompt_logprobs: TOP_TOKEN_COUNT }
      const { prompt_logprobs: promptLogProbs } = await postCompletion(scoreChoiceSchema, fields, signal)
      return target.map((token, index) => {
        const candidates = candidatesSchema.safeParse(promptLogProbs[context.length + index]).data
        const logProb = candidates?.[token]?.logprob
        if (
          !candidates ||
          logProb === undefined ||
          logProb <= NEGATIVE_INFINITY_SENTINEL ||
          promptLogProbs.length !== prompt.length
        )
          throw new ClaimcheckError(
            'MISSING_TOKEN_SCORE',
            `${server.label} returned no finite log-probability for token ${token}.`,
          )
        // vLLM's ranks are unreliable for ties, so the tokens are sorted here.
        const top = Object.entries(candidates).map(([id, { logprob }]) => ({
          token: Number(id),
          logProb: logprob,
        }))
        return {
          logProb,
          top: top.sort((left, right) => right.logProb - left.logProb).slice(0, TOP_TOKEN_COUNT),
        }
      })
    },
    async generateTokens(
      { tokens, count, temperature, seed, stop, mayStop, topP, topK, repetitionPenalty },
      signal,
    ) {
      // vLLM applies these in transformers' order, and its penalty also covers the prompt.
      const decoding = {
        temperature,
        top_p: topP ?? DEFAULT_FIELDS.top_p,
        top_k: topK ?? DEFAULT_FIELDS.top_k,
        repetition_penalty: repetitionPenalty ?? DEFAULT_FIELDS.repetition_penalty,
      }
      const limits = {
        max_tokens: count,
        min_tokens: mayStop ? 0 : count,
        stop_token_ids: stop,
        ignore_eos: true,
      }
      return (
        await postCompletion(
          generationChoiceSchema,
          { prompt: tokens, seed, ...decoding, ...limits, return_token_ids: true },
          signal,
        )
      ).token_ids
    },
  }
}
