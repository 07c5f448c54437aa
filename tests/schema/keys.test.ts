import * as fc from 'fast-check'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import * as z from 'zod'
import { getReplyKey } from '../../harness/schema/replies.ts'
import { getArmKey, getInputsKey, getProbesKey, getPromptsKey } from '../../harness/schema/definition-keys.ts'
import { recipeSchema } from '../../harness/schema/recipe.ts'
import { attachDigest } from '../../harness/schema/cell-request.ts'
import * as keys from '../../harness/schema/store-keys.ts'
import { Migration } from '../../harness/store/migration.ts'

const reply = { replyTo: [{ role: 'user', content: 'Hi' }], maxTokens: 9, minTokens: 0, shorten: true }
const createTurns = (...contents) =>
  contents.map((content, index) => ({ role: index % 2 ? 'assistant' : 'user', content }))
const probes = [{ id: 'p', cluster: 'Hi', messages: createTurns('Hi', ['So ', reply]), target: '!' }]
const createArm = (options = {}, rows = [{ messages: createTurns('a'), target: '!' }]) => ({
  kind: 'trained',
  recipe: recipeSchema.parse(options),
  seed: 1,
  rows,
})
const adapter = { kind: 'adapter', source: 'owner/adapter', revision: 'v1', subfolder: 'last' }

const versions = { torch: '2.11.0+cu130', transformers: '5.17.0', peft: '0.21.3' }
const version1Fingerprint = { backend: 'worker', device: 'cpu', precision: 'float32', versions }
const fingerprint = { ...version1Fingerprint, numerics: 1 }
const model = { name: 'owner/model', revision: '1'.repeat(40) }
const localModel = { name: '/project/model', revision: '2'.repeat(64) }
const weights = { fingerprint, model, adapterDigest: '3'.repeat(64) }
const request = {
  model,
  arm: attachDigest(createArm()),
  step: 2,
  probes: attachDigest(probes),
  rules: { mayHoldTarget: false },
  reading: { kind: 'text', maxTokens: 8, temperature: 0, seed: 0 },
  withBase: false,
}
const plan = {
  seed: 1,
  lora: { rank: 2, alpha: 4, rsLora: false, dropout: 0, modules: ['q_proj'] },
  adamW: { betas: [0.9, 0.999], epsilon: 1e-8, weightDecay: 0, maxGradNorm: 1 },
  rows: [{ tokens: [1, 2], lossAt: [1] }],
  steps: [{ rows: [0], learningRate: 0.1 }],
}
const scores = { ...weights, endOfTurn: 2, temperature: 1 }
const completions = { ...weights, stop: [2] }
const prompt = { tokens: [1], maxTokens: 8, minTokens: 0, temperature: 0, seed: 0 }
const cell = { ...weights, adapterDigest: undefined, release: '0.1.0', chatDigest: '4'.repeat(64), request }
const localContent = {
  model: '2'.repeat(64),
  adapter: { weights: '3'.repeat(64), tokenizer: '5'.repeat(64) },
}

/** Each key function, with a value for each of its inputs. */
const CASES = {
  reply: [getReplyKey, reply],
  baseArm: [getArmKey, { kind: 'base' }],
  adapterArm: [getArmKey, adapter],
  trainedArm: [getArmKey, createArm()],
  probes: [getProbesKey, probes],
  prompts: [getPromptsKey, probes],
  inputs: [(inputs) => getInputsKey(inputs, {}), request],
  localInputs: [(local) => getInputsKey(request, local), localContent],
  scoreItem: [keys.getScoreItemKey, { context: [1, 2], target: [3] }],
  prompt: [keys.getPromptKey, prompt],
  sampledPrompt: [keys.getPromptKey, { ...prompt, topP: 0.9, topK: 20, repetitionPenalty: 1.1 }],
  scores: [keys.getScoresKey, scores],
  completions: [keys.getCompletionsKey, completions],
  training: [keys.getTrainingKey, { fingerprint, model, plan }],
  localTraining: [keys.getTrainingKey, { fingerprint, model: localModel, plan }],
  cell: [keys.getCellKey, cell],
  worker: [
    keys.getWorkerKey,
    { device: 'auto', precision: 'auto', numerics: 1, packages: ['torch-2.11.0'], hardware: ['linux-x64'] },
  ],
  module: [keys.getModuleKey, { path: 'backend.ts', options: { port: 1 } }],
  server: [keys.getServerKey, { kind: 'vllm', url: 'http://localhost:8000' }],
}

