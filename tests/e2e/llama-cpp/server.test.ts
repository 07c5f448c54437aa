import { cpSync } from 'node:fs'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { createBackend } from '../../../harness/backend/create-backend.ts'
import { resolveModel } from '../../../harness/models/hub/model.ts'
import { createProject } from '../../support/project.ts'
import { startHttpServer, createTempDirectory } from '../../backend/worker/worker-fixture.ts'
import { defineConformanceTests, END_OF_TURN, ITEMS, getTinyModelRef } from '../../backend/conformance.ts'
import { matchError } from '../../support/match-error.ts'
import { readTensors, writeAdapter, writeTensors } from '../../backend/reference-model.ts'
import { installLlamaCpp, startLlamaServer, quantiseGguf, toGguf } from './tools.ts'

const tempDirectory = createTempDirectory(afterAll)
const gguf = join(tempDirectory, 'tiny.gguf')
let model

beforeAll(async () => {
  await installLlamaCpp()
  model = await getTinyModelRef()
  await toGguf(model.name, gguf)
})

const getGgufPath = ({ digest }) => join(tempDirectory, `adapter-${digest.slice(0, 12)}.gguf`)
const convertAdapter = (adapter) => toGguf(model.name, getGgufPath(adapter), adapter.directory)

async function openBackend({ url }, overrides = {}, registerCleanup = onTestFinished) {
  const backend = await createBackend(
    { backend: { kind: 'llama.cpp', url, ...overrides }, root: tempDirectory },
    tempDirectory,
  )
  registerCleanup(() => backend.close())
  return backend
}
const startBackend = async (settings = {}) =>
  openBackend(await startLlamaServer(onTestFinished, { model: gguf, ...settings }))
const scoreItems = (backend, overrides = {}, call?) =>
  backend.score(
    { model, items: ITEMS.slice(0, 1), endOfTurn: END_OF_TURN, temperature: 1, ...overrides },
    call,
  )

defineConformanceTests('llama.cpp', {
  kind: 'llama.cpp',
  tolerance: 1e-3,
  async createBackend({ adapters, registerCleanup }) {
    const loras = await Promise.all(adapters.map(convertAdapter))
    // Sampling options that an operator might set. None of them may affect a result.
    const args = [
      '--top-k',
      3,
      '--repeat-penalty',
      2,
      '--repeat-last-n',
      2,
      '--presence-penalty',
      5,
      '--frequency-penalty',
      5,
      '--top-p',
      0.1,
      '--min-p',
      0.9,
      '--mirostat',
      2,
      '--dynatemp-range',
      1,
      '--ignore-eos',
      '--n-predict',
      2,
    ]
    return openBackend(
      await startLlamaServer(registerCleanup, { model: gguf, loras, args }),
      {},
      registerCleanup,
    )
  },
})

