import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { createScoreRequest, createTrainRequest, matchJobError } from './engine-fixture.ts'

export function defineAdapterTests({
  worker,
  createDirectory,
  getTinyModel,
  readAdapterRef,
  createRandomAdapter,
  expectScoreParity,
}) {
  test.each([
    ['the default scale', { r: 16 }],
    ['a rank above the preallocated rank', { r: 70, target_modules: 'all-linear' }],
    ['rsLoRA', { r: 16, use_rslora: true }],
    ['rank and alpha patterns', { rank_pattern: { q_proj: 2 }, alpha_pattern: { down_proj: 32 } }],
    ['dropout', { lora_dropout: 0.5 }],
    ['DoRA', { use_dora: true }],
    ['modules_to_save', { modules_to_save: ['lm_head', 'norm'] }],
    ['embeddings', { target_modules: ['embed_tokens', 'lm_head'] }],
    ['trained biases', { bias: 'all' }],
    ['PiSSA initialisation', { init_lora_weights: 'pissa' }],
  ])('an adapter with %s scores as in PEFT, and leaves the base model unchanged', async (_, options) => {
    const model = await getTinyModel('qwen2')
    const base = await worker.score(createScoreRequest(model))
    const adapter = await createRandomAdapter(model, options)
    expect(await expectScoreParity(createScoreRequest(model, { adapter }), 1e-4)).not.toEqual(base)
    expect(await worker.score(createScoreRequest(model))).toEqual(base)
  })

  test.each([
    ['gpt2', { target_modules: ['c_attn'] }, /does not fit the modules/],
    ['deeper-llama', {}, /4 of the adapter's weights fit no module.*layers\.3/],
    ['wider-llama', {}, /trained on another model.*shape/],
  ])('an adapter trained on %s is rejected', async (family, options, message) => {
    const model = await getTinyModel('llama')
    const base = await worker.score(createScoreRequest(model))
    const adapter = await createRandomAdapter(await getTinyModel(family), options)
    await expect(worker.score(createScoreRequest(model, { adapter }))).rejects.toThrow(matchJobError(message))
    expect(await worker.score(createScoreRequest(model))).toEqual(base)
  })

  test('an adapter that has no weights for some target modules is rejected', async () => {
    const adapter = await createRandomAdapter(await getTinyModel('llama'))
    await expect(
      worker.score(createScoreRequest(await getTinyModel('deeper-llama'), { adapter })),
    ).rejects.toThrow(matchJobError(/missing 4 weights/))
  })

  test('weights under other module names are rejected, although PEFT would silently ignore them', async () => {
    const model = await getTinyModel('llama')
    const { directory: path } = await createRandomAdapter(model)
    const file = join(path, 'adapter_model.safetensors')
    writeFileSync(file, readFileSync(file, 'latin1').replaceAll('.layers.', '.blocks.'), 'latin1')
    await expect(
      worker.score(createScoreRequest(model, { adapter: await readAdapterRef(path) })),
    ).rejects.toThrow(matchJobError(/fit no module/))
  })

  test('one misspelt module in a recipe is rejected', async () => {
    const request = createTrainRequest(await getTinyModel('llama'), {
      lora: { modules: ['q_proj', 'v_porj'] },
    })
    await expect(worker.train(request, createDirectory())).rejects.toThrow(
      matchJobError(/targets v_porj.*has no module.*v_proj/),
    )
  })

  test('the seed and the dropout each change the adapter', async () => {
    const model = await getTinyModel('llama')
    const digests = new Set()
    const losses = new Set()
    for (const overrides of [{}, { seed: 1 }, { lora: { dropout: 0.5 } }]) {
      const trained = await worker.train(createTrainRequest(model, overrides), createDirectory())
      digests.add(trained.adapters[0].digest)
      losses.add(trained.losses[2].toFixed(4))
    }
    expect([digests.size, losses.size]).toEqual([3, 3])
  })
}