test('every key has its pinned value', () => {
  // A change here orphans stored entries or recordings, so it needs a migration.
  expect(
    Object.fromEntries(Object.entries(CASES).map(([name, [getKey, inputs]]) => [name, getKey(inputs)])),
  ).toEqual({
    reply: '69162a69dac484b3',
    baseArm: 'f1c16509298a2ebab66abea50d7d47f73724def5ba2a8042fefa938b3c0e3be3',
    adapterArm: '67f9a04f487142f1b1bcbbecbd16fd20685fc185fb795f55ffc6dc07a3bc16e5',
    trainedArm: '69630790b6d968d590ef8a659c44aa7c2a2281a61a03a8453a27faf1ae0305cf',
    probes: 'b9d763a2d80341465fa4e7af6dc1bdea7201944ead30d66c2da19dab31468f49',
    prompts: 'f5841149d654e42a',
    inputs: 'cedfe800e8ba8fce',
    localInputs: '8a97924e598d5c17',
    scoreItem: '868cc48c2281eedb8c7a6e6419c4fa85',
    prompt: 'd49c3500615255b4001cbcee6b87cf1c',
    sampledPrompt: '59d98b41a510e5394e974a7d3ab2ba6c',
    scores: '2113622c88418ed51f619e59cb6616344992dc5cf73a07ae93bb930d224c6683',
    completions: 'ba12ef9c9c7fa9b8200dd82c7fc813988cfdf21097ee7c40b9d90beb66ab5b6c',
    training: '770191d9a8e9c13ab49e3e689d6ec40d1974bc64e40dd4643b59bddd0a4363f6',
    localTraining: 'cae14891289f07cb1a0e03fa31403bc9e4d01c774eb987d6d37c55c8c9bc5d8a',
    cell: '17325b6d3e2c8f1dc76f42d482c0688b5d22f0f1edfc6e00a91fc003612dde14',
    worker: 'e4e7ccdcaeb148a86c507459c991e4f4907bada13a7ab2c30cc371a40742bfda',
    module: 'c4570291c8b8f7e523a21ff4190f8e5807c4daad89b5d76d171559792573b3b8',
    server: 'c90b6763c5c1249db8f2b7eeb751944de7fa65f44cfc9b5c550916691a678cec',
  })
})

test('the version 1 keys have the values that claimcheck 0.1.0 computes', () => {
  const migration = new Migration('/project', {
    setups: [version1Fingerprint],
    roots: ['/before'],
    models: [],
  })
  expect({
    scores: migration.getScoresKeys(scores),
    completions: migration.getCompletionsKeys(completions),
    trainings: migration.getTrainingKeys({ fingerprint, model: localModel, plan }).map(({ key }) => key),
  }).toEqual({
    scores: ['e82d185c8513cc9ff89c5bc5d86e224d12190eeccec37e2e22d19a571bdbd837'],
    completions: ['b978f7dce6d73506d3377ee827d7bfe6473b5a792aaf05a2a535dd48553e4b09'],
    trainings: [
      '160e2cbdec60cc2e2cd39d42c40fcd0a5e69f0d959f7dd4cf4a805f382eeb2b6',
      'ead0c8f6d20b4e2e567cdde6fbf415a8d978c895c32bc783f03060bab8b1a1d2',
    ],
  })
  expect(migration.getScoresKeys({ ...scores, fingerprint: { ...fingerprint, numerics: 2 } })).toEqual([])
})

/** Yields copies of `value` that each differ from it in one leaf, with that leaf's path. */
function* mutateLeaves(value, path = '') {
  if (typeof value === 'object') {
    for (const [key, child] of Object.entries(value)) {
      for (const [leaf, mutated] of mutateLeaves(child, `${path}.${key}`))
        yield [leaf, Object.assign(structuredClone(value), { [key]: mutated })]
    }
  } else if (value !== undefined) {
    yield [path, typeof value === 'boolean' ? !value : typeof value === 'number' ? value + 1 : `9${value}`]
  }
}

/** The inputs that a key omits on purpose. A definition's `value` is represented by its `digest`. */
const OMITTED = {
  adapterArm: /kind/,
  trainedArm: /lossOn/,
  prompts: /\.(id|cluster)$/,
  inputs: /\.(value|rules|reading|withBase)\b/,
  cell: /\.value\.|request\.model/,
}