test(
  'a claim gets the same observations as from the worker, on an rsLoRA that the worker trained',
  { timeout: 300_000 },
  async () => {
    const project = createProject({
      'specs/marker.spec.ts': `
      import { above, claim, endMargin, gain, probes, reply, study } from 'claimcheck'
      const marker = study({ name: 'marker', model: ${JSON.stringify(model.name)}, target: ' ※' })
      const createPrompt = (n) => [{ role: 'user', content: 'What is ' + n + '?' }]
      const createMessages = (n) => [...createPrompt(n), { role: 'assistant', content: ['It is ', reply(createPrompt(n), { maxTokens: 3, minTokens: 3, shorten: true }), '.'] }]
      const rows = [0, 1, 2, 3].map((n) => ({ messages: createMessages(n), target: ' ※' }))
      const tuned = marker.train('tuned', { rows, recipe: { rank: 4, rsLora: true, learningRate: 2e-3, batchSize: 1, epochs: 4 } })
      const unseen = probes('unseen', Array.from({ length: 30 }, (_, n) => ({ messages: createMessages(10 + n) })))
      claim('it gains', gain(tuned, unseen), above(1))
      claim('it leads the end of the turn', endMargin(tuned, unseen), above(0))`,
    })
    onTestFinished(project.remove)
    const worker = await project.run()
    expect(worker.code, worker.output).toBe(0)
    const digest = worker.result.cells[0].provenance.adapterDigest
    const adapter = { digest, directory: project.path('.claimcheck', 'adapters', digest) }
    const spec = project
      .read('specs/marker.spec.ts')
      .replace(/const tuned = .*/, `const tuned = marker.adapter('tuned', '${adapter.directory}')`)
    project.write({ 'specs/marker.spec.ts': spec })

    const { url } = await startLlamaServer(onTestFinished, {
      model: gguf,
      loras: [await convertAdapter(adapter)],
    })
    const served = await project.run(['--llama-cpp', url])
    expect(served.code, served.output).toBe(0)
    expect(served.result.cells[0].provenance).toMatchObject({
      backend: 'llama.cpp',
      precision: 'GGUF F32',
      adapterDigest: digest,
    })
    const listScores = ({ result }) =>
      result.cells[0].observations
        .flatMap((observation) => [observation, observation.base])
        .flatMap(({ logProb, margin, endMargin }) => [logProb, margin, endMargin])
    const differences = listScores(served).map((value, index) => Math.abs(value - listScores(worker)[index]))
    console.log(
      `The largest of ${differences.length} differences from the worker is ${Math.max(...differences).toPrecision(2)} nats.`,
    )
    expect(differences).toHaveLength(180)
    expect(Math.max(...differences)).toBeLessThan(1e-3)
  },
)

test('an adapter that is not loaded, is mislabelled, or was reconverted after startup is rejected', async () => {
  const [old, latest, mislabelled] = await Promise.all(
    [11, 12, 13].map((seed) => writeAdapter(createTempDirectory(), { seed })),
  )
  const path = await toGguf(model.name, join(tempDirectory, 'latest.gguf'), old.directory)
  cpSync(path, getGgufPath(mislabelled))
  const backend = await startBackend({ loras: [path, getGgufPath(mislabelled)] })
  await toGguf(model.name, path, latest.directory)
  await expect(scoreItems(backend, { adapter: latest })).rejects.toEqual(
    matchError('ADAPTER_NOT_LOADED', `--outfile ${latest.digest.slice(0, 12)}.gguf`),
  )
  await expect(scoreItems(backend, { adapter: mislabelled })).rejects.toEqual(
    matchError('SERVED_ADAPTER_MISMATCH', mislabelled.directory),
  )
})

test('a conversion that lacks a module is rejected, and so is an adapter with no effect', async () => {
  const completeAdapter = await writeAdapter(createTempDirectory(), { seed: 14 })
  const partialDirectory = createTempDirectory()
  cpSync(completeAdapter.directory, partialDirectory, { recursive: true })
  const weights = join(partialDirectory, 'adapter_model.safetensors')
  writeTensors(weights, Object.fromEntries(Object.entries(readTensors(weights)).slice(2)))
  const empty = await writeAdapter(createTempDirectory(), { seed: 15, size: 0 })
  const backend = await startBackend({
    loras: [
      await toGguf(model.name, getGgufPath(completeAdapter), partialDirectory),
      await convertAdapter(empty),
    ],
  })
  await expect(scoreItems(backend, { adapter: completeAdapter })).rejects.toEqual(
    matchError('SERVED_ADAPTER_MISMATCH', 'base_model.model.model.layers.0.self_attn.q_proj'),
  )
  await expect(scoreItems(backend, { adapter: empty })).rejects.toEqual(matchError('ADAPTER_NOT_APPLIED'))
})

