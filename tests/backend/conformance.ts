import { join } from 'node:path'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { UNSUPPORTED_CAPABILITIES } from '../../harness/schema/backend-settings.ts'
import { resolveModel } from '../../harness/models/hub/model.ts'
import { getTinyModel } from '../support/tiny-model.ts'
import { matchError } from '../support/match-error.ts'
import { createTempDirectory, createTrainRequest } from './worker/worker-fixture.ts'
import {
  applyRepetitionPenalty,
  getCandidates,
  getTopTokens,
  loadReferenceModel,
  writeAdapter,
} from './reference-model.ts'

export const END_OF_TURN = 2
const createTokens = (count, start = 0) =>
  Array.from({ length: count }, (_, index) => 3000 + 37 * (start + index))

export const ITEMS = [
  { context: [1, ...createTokens(4)], target: [500] },
  { context: [1, ...createTokens(4)], target: [END_OF_TURN] },
  { context: [1, ...createTokens(60, 9)], target: createTokens(3) },
  // The tokens of " ※", each of which is a partial UTF-8 character.
  { context: [1, ...createTokens(2)], target: [459, 136] },
]

export const getTinyModelRef = async () => (await resolveModel({ name: await getTinyModel() }, '/')).ref

const QUERY_MODULE = { 'self_attn.q_proj': [64, 64] }
const ADAPTERS = {
  plain: { seed: 1 },
  rsLora: { seed: 1, config: { use_rslora: true } },
  other: { seed: 2, config: { lora_alpha: 6 } },
}
const MISMATCHED_ADAPTERS = {
  'whose module names do not match': { seed: 3, modules: { 'attention.wq': [64, 64] } },
  'of which only a part matches': { seed: 3, modules: { ...QUERY_MODULE, 'attention.v_proj': [32, 64] } },
  'that was trained on a model with a smaller hidden size': {
    seed: 3,
    modules: { 'self_attn.q_proj': [48, 48] },
  },
}

/**
 * Defines the tests that every back end must pass. `createBackend` receives the model, the adapters that the tests
 * use, a temporary directory and `registerCleanup`. `tolerance` is in nats.
 */
