import { cpSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import {
  expectCloseTo,
  createGenerateRequest,
  createScoreRequest,
  createTrainRequest,
  createTokenIds,
  matchJobError,
} from './engine-fixture.ts'

export function defineCheckpointTests(fixture) {
  const {
    worker,
    callPython,
    createDirectory,
    getTinyModel,
    readAdapterRef,
    createRandomAdapter,
    expectScoreParity,
    expectTrainingParity,
  } = fixture
  const scoreBase = (model) => worker.score(createScoreRequest(model))

  test.each([
    'qwen3.5-multimodal',
    'gemma3-multimodal',
    'gemma4-multimodal',
    'mistral3-multimodal',
    'qwen3-moe',
  ])("%s trains, scores and generates as in the checkpoint's own class", async (family) => {
    const model = await getTinyModel(family)
    const adapter = await expectTrainingParity(createTrainRequest(model), 1e-4, 1e-3)
    expect(await expectScoreParity(createScoreRequest(model, { adapter }), 1e-4)).not.toEqual(
      await scoreBase(model),
    )
    const request = { ...createGenerateRequest(model, { maxTokens: 3, minTokens: 0 }), adapter }
    const [actual, expected] = await Promise.all([
      worker.generate(request),
      callPython('generate_greedily', request),
    ])
    expect(actual).toEqual(expected)
  })

  test('a recipe that names q_proj trains Gemma 4, whose vision encoder has one that PEFT cannot adapt', async () => {
    const model = await getTinyModel('gemma4-multimodal')
    const { adapters } = await worker.train(
      createTrainRequest(model, { lora: { modules: ['q_proj'] } }),
      createDirectory(),
    )
    expect(await expectScoreParity(createScoreRequest(model, { adapter: adapters[0] }), 1e-4)).not.toEqual(
      await scoreBase(model),
    )
  })

  test('an adapter that was trained in the text-only class of Qwen3.5 scores as it does there', async () => {
    const model = await getTinyModel('qwen3.5-multimodal')
    const base = await scoreBase(model)
    const textOnly = { ...model, className: 'AutoModelForCausalLM' }
    const adapter = await createRandomAdapter(textOnly)
    expect(await expectScoreParity(createScoreRequest(textOnly, { adapter }), 1e-4)).not.toEqual(base)
    await expectScoreParity(createScoreRequest(model, { adapter: await createRandomAdapter(model) }), 1e-4)
  })

  test('a Gemma 3 adapter with the weight names of transformers 4 scores as with the current names', async () => {
    const model = await getTinyModel('gemma3-multimodal')
    const adapter = await createRandomAdapter(model, { target_modules: ['up_proj', 'down_proj'] })
    const expected = await callPython('score_items', createScoreRequest(model, { adapter }))
    await callPython(
      'rename_adapter_weights',
      adapter.directory,
      'model\\.language_model',
      'language_model.model',
    )
    const renamed = await readAdapterRef(adapter.directory)
    expectCloseTo(
      await expectScoreParity(createScoreRequest(model, { adapter: renamed }), 1e-4),
      expected,
      1e-4,
    )
  })

  test('a Qwen3-MoE adapter with the per-expert weights of transformers 4 scores as in PEFT', async () => {
    const [model, directory] = [await getTinyModel('qwen3-moe'), createDirectory()]
    const base = await scoreBase(model)
    await callPython('write_per_expert_adapter', model, directory)
    const scores = await expectScoreParity(
      createScoreRequest(model, { adapter: await readAdapterRef(directory) }),
      1e-4,
    )
    expect(Math.abs(scores[0][0].logProb - base[0][0].logProb)).toBeGreaterThan(0.01)
    expect(await scoreBase(model)).toEqual(base)
  })

  /** The base models have 128 tokens. gemma3 ties its input and output embeddings, and llama does not. */
  async function createResizedAdapter(family, vocabularySize, options, saveEmbeddings) {
    const [model, directory, lastToken] = [await getTinyModel(family), createDirectory(), vocabularySize - 1]
    const items = [{ context: [5, lastToken, 9], target: [lastToken, 7] }]
    const request = createScoreRequest(model, { items, vocabularySize })
    const settings = { target_modules: ['q_proj'], ...options }
    const expected = await callPython('write_resized_adapter', request, settings, directory, saveEmbeddings)
    return { model, expected, request: { ...request, adapter: await readAdapterRef(directory) } }
  }

  test.each([
    ['llama', 131, {}, true],
    ['llama', 120, {}, true],
    ['llama', 130, { modules_to_save: ['embed_tokens', 'lm_head'] }, false],
    ['llama', 130, { target_modules: ['embed_tokens', 'lm_head'] }, true],
    ['llama', 130, { trainable_token_indices: [128, 129], modules_to_save: ['lm_head'] }, true],
    ['llama', 128, { trainable_token_indices: [5, 127] }, false],
    ['gemma3', 130, { trainable_token_indices: [128, 129] }, false],
    ['gemma3', 130, { trainable_token_indices: { embed_tokens: [128, 129] } }, true],
    ['qwen3.5-multimodal', 130, { modules_to_save: ['embed_tokens', 'lm_head'] }, true],
  ])(
    '%s with %i tokens and %j scores as before it was saved, and the base model is unchanged',
    async (...settings) => {
      const base = await scoreBase(await getTinyModel(settings[0]))
      const { model, request, expected } = await createResizedAdapter(...settings)
      expectCloseTo(await worker.score(request), expected, 1e-4)
      expect(await scoreBase(model)).toEqual(base)
    },
  )

  test('an added token is generated with its adapter, and is an error without it', async () => {
    const { model, request } = await createResizedAdapter('llama', 131, {}, true)
    const prompts = [
      { tokens: [5, 130], maxTokens: 131, minTokens: 0, temperature: 0, seed: 0, repetitionPenalty: 1e6 },
    ]
    const [{ tokens }] = await worker.generate({ model, adapter: request.adapter, prompts, stop: [] })
    expect(tokens).toEqual(expect.arrayContaining([128, 129]))
    await expect(worker.generate({ model, prompts, stop: [] })).rejects.toThrow(
      matchJobError('Token 130 is outside'),
    )
    const items = [{ context: createTokenIds(3, 0), target: [131] }]
    await expect(worker.score({ ...request, items })).rejects.toThrow(
      matchJobError(/Token 131 is outside.*131 tokens/),
    )
  })

  test.each([
    [{ trainable_token_indices: [128, 129] }, 128],
    [{ trainable_token_indices: [129] }, 128],
    [{ modules_to_save: ['lm_head'] }, 128],
  ])(
    'an adapter with %j that omits added embeddings is rejected, and the base model is unchanged',
    async (options, token) => {
      const base = await scoreBase(await getTinyModel('llama'))
      const { model, request } = await createResizedAdapter('llama', 130, options, false)
      await expect(worker.score(request)).rejects.toThrow(matchJobError(`embedding of token ${token}.`))
      expect(await scoreBase(model)).toEqual(base)
    },
  )

  async function copyWithConfig(overrides) {
    const name = createDirectory()
    cpSync((await getTinyModel('llama')).name, name, { recursive: true })
    const path = join(name, 'config.json')
    writeFileSync(path, JSON.stringify({ ...JSON.parse(readFileSync(path, 'utf8')), ...overrides }))
    return { name, revision: 'copy' }
  }

  test.each([[['LLaMAForCausalLM']], [['LlamaModel']], [null]])(
    'a checkpoint whose architectures are %j is loaded as a causal language model',
    async (architectures) => {
      expect(await scoreBase(await copyWithConfig({ architectures }))).toEqual(
        await scoreBase(await getTinyModel('llama')),
      )
    },
  )

  test.each([
    { quant_method: 'bitsandbytes', load_in_4bit: true },
    { quant_method: 'gptq', bits: 4 },
    { quant_method: 'awq', bits: 4 },
    { quant_method: 'unknown-method' },
  ])(
    'a base that is quantised with $quant_method is an error that suggests --model',
    async (quantization) => {
      const model = await copyWithConfig({ quantization_config: quantization })
      await expect(scoreBase(model)).rejects.toThrow(
        matchJobError(
          new RegExp(`score job: Cannot load.*quantised with ${quantization.quant_method}.*--model`, 's'),
        ),
      )
    },
  )
}