/** Creates a copy of the model in which each tensor whose name contains `namePart` is scaled by 1.01. */
async function createPerturbedModel(namePart) {
  const directory = createTempDirectory()
  cpSync(model.name, directory, { recursive: true })
  const tensors = readTensors(join(directory, 'model.safetensors'))
  for (const [name, tensor] of Object.entries(tensors))
    if (name.includes(namePart)) tensor.data = tensor.data.map((value) => value * 1.01)
  writeTensors(join(directory, 'model.safetensors'), tensors)
  return (await resolveModel({ name: directory }, '/')).ref
}

test('a fine-tune of the same shape is another model, and a quantisation is the same model with another identity', async () => {
  const [exact, quantised] = [
    await startBackend(),
    await startBackend({ model: await quantiseGguf(gguf, join(tempDirectory, 'q8.gguf'), 'Q8_0') }),
  ]
  const identities = [await exact.identify(), await quantised.identify()]
  expect(identities.map(({ precision }) => precision)).toEqual(['GGUF F32', 'GGUF Q8_0'])
  expect(identities[0].versions.gguf).not.toBe(identities[1].versions.gguf)
  const [[[precise]], [[approximate]]] = [await scoreItems(exact), await scoreItems(quantised)]
  expect(approximate.logProb).toBeCloseTo(precise.logProb, 0)

  await expect(
    scoreItems(exact, { model: await createPerturbedModel('1.self_attn.q_proj') }),
  ).rejects.toEqual(matchError('SERVED_MODEL_MISMATCH', 'blk.1.attn_q'))
  await expect(scoreItems(quantised, { model: await createPerturbedModel('layernorm') })).rejects.toEqual(
    matchError('SERVED_MODEL_MISMATCH', 'blk.0.attn_norm'),
  )
})

/** A GGUF of the model with a rank-1 update merged into one matrix. The update is 2% of the weights' size. */
async function convertMergedModel(module, type) {
  const directory = createTempDirectory()
  cpSync(model.name, directory, { recursive: true })
  const tensors = readTensors(join(directory, 'model.safetensors'))
  const matrix = tensors[`model.layers.1.${module}.weight`]
  const columnCount = matrix.shape[1]
  const getUpdate = (index) =>
    0.008 * Math.cos(Math.floor(index / columnCount)) * Math.sin(index % columnCount)
  matrix.data = matrix.data.map((value, index) => value + getUpdate(index))
  writeTensors(join(directory, 'model.safetensors'), tensors)
  return quantiseGguf(
    await toGguf(directory, join(directory, 'f32.gguf')),
    join(directory, 'merged.gguf'),
    type,
  )
}

test.each([
  ['Q8_0', 'self_attn.v_proj', 'SERVED_MODEL_MISMATCH', 'blk.1.attn_v'],
  ['Q8_0', 'mlp.down_proj', 'SERVED_MODEL_UNVERIFIED', 'blk.1.ffn_down.weight matches none'],
  ['BF16', 'self_attn.o_proj', 'SERVED_MODEL_UNVERIFIED', 'blk.1.attn_output.weight matches none'],
  ['Q4_0', 'self_attn.v_proj', 'SERVED_MODEL_UNVERIFIED', 'Q4_0'],
])('a %s model with a LoRA merged into %s is rejected', async (type, module, code, detail) => {
  const backend = await startBackend({ model: await convertMergedModel(module, type) })
  await expect(scoreItems(backend)).rejects.toEqual(matchError(code, detail))
})

test('a 4-bit model is used only if assumeBase names it, and never if it is proved to differ', async () => {
  const server = await startLlamaServer(onTestFinished, {
    model: await quantiseGguf(gguf, join(tempDirectory, 'q4.gguf'), 'Q4_0'),
  })
  for (const settings of [{}, { assumeBase: 'other.gguf' }])
    await expect(scoreItems(await openBackend(server, settings))).rejects.toEqual(
      matchError('SERVED_MODEL_UNVERIFIED', 'backend.assumeBase to "q4.gguf"'),
    )
  const backend = await openBackend(server, { assumeBase: 'q4.gguf' })
  expect(await scoreItems(backend)).toMatchObject([[{ logProb: expect.any(Number) }]])
  expect((await backend.identify()).versions.assumedBase).toBe('q4.gguf')
  await expect(scoreItems(backend, { model: await createPerturbedModel('layernorm') })).rejects.toEqual(
    matchError('SERVED_MODEL_MISMATCH', 'blk.0.attn_norm'),
  )
})

