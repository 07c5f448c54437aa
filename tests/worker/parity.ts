import { expect, test } from 'vitest'
import {
  expectCloseTo,
  createGenerateRequest,
  getTargetModules,
  PACKED_FAMILIES,
  UNPACKED_FAMILIES,
  createScoreRequest,
  createTrainRequest,
  createTokenIds,
} from './engine-fixture.ts'

const SMALL_MODEL = {
  name: 'HuggingFaceTB/SmolLM2-135M-Instruct',
  revision: '12fd25f77366fa6b3b4b768ec3050bf629380bac',
}

export function defineParityTests({
  worker,
  callPython,
  getTinyModel,
  expectScoreParity,
  expectTrainingParity,
}) {
  test.each([...PACKED_FAMILIES, ...UNPACKED_FAMILIES])(
    '%s trains, scores and generates as the reference does',
    async (family) => {
      const model = await getTinyModel(family)
      const lora = { modules: getTargetModules(family) }
      const adapter = await expectTrainingParity(createTrainRequest(model, { lora }), 1e-4, 1e-3)
      await expectScoreParity(createScoreRequest(model, { adapter }), 1e-4)
      const request = createGenerateRequest(model)
      const [actual, expected] = await Promise.all([
        worker.generate(request),
        callPython('generate_greedily', request),
      ])
      expect(actual).toEqual(expected)
    },
  )

  test(
    'SmolLM2 trains as the reference does, and PEFT reproduces the adapter scores',
    { timeout: 900_000 },
    async () => {
      const steps = [[0, 1], [3, 3], [4]].map((rows) => ({ rows, learningRate: 2e-4 }))
      const adapter = await expectTrainingParity(createTrainRequest(SMALL_MODEL, { steps }), 1e-3, 1e-3)
      const items = createScoreRequest().items.slice(1, 4)
      const trained = (
        await expectScoreParity(createScoreRequest(SMALL_MODEL, { items, adapter }), 1e-3)
      ).flat()
      const base = (await expectScoreParity(createScoreRequest(SMALL_MODEL, { items }), 1e-3)).flat()
      const differences = trained.map(({ logProb }, index) => Math.abs(logProb - base[index].logProb))
      expect(Math.max(...differences)).toBeGreaterThan(0.1)
    },
  )

  test('a 5-token probe scores the same alone and batched with a 200-token one', async () => {
    const [short, long] = [5, 200].map((length) => ({ context: createTokenIds(length, length), target: [7] }))
    const [alone] = await worker.score(createScoreRequest(SMALL_MODEL, { items: [short] }))
    const [, batched] = await worker.score(createScoreRequest(SMALL_MODEL, { items: [long, short] }))
    expectCloseTo(batched, alone, 1e-3)
  })

  test('a prefix tree that needs several micro-batches scores as in the reference', async () => {
    const items = Array.from({ length: 40 }, (_, index) => ({
      context: [
        ...createTokenIds(30, 0),
        ...createTokenIds(20, 1 + (index % 3)),
        ...createTokenIds(60, 10 + index),
      ],
      target: [7],
    }))
    await expectScoreParity(createScoreRequest(await getTinyModel('llama'), { items }), 1e-4)
  })

  test('a completion stops at a stop token, but not before minTokens', async () => {
    const model = await getTinyModel('llama')
    const [unstopped] = await worker.generate(createGenerateRequest(model, { maxTokens: 20, minTokens: 20 }))
    const generateFirst = async (minTokens) =>
      (
        await worker.generate({
          ...createGenerateRequest(model, { maxTokens: 20, minTokens }),
          stop: [unstopped.tokens[0]],
        })
      )[0]
    expect([unstopped.tokens.length, unstopped.capped]).toEqual([20, true])
    expect(await generateFirst(0)).toEqual({ tokens: [], capped: false })
    expect((await generateFirst(5)).tokens.length).toBeGreaterThanOrEqual(5)
  })

  test.each(['llama', 'alibi'])("a sample from %s depends only on its prompt's seed", async (family) => {
    const request = createGenerateRequest(await getTinyModel(family), {
      temperature: 1,
      maxTokens: 18,
      minTokens: 18,
    })
    const prompt = request.prompts[2]
    const batched = await worker.generate(request)
    const [same, reseeded] = await worker.generate({ ...request, prompts: [prompt, { ...prompt, seed: 99 }] })
    expect(same).toEqual(batched[2])
    expect(reseeded).not.toEqual(same)
  })

  test('tokens are sampled in proportion to their probability at the given temperature', async () => {
    const [model, tokens, sampleCount] = [await getTinyModel('llama'), createTokenIds(4, 1), 2000]
    const [[{ top }]] = await callPython(
      'score_items',
      createScoreRequest(model, { items: [{ context: tokens, target: [3] }] }),
    )
    const prompt = { tokens, maxTokens: 1, minTokens: 0, temperature: 0.7 }
    const prompts = Array.from({ length: sampleCount }, (_, seed) => ({ ...prompt, seed }))
    const samples = await worker.generate({ model, prompts, stop: [] })
    for (const { token, logProb } of top) {
      const expected = sampleCount * Math.exp(logProb)
      const observed = samples.filter((sample) => sample.tokens[0] === token).length
      expect(Math.abs(observed - expected)).toBeLessThan(3.5 * Math.sqrt(expected))
    }
  })
}