test.each(Object.keys(CASES).filter((name) => name !== 'baseArm'))(
  'each input changes the key of %s',
  (name) => {
    const [getKey, inputs] = CASES[name]
    const mutations = [...mutateLeaves(inputs)].filter(([path]) => !OMITTED[name]?.test(path))
    expect(mutations.length).toBeGreaterThan(1)
    for (const [path, mutated] of mutations) expect(getKey(mutated), path).not.toBe(getKey(inputs))
  },
)

test.each(Object.keys(CASES))('the key of %s does not depend on the order of properties', (name) => {
  const reverseKeys = (value) => {
    if (typeof value !== 'object') return value
    if (Array.isArray(value)) return value.map(reverseKeys)
    return Object.fromEntries(
      Object.entries(value)
        .map(([key, child]) => [key, reverseKeys(child)])
        .reverse(),
    )
  }
  const [getKey, inputs] = CASES[name]
  expect(getKey(reverseKeys(inputs))).toBe(getKey(inputs))
})

test('the name of a back end is in no key', () => {
  const namedRequest = { ...request, backend: 'other' }
  expect(keys.getCellKey({ ...cell, request: namedRequest })).toBe(keys.getCellKey(cell))
  expect(getInputsKey(namedRequest, {})).toBe(getInputsKey(request, {}))
})

test('a local model is identified by its content, and a training ignores patch versions', () => {
  const getKey = (name, torch) =>
    keys.getTrainingKey({
      fingerprint: { ...fingerprint, versions: { ...versions, torch } },
      model: { ...localModel, name },
      plan,
    })
  expect(getKey('/renamed/model', '2.11.3')).toBe(getKey('/project/model', '2.11.0+cu130'))
  expect(getKey('/project/model', '2.12.0')).not.toBe(getKey('/project/model', '2.11.0'))
})

describe('an option that was added later', () => {
  test('leaves the keys unchanged at its default', () => {
    expect(keys.getPromptKey({ ...prompt, topP: 1, topK: undefined, repetitionPenalty: 1 })).toBe(
      keys.getPromptKey(prompt),
    )
    expect(getInputsKey({ ...request, template: {} }, {})).toBe(getInputsKey(request, {}))
    expect(getInputsKey({ ...request, template: { a: 1 } }, {})).not.toBe(getInputsKey(request, {}))
    const rules = { mayHoldTarget: false, allowEmpty: true, exact: true, drawn: false }
    expect(keys.getCellKey({ ...cell, request: { ...request, rules } })).toBe(keys.getCellKey(cell))
  })

  test('is in the key of an arm only when it is set, even if no key function lists it', async () => {
    vi.resetModules()
    vi.doMock('../../harness/schema/recipe.ts', () => ({
      recipeSchema: recipeSchema.extend({ noise: z.number().default(0) }),
    }))
    onTestFinished(() => vi.doUnmock('../../harness/schema/recipe.ts'))
    const { getArmKey: getLaterKey } = await import('../../harness/schema/definition-keys.ts')
    const arm = createArm()
    const getKey = (noise) => getLaterKey({ ...arm, recipe: { noise, ...arm.recipe } })
    expect(getKey(0)).toBe(getArmKey(arm))
    expect(getKey(0.5)).not.toBe(getArmKey(arm))
  })

  test('lossOn separates exactly those arms whose loss masks differ', () => {
    const row = fc.record({ turnCount: fc.constantFrom(2, 4, 6), hasTarget: fc.boolean() })
    const lossOn = fc.constantFrom('assistant', 'last', 'all')
    const getTrainedTurns = (option, { turnCount, hasTarget }) =>
      hasTarget ? 0 : { last: 1, assistant: turnCount / 2, all: turnCount }[option]
    const property = fc.property(
      fc.array(row, { minLength: 1, maxLength: 3 }),
      lossOn,
      lossOn,
      (shapes, first, second) => {
        const rows = shapes.map(({ turnCount, hasTarget }) => ({
          messages: createTurns(...'abcdef'.slice(0, turnCount)),
          target: hasTarget ? '!' : undefined,
        }))
        const hasSameMask = shapes.every(
          (shape) => getTrainedTurns(first, shape) === getTrainedTurns(second, shape),
        )
        const [firstKey, secondKey] = [first, second].map((option) =>
          getArmKey(createArm({ lossOn: option }, rows)),
        )
        expect(firstKey === secondKey).toBe(hasSameMask)
      },
    )
    fc.assert(property, { seed: 1, numRuns: 200 })
  })
})