export function defineConformanceTests(name, { kind, tolerance, createBackend }) {
  describe(`${name} conforms`, () => {
    const cleanups = []
    const registerCleanup = (cleanup) => void cleanups.unshift(cleanup)
    const adapters = {}
    let backend, model, directory

    beforeAll(async () => {
      model = await getTinyModelRef()
      directory = createTempDirectory(registerCleanup)
      for (const [key, options] of Object.entries(ADAPTERS))
        adapters[key] = await writeAdapter(join(directory, key), options)
      backend = await createBackend({ model, adapters: Object.values(adapters), directory, registerCleanup })
      registerCleanup(() => backend.close())
    })
    afterAll(async () => {
      for (const cleanup of cleanups) await cleanup()
    })

    const scoreItems = (overrides = {}, call?) =>
      backend.score({ model, items: ITEMS, endOfTurn: END_OF_TURN, temperature: 1, ...overrides }, call)
    const createPrompt = (overrides = {}) => ({
      tokens: [1, ...createTokens(3)],
      maxTokens: 5,
      minTokens: 0,
      temperature: 0,
      seed: 0,
      ...overrides,
    })
    const generateCompletions = (prompts, overrides = {}) =>
      backend.generate({ model, prompts, stop: [END_OF_TURN], ...overrides })

    function expectReferenceScores(scores, adapter?) {
      const getLogProbs = loadReferenceModel(model.name, adapter?.directory)
      const errors = ITEMS.flatMap(({ context, target }, item) =>
        target.flatMap((token, index) => {
          const logProbs = getLogProbs([...context, ...target.slice(0, index)])
          const { logProb, endOfTurnLogProb, top } = scores[item][index]
          const expectedTop = getTopTokens(logProbs, 5)
          expect(top).toHaveLength(5)
          return [
            logProb - logProbs[token],
            index === 0 ? endOfTurnLogProb - logProbs[END_OF_TURN] : 0,
            ...top.flatMap((entry, rank) =>
              [entry.token, expectedTop[rank]].map((topToken) => entry.logProb - logProbs[topToken]),
            ),
          ]
        }),
      )
      expect(scores.map(({ length }) => length)).toEqual(ITEMS.map(({ target }) => target.length))
      expect(Math.max(...errors.map(Math.abs))).toBeLessThan(tolerance)
    }

    test('identify returns the same identity on every call', async () => {
      const identity = await backend.identify()
      expect(Object.keys(identity.versions).length).toBeGreaterThan(0)
      expect(identity.precision).toMatch(/32/)
      expect(await backend.identify()).toEqual(identity)
    })

    test('base and each adapter get their own scores, at the scale of their own config, in any order', async () => {
      const firstLogProbs = new Map()
      for (const key of ['base', 'plain', 'rsLora', 'other', 'base', 'plain']) {
        const scores = await scoreItems({ adapter: adapters[key] })
        expectReferenceScores(scores, adapters[key])
        firstLogProbs.set(key, scores[0][0].logProb)
      }
      // The scores differ by more than the tolerance, so using the wrong adapter would have failed above.
      const sorted = [...firstLogProbs.values()].sort((left, right) => left - right)
      for (const [index, value] of sorted.slice(1).entries())
        expect(value - sorted[index]).toBeGreaterThan(2 * tolerance)
    })

    test('an adapter that is overwritten in place gets fresh scores', async () => {
      for (const options of [ADAPTERS.plain, ADAPTERS.other]) {
        const adapter = await writeAdapter(join(directory, 'latest'), options)
        expectReferenceScores(await scoreItems({ adapter }), adapter)
      }
    })

    test.each(Object.keys(MISMATCHED_ADAPTERS))('an adapter %s is an error', async (key) => {
      const adapter = await writeAdapter(join(directory, key), MISMATCHED_ADAPTERS[key])
      await expect(scoreItems({ adapter })).rejects.toEqual(
        matchError(
          ['local', 'remote'].includes(kind) ? 'WORKER_JOB_FAILED' : 'ADAPTER_MODEL_MISMATCH',
          /(q|v)_proj|attention\.wq|\bwq\b/,
        ),
      )
    })

    test('greedy decoding selects the top token, and ends at a stop token or at maxTokens', async () => {
      const getLogProbs = loadReferenceModel(model.name, adapters.plain.directory)
      const expectedTokens = []
      while (expectedTokens.length < 5)
        expectedTokens.push(getTopTokens(getLogProbs([...createPrompt().tokens, ...expectedTokens]), 1)[0])
      const tuned = { adapter: adapters.plain }
      expect(await generateCompletions([createPrompt(), createPrompt({ maxTokens: 2 })], tuned)).toEqual([
        { tokens: expectedTokens, capped: true },
        { tokens: expectedTokens.slice(0, 2), capped: true },
      ])

      const prompts = [createPrompt(), createPrompt({ minTokens: 2 }), createPrompt({ minTokens: 3 })]
      const [stopped, longEnough, extended] = await generateCompletions(prompts, {
        ...tuned,
        stop: [expectedTokens[2]],
      })
      expect(stopped).toEqual({ tokens: expectedTokens.slice(0, 2), capped: false })
      expect(longEnough).toEqual(stopped)
      const runnerUp = getTopTokens(
        getLogProbs([...createPrompt().tokens, ...expectedTokens.slice(0, 2)]),
        2,
      )[1]
      expect(extended.tokens.slice(0, 3)).toEqual([...expectedTokens.slice(0, 2), runnerUp])
    })

    test('a sample depends on its own seed alone, and comes from the whole vocabulary', async () => {
      const prompts = [0, 1, 2, 3, 4, 5].map((seed) => createPrompt({ temperature: 1, seed, maxTokens: 2 }))
      const samples = await generateCompletions(prompts)
      expect(await generateCompletions([prompts[0]])).toEqual([samples[0]])
      expect(new Set(samples.map(({ tokens }) => tokens.join())).size).toBe(6)
      // Servers default to top-k 40, and this model's top 40 tokens have about 5% of the probability mass.
      const topTokens = getTopTokens(loadReferenceModel(model.name)(createPrompt().tokens), 40)
      expect(samples.filter(({ tokens }) => topTokens.includes(tokens[0])).length).toBeLessThan(3)
    })

    test('the repetition penalty covers the whole prompt and the completion, also in greedy decoding', async () => {
      const { getLogits } = loadReferenceModel(model.name)
      const decodeGreedily = (tokens, penalty, windowSize = Infinity) => {
        const sequence = [...tokens]
        while (sequence.length < tokens.length + 4)
          sequence.push(
            getTopTokens(
              applyRepetitionPenalty(getLogits(sequence), sequence.slice(-windowSize), penalty),
              1,
            )[0],
          )
        return sequence.slice(tokens.length)
      }
      // A penalty below 1 favours repetition, which this random model otherwise lacks.
      const [long, short] = [[1, ...createTokens(20, 100), ...Array(64).fill(3000)], [1]]
      const cases = [
        [long, 0.2],
        [short, 0.2],
        [short, 1.3],
      ]
      const prompts = cases.map(([tokens, repetitionPenalty]) =>
        createPrompt({ tokens, repetitionPenalty, maxTokens: 4 }),
      )
      const completions = await generateCompletions(prompts, { stop: [] })
      expect(completions.map(({ tokens }) => tokens)).toEqual(
        cases.map((settings) => decodeGreedily(...settings)),
      )
      expect(completions[0].tokens).not.toEqual(decodeGreedily(long, 0.2, 64))
      expect(completions[1].tokens).not.toEqual(decodeGreedily(short, 1))
    })

    test.each([
      { temperature: 5, topK: 3 },
      { temperature: 0.5, topP: 0.17 },
      { temperature: 3, topK: 6, topP: 0.45 },
    ])(
      'with %j, exactly the tokens that remain after temperature, top-k and top-p are sampled',
      async (decoding) => {
        const candidates = getCandidates(
          loadReferenceModel(model.name).getLogits(createPrompt().tokens),
          decoding,
        )
        const prompts = Array.from({ length: 50 }, (_, seed) =>
          createPrompt({ ...decoding, seed, maxTokens: 1 }),
        )
        const sampled = new Set((await generateCompletions(prompts)).map(({ tokens }) => tokens[0]))
        expect(sampled).toEqual(new Set(candidates.map(({ token }) => token)))
        expect(sampled.size).toBeGreaterThan(1)
      },
    )

    test('it supports every capability that the preflight allows, and rejects the others', async () => {
      const attempts = {
        train: () =>
          backend.train(createTrainRequest({ model, learningRate: 0.01 }), join(directory, 'trained')),
        temperature: () => scoreItems({ temperature: 0.5 }),
      }
      for (const [capability, attempt] of Object.entries(attempts)) {
        if (UNSUPPORTED_CAPABILITIES[kind].includes(capability))
          await expect(attempt()).rejects.toEqual(matchError('UNSUPPORTED_CAPABILITY', capability))
        else await expect(attempt()).resolves.toBeDefined()
      }
    })

    test('a cancelled call rejects, and the next call succeeds', async () => {
      await expect(scoreItems({}, { signal: AbortSignal.abort(new Error('cancelled')) })).rejects.toThrow(
        'cancelled',
      )
      expect(await scoreItems({ items: [] })).toEqual([])
    })
  })
}