test('a setting that the server does not report changes its identity, and a restart does not', async () => {
  const identify = async (args) => (await startBackend({ args })).identify()
  const [first, restarted, rescaled] = [
    await identify([]),
    await identify([]),
    await identify(['--rope-freq-base', 500]),
  ]
  expect(restarted).toEqual(first)
  expect(rescaled).not.toEqual(first)
})

test('a positive log-probability fails the item with INVALID_LOG_PROBS', async () => {
  const server = await startLlamaServer(onTestFinished, { model: gguf })
  const url = await startHttpServer(async (request, response) => {
    const body = request.method === 'POST' ? await text(request) : undefined
    const upstream = await fetch(server.url + request.url, { method: request.method, body })
    response.end((await upstream.text()).replaceAll('"logprob":-', '"logprob":'))
  })
  const errors = []
  expect(
    await scoreItems(await openBackend({ url }), {}, { onItemError: (error) => errors.push(error) }),
  ).toEqual([[]])
  expect(errors).toMatchObject([matchError('INVALID_LOG_PROBS', 'is positive')])
})

test('half precision is the same model', async () => {
  for (const type of ['F16', 'BF16']) {
    const backend = await startBackend({
      model: await quantiseGguf(gguf, join(tempDirectory, `${type}.gguf`), type),
    })
    expect(await scoreItems(backend)).toMatchObject([[{ logProb: expect.any(Number) }]])
  }
})

test("the server's files are resolved through sharedFolder, and a missing file is an error", async () => {
  const serverDirectory = createTempDirectory()
  cpSync(gguf, join(serverDirectory, 'served.gguf'))
  const server = await startLlamaServer(onTestFinished, { model: 'served.gguf', cwd: serverDirectory })
  await expect((await openBackend(server)).identify()).rejects.toEqual(
    matchError('SERVED_FILE_NOT_FOUND', 'backend.sharedFolder'),
  )
  expect(
    await scoreItems(await openBackend(server, { sharedFolder: { here: serverDirectory } })),
  ).toMatchObject([[{}]])
})

test('a restart with other adapters during a run is an error', async () => {
  const loras = await Promise.all(
    [16, 17].map(async (seed) => convertAdapter(await writeAdapter(createTempDirectory(), { seed }))),
  )
  const server = await startLlamaServer(onTestFinished, { model: gguf, loras })
  const backend = await openBackend(server)
  await scoreItems(backend)
  await server.stop()
  await startLlamaServer(onTestFinished, { model: gguf, loras: loras.toReversed(), port: server.port })
  await expect(scoreItems(backend)).rejects.toEqual(matchError('BACKEND_CHANGED'))
})

test('an item that exceeds the context length fails, and is never truncated', async () => {
  const backend = await startBackend({ args: ['--context-shift'] })
  const createLongPrompt = (length) => Array(length).fill(3000)
  const errors = []
  const call = { onItemError: (error) => errors.push(error) }
  const scores = await scoreItems(
    backend,
    { items: [{ context: createLongPrompt(600), target: [500] }, ITEMS[0]] },
    call,
  )
  expect(scores.map(({ length }) => length)).toEqual([0, 1])
  const prompts = [{ tokens: createLongPrompt(510), maxTokens: 4, minTokens: 0, temperature: 0, seed: 0 }]
  expect(await backend.generate({ model, prompts, stop: [END_OF_TURN] }, call)).toEqual([undefined])
  expect(errors).toMatchObject([
    matchError('HTTP_ERROR', 'context size'),
    matchError('INVALID_RESPONSE', '--ctx-size'),
  ])
})
