import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import {
  createGenerateRequest,
  createSampleRequest,
  createTokenIds,
  SAMPLING_OPTIONS,
} from './engine-fixture.ts'

export function defineDecodingTests({ worker, callPython, getTinyModel }) {
  test.each(['llama', 'alibi'])(
    '%s decodes greedily with a repetition penalty as transformers does',
    async (family) => {
      const unpenalized = {
        ...createGenerateRequest(await getTinyModel(family), { maxTokens: 20 }),
        stop: [2],
      }
      const penalties = [1.3, undefined, 2, 0.7, 1.05]
      const prompts = unpenalized.prompts.map((prompt, index) => ({
        ...prompt,
        repetitionPenalty: penalties[index],
      }))
      const request = { ...unpenalized, prompts }
      const [actual, expected] = await Promise.all([
        worker.generate(request),
        callPython('generate_greedily', request),
      ])
      expect(actual).toEqual(expected)
      expect(actual).not.toEqual(await worker.generate(unpenalized))
    },
  )

  test("each sampled token lies at the quantile that its prompt's seed determines", async () => {
    const request = createSampleRequest(await getTinyModel('large-vocabulary'), 6, 24, SAMPLING_OPTIONS)
    const errors = await callPython('measure_quantile_errors', request, await worker.generate(request))
    expect(errors.length).toBeGreaterThan(200)
    expect(Math.max(...errors)).toBeLessThan(1e-4)
  })

  test('a greedy prompt decodes the same in a batch of sampled ones', async () => {
    const request = createGenerateRequest(await getTinyModel('large-vocabulary'))
    const sampled = { ...request.prompts[0], temperature: 1 }
    const completions = await worker.generate({ ...request, prompts: [sampled, ...request.prompts] })
    expect(completions.slice(1)).toEqual(await callPython('generate_greedily', request))
  })

  test.runIf(process.platform === 'linux')('a paged cache decodes as transformers does', async () => {
    // Gemma 2 has sliding windows and soft-capping. The prompts share prefixes, and finish at different steps.
    const request = createGenerateRequest(await getTinyModel('gemma2'))
    request.prompts = request.prompts
      .slice(0, 3)
      .map((prompt, index) => ({ ...prompt, maxTokens: 2 + index }))
    expect(await callPython('run_with_paged_cache', { kind: 'generate', ...request })).toEqual({
      completions: await callPython('generate_greedily', request),
      isPaged: true,
    })
  })

  const optional = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 4 })
  const decodingOptions = fc.record({
    temperature: fc.constantFrom(0.5, 1, 1.7),
    topK: optional(fc.constantFrom(1, 3, 10, 1000)),
    topP: optional(fc.constantFrom(1e-9, 0.3, 0.6, 0.8, 1)),
    repetitionPenalty: optional(fc.constantFrom(0.6, 1.2, 3)),
  })

  test("samples follow the distribution that transformers' generate samples from", async () => {
    const [model, sampleCount] = [await getTinyModel('llama'), 400]
    const settings = (await fc.sample(decodingOptions, { seed: 1, numRuns: 16 })).map((options, index) => ({
      tokens: createTokenIds(30, index),
      maxTokens: 1,
      minTokens: 0,
      ...options,
    }))
    // One job, so that prompts with different options share batches.
    const prompts = settings.flatMap((prompt) =>
      Array.from({ length: sampleCount }, (_, seed) => ({ ...prompt, seed })),
    )
    const [samples, distributions] = await Promise.all([
      worker.generate({ model, prompts, stop: [] }),
      callPython('get_sampling_distributions', { model, prompts: settings }),
    ])
    for (const [index, probabilities] of distributions.entries()) {
      const counts = probabilities.map(() => 0)
      for (const { tokens } of samples.slice(index * sampleCount, (index + 1) * sampleCount))
        counts[tokens[0]]++
      for (const [token, probability] of probabilities.entries()) {
        const expectedCount = sampleCount * probability
        const tolerance = probability === 0 ? 0 : 2 + 4 * Math.sqrt(expectedCount * (1 - probability))
        expect(Math.abs(counts[token] - expectedCount), JSON.stringify(settings[index])).toBeLessThanOrEqual(
          tolerance,
        )
      }
    }
  })
}
