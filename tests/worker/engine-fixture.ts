import { mkdtempSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, beforeAll, expect } from 'vitest'
import { computeAdapterDigest } from '../../harness/util/adapter-digest.ts'
import { createLocalWorker } from '../../harness/backend/worker/local.ts'
import { packTrainSteps } from '../../harness/backend/worker/packing.ts'
import { deriveSeed } from '../../harness/util/random.ts'
import { createTempDirectory } from '../backend/worker/worker-fixture.ts'
import { matchError } from '../support/match-error.ts'
import { startPython } from './python.ts'

export const PACKED_FAMILIES =
  'gemma gemma2 gemma3 gpt2 gpt-neox granite llama mistral olmo2 olmo3 phi3 qwen2 qwen3 smollm3'.split(' ')
export const UNPACKED_FAMILIES = ['alibi', 'hybrid', 'recurrent']
export const getTargetModules = (family) => (family === 'recurrent' ? ['in_proj'] : 'all-linear')

/** Starts the real worker and the reference implementation. Each takes seconds to start, so all tests share them. */
export function startEngineFixture() {
  const rootDirectory = createTempDirectory(afterAll)
  const worker = createLocalWorker(
    { kind: 'local', device: 'cpu', precision: 'float32' },
    join(rootDirectory, 'worker'),
  )
  const models = new Map()
  let reference
  beforeAll(async () => {
    reference = await startPython({ TRITON_INTERPRET: '1' })
    await worker.identify()
  }, 900_000)
  afterAll(async () => {
    reference?.stop()
    await worker.close()
  })

  const createDirectory = () => mkdtempSync(join(rootDirectory, 'directory-'))
  const callPython = (...args) => reference.call(...args)
  const getTinyModel = (family) =>
    models.getOrInsertComputed(family, async () => {
      const name = createDirectory()
      await callPython('write_family_model', family, name)
      return { name, revision: family }
    })
  const readAdapterRef = async (path) => ({ directory: path, digest: await computeAdapterDigest(path) })
  async function createRandomAdapter(model, options) {
    const path = createDirectory()
    await callPython(
      'write_random_adapter',
      model,
      { target_modules: ['q_proj', 'down_proj'], ...options },
      path,
    )
    return readAdapterRef(path)
  }
  async function expectScoreParity(request, tolerance) {
    const [actual, expected] = await Promise.all([worker.score(request), callPython('score_items', request)])
    expectCloseTo(actual, expected, tolerance)
    return actual
  }
  /** `maxDistance` bounds the norm of the adapters' difference, relative to the norm of PEFT's adapter. */
  async function expectTrainingParity(request, tolerance, maxDistance) {
    const expectedDirectory = createDirectory()
    const [actual, losses] = await Promise.all([
      worker.train(request, createDirectory()),
      callPython('train_adapter', request, expectedDirectory),
    ])
    expectCloseTo(actual.losses, losses, tolerance)
    expect(
      await callPython('compute_adapter_distance', actual.adapters.at(-1).directory, expectedDirectory),
    ).toBeLessThan(maxDistance)
    return actual.adapters.at(-1)
  }
  async function expectAdapterParity(request, losses, adapterDirectory) {
    const expectedDirectory = createDirectory()
    expectCloseTo(losses, await callPython('train_adapter', request, expectedDirectory), 1e-4)
    expect(await callPython('compute_adapter_distance', adapterDirectory, expectedDirectory)).toBeLessThan(
      1e-3,
    )
  }
  return {
    worker,
    callPython,
    createDirectory,
    getTinyModel,
    readAdapterRef,
    createRandomAdapter,
    expectScoreParity,
    expectTrainingParity,
    expectAdapterParity,
  }
}

/** An argument of `toThrow` that matches a failed job whose message contains or matches `detail`. */
export const matchJobError = (detail) => matchError('WORKER_JOB_FAILED', detail)

export function expectCloseTo(actual, expected, tolerance) {
  const toMatcher = (value) => {
    if (typeof value === 'number') return expect.closeTo(value, -Math.log10(2 * tolerance))
    if (Array.isArray(value)) return value.map(toMatcher)
    return Object.fromEntries(Object.entries(value).map(([key, inner]) => [key, toMatcher(inner)]))
  }
  expect(actual).toEqual(toMatcher(expected))
}

export const createTokenIds = (length, seed) =>
  Array.from({ length }, (_, index) => 3 + (deriveSeed(seed, index) % 125))

const [rootPrefix, branch] = [createTokenIds(9, 1), createTokenIds(5, 2)]

/** The sequences branch at two depths. One is a duplicate, one is a prefix of others, and most exceed the sliding window. */
export const SEQUENCES = [
  [...rootPrefix, ...createTokenIds(12, 3)],
  [...rootPrefix, ...branch, ...createTokenIds(3, 4)],
  [...rootPrefix, ...branch, ...createTokenIds(11, 5)],
  [...rootPrefix, ...branch],
  createTokenIds(4, 6),
  [...rootPrefix, ...createTokenIds(12, 3)],
]

export const createScoreRequest = (model, overrides = {}) => ({
  model,
  items: SEQUENCES.map((tokens) => ({ context: tokens.slice(0, -2), target: tokens.slice(-2) })),
  endOfTurn: 2,
  temperature: 0.7,
  ...overrides,
})

export const createTrainRequest = (model, { lora, ...overrides } = {}) => ({
  model,
  seed: 0,
  lora: { rank: 4, alpha: 8, rsLora: true, dropout: 0, modules: 'all-linear', ...lora },
  adamW: { betas: [0.9, 0.99], epsilon: 1e-6, weightDecay: 0.1, maxGradNorm: 1 },
  rows: SEQUENCES.map((tokens) => ({ tokens, lossAt: [2, tokens.length - 1] })),
  steps: [
    { rows: [0, 1, 2, 3, 4, 5], learningRate: 1e-3 },
    { rows: [3, 3, 0], learningRate: 3e-3 },
    { rows: [4, 2, 1], learningRate: 2e-3 },
  ],
  saveAt: [3],
  ...overrides,
})

/** Every step has the same tensor shapes, so that a layer is traced only once. */
export const SAME_SHAPE_STEPS = [1e-3, 3e-3, 2e-3].map((learningRate) => ({ rows: [0, 1], learningRate }))

export const createTrainJob = (request) => ({ kind: 'train', ...request, steps: packTrainSteps(request) })

/** Many samples of a few prompts, with lengths up to `maxTokens`, and one set of `options` for each prompt. */
export const createSampleRequest = (model, sampleCount, maxTokens, options) => ({
  model,
  prompts: options.flatMap((promptOptions, index) =>
    Array.from({ length: sampleCount }, (_, sample) => ({
      tokens: SEQUENCES[index],
      maxTokens: 1 + (deriveSeed(index, sample) % maxTokens),
      minTokens: sample % 4,
      seed: deriveSeed(sample, index),
      ...promptOptions,
    })),
  ),
  stop: [2],
})

export const SAMPLING_OPTIONS = [
  { temperature: 1 },
  { temperature: 0.6, repetitionPenalty: 1.3 },
  { temperature: 1.2, topK: 20, topP: 0.8 },
  { temperature: 0.9, topP: 0.9 },
]

export const createGenerateRequest = (model, prompt = {}) => ({
  model,
  prompts: SEQUENCES.slice(1).map((tokens, index) => ({
    tokens,
    maxTokens: 1 + 5 * index,
    minTokens: index,
    temperature: 0,
    seed: index,
    ...prompt,
  })),
  stop: [2, 10, 20, 30, 40, 50, 60, 70],
})
