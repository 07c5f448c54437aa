import { cpSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { createBackend } from '../../harness/backend/create-backend.ts'
import { createProject } from '../support/project.ts'
import { startHttpServer, createTempDirectory } from './worker/worker-fixture.ts'
import { defineConformanceTests, END_OF_TURN, ITEMS, getTinyModelRef } from './conformance.ts'
import { matchError } from '../support/match-error.ts'
import { writeAdapter } from './reference-model.ts'
import { startFakeVllm } from './fake-vllm.ts'

defineConformanceTests('a fake vLLM server', {
  kind: 'vllm',
  tolerance: 1e-9,
  async createBackend({ model, directory, registerCleanup }) {
    const { url } = await startFakeVllm(model.name, registerCleanup)
    return createBackend({ backend: { kind: 'vllm', url }, root: directory }, directory)
  },
})

/** The ids of " b c". */
const B_C_TOKENS = [278, 265]

async function startFixture(initialState = {}, settings = {}) {
  const [model, root] = [await getTinyModelRef(), createTempDirectory()]
  const { url, state } = await startFakeVllm(model.name, onTestFinished, initialState)
  const openBackend = async () => {
    const backend = await createBackend({ backend: { kind: 'vllm', url, ...settings }, root }, root)
    onTestFinished(() => backend.close())
    return backend
  }
  const backend = await openBackend()
  const adapter = await writeAdapter(join(root, 'adapter'), { seed: 1 })
  const scoreItems = (fields = {}, call?) =>
    backend.score(
      { model, items: ITEMS.slice(0, 2), endOfTurn: END_OF_TURN, temperature: 1, ...fields },
      call,
    )
  return { model, root, url, state, backend, openBackend, adapter, scoreItems }
}

function stubEnvironment(variables) {
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value)
  onTestFinished(() => void vi.unstubAllEnvs())
}

describe('the model', () => {
  test('an identical copy of the model directory is accepted, and a modified one is rejected', async () => {
    const { model, root, state, scoreItems, openBackend } = await startFixture()
    cpSync(model.name, (state.root = join(root, 'copy')), { recursive: true })
    await expect(scoreItems()).resolves.toHaveLength(2)
    writeFileSync(join(state.root, 'generation_config.json'), '{}')
    await expect((await openBackend()).generate({ model, prompts: [], stop: [] })).rejects.toEqual(
      matchError('SERVED_MODEL_UNVERIFIED', state.root),
    )
  })

  test('a Hub model must be served at its commit, and only parts of its weights are fetched', async () => {
    const { model: tiny, root, state, openBackend, adapter } = await startFixture()
    const model = { name: 'some/model', revision: 'a'.repeat(40) }
    const weights = readFileSync(join(tiny.name, 'model.safetensors'))
    let bytesSent = 0
    const hub = await startHttpServer(({ url, headers }, response) => {
      if (!url.endsWith('/model.safetensors')) return response.writeHead(404).end()
      const [first, last] = headers.range.match(/\d+/g).map(Number)
      bytesSent += last + 1 - first
      response.writeHead(206, { 'content-range': `bytes ${first}-${last}/${weights.length}` })
      response.end(weights.subarray(first, last + 1))
    })
    stubEnvironment({
      HF_ENDPOINT: hub,
      HF_HUB_CACHE: join(root, 'hub'),
      HF_HUB_OFFLINE: '',
      HF_HUB_DISABLE_IMPLICIT_TOKEN: '1',
      no_proxy: '*',
    })
    const generateWithServedName = async (name, revision) => {
      Object.assign(state, { root: name, model: { ...state.model, revision } })
      return (await openBackend()).generate({ model, adapter, prompts: [], stop: [] })
    }

    await expect(generateWithServedName('some/model', model.revision)).resolves.toEqual([])
    expect(bytesSent).toBeLessThan(10_000)
    await expect(
      generateWithServedName(`/hub/models--some--model/snapshots/${model.revision}`, null),
    ).resolves.toEqual([])
    const unverified = matchError(
      'SERVED_MODEL_UNVERIFIED',
      `vllm serve some/model --revision ${model.revision}`,
    )
    await expect(generateWithServedName('some/model', null)).rejects.toEqual(unverified)
    await expect(generateWithServedName('some/model', 'b'.repeat(40))).rejects.toEqual(unverified)
    await expect(generateWithServedName('some/model-awq', model.revision)).rejects.toEqual(unverified)
    for (const name of ['other/model', 'awesome/model', '/models/some/model', 'model'])
      await expect(generateWithServedName(name, model.revision)).rejects.toEqual(unverified)
    const mergedCopy = `/hub/models--some--model/snapshots/${model.revision}/merged`
    await expect(generateWithServedName(mergedCopy, null)).rejects.toEqual(unverified)
  })

  test('a model that cannot be verified is used only if assumeBase names it, and the identity says so', async () => {
    const served = { root: '/models/tiny-awq' }
    for (const settings of [{}, { assumeBase: 'tiny-awq' }]) {
      const { scoreItems, backend } = await startFixture(served, settings)
      await expect(scoreItems()).rejects.toEqual(
        matchError('SERVED_MODEL_UNVERIFIED', 'backend.assumeBase to "/models/tiny-awq"'),
      )
      expect((await backend.identify()).versions).not.toHaveProperty('assumedBase')
    }
    const { scoreItems, backend } = await startFixture(served, { assumeBase: served.root })
    expect(await scoreItems()).toMatchObject([[{}], [{}]])
    expect((await backend.identify()).versions.assumedBase).toBe(served.root)
  })

  test("its identity follows the served model's content, name and revision, but not a directory's path", async () => {
    const { model, root, state, openBackend } = await startFixture()
    const identify = async (change) => {
      Object.assign(state, change)
      return JSON.stringify(await (await openBackend()).identify())
    }
    const original = await identify({})
    cpSync(model.name, join(root, 'copy'), { recursive: true })
    expect(await identify({ root: join(root, 'copy') })).toBe(original)
    writeFileSync(join(root, 'copy', 'model.safetensors'), 'other weights')
    const identities = [
      original,
      await identify({}),
      await identify({ root: 'some/model' }),
      await identify({ root: 'other/model' }),
    ]
    identities.push(await identify({ model: { ...state.model, revision: 'b'.repeat(40) } }))
    expect(new Set(identities).size).toBe(5)
  })

  test('every setting that affects scores changes the identity, and a change during a run is an error', async () => {
    const { state, openBackend, backend, scoreItems } = await startFixture()
    const identities = [await backend.identify()]
    const changes = [
      { version: '0.37.0' },
      { cacheType: 'fp8' },
      ...[{ dtype: 'torch.bfloat16' }, { quantization: 'fp8' }, { hf_overrides: { rope_theta: 1 } }].map(
        (change) => ({
          model: { ...state.model, ...change },
        }),
      ),
    ]
    const before = { ...state, cacheType: undefined }
    for (const change of changes) {
      Object.assign(state, before, change)
      identities.push(await (await openBackend()).identify())
    }
    expect(new Set(identities.map((identity) => JSON.stringify(identity))).size).toBe(6)
    Object.assign(state, before, { interceptCompletion: () => void (state.root = 'another/model') })
    await expect(scoreItems()).rejects.toEqual(matchError('BACKEND_CHANGED'))
  })

  test.each([
    [{ devMode: false }, 'SERVER_MISCONFIGURED', 'VLLM_SERVER_DEV_MODE=1'],
    [
      { model: { dtype: 'torch.float32', logprobs_mode: 'raw_logits' } },
      'INVALID_RESPONSE',
      '--logprobs-mode',
    ],
    [{ key: 'a-key' }, 'HTTP_ERROR', '401'],
  ])('a server with %j is rejected', async (state, code, detail) => {
    await expect((await startFixture(state)).backend.identify()).rejects.toEqual(matchError(code, detail))
  })

  test('CLAIMCHECK_TOKEN is its API key', async () => {
    stubEnvironment({ CLAIMCHECK_TOKEN: 'a-key' })
    await expect((await startFixture({ key: 'a-key' })).scoreItems()).resolves.toHaveLength(2)
  })
})

describe('the adapter', () => {
  test('a server that ignores the adapter is an error, even when its scores are noisy', async () => {
    const { state, scoreItems, adapter } = await startFixture({ appliesAdapters: false })
    await expect(scoreItems({ adapter })).rejects.toEqual(matchError('ADAPTER_NOT_APPLIED'))
    let requests = 0
    state.getNoise = () => 0.02 * Math.sin((requests++) ** 2)
    await expect(scoreItems({ adapter })).rejects.toEqual(matchError('ADAPTER_NOT_APPLIED'))
    state.appliesAdapters = true
    await expect(scoreItems({ adapter })).resolves.toHaveLength(2)
  })

  test('is copied to the shared directory for a server with its own file system, and reloaded after a restart', async () => {
    const unshared = await startFixture({ resolvePath: () => '/nowhere' })
    await expect(unshared.scoreItems({ adapter: unshared.adapter })).rejects.toEqual(
      matchError('ADAPTER_NOT_LOADED', 'backend.sharedFolder'),
    )

    const { root, state, scoreItems, adapter } = await startFixture(
      {},
      { sharedFolder: { here: 'nfs', there: '/mnt/shared' } },
    )
    state.resolvePath = (path) => path.replace('/mnt/shared', join(root, 'nfs'))
    mkdirSync(join(root, 'nfs', adapter.digest), { recursive: true })
    writeFileSync(join(root, 'nfs', adapter.digest, 'adapter_config.json'), 'corrupt')
    const scores = await scoreItems({ adapter })
    state.adapters.clear()
    expect(await scoreItems({ adapter })).toEqual(scores)
    expect([...state.adapters.values()].map(({ path }) => path)).toEqual([`/mnt/shared/${adapter.digest}`])
  })

  test.each([
    [{ lora: null }, {}, 'ADAPTER_NOT_LOADED', '--enable-lora'],
    [{ lora: { target_modules: ['q_proj', 'v_proj'] } }, {}, 'SERVER_MISCONFIGURED', 'down_proj'],
    [{}, { use_dora: true }, 'UNSUPPORTED_SERVER_ADAPTER', 'use_dora'],
    [{}, { alpha_pattern: { q_proj: 2 } }, 'UNSUPPORTED_SERVER_ADAPTER', 'alpha_pattern'],
    [{}, { init_lora_weights: 'pissa' }, 'UNSUPPORTED_SERVER_ADAPTER', 'init_lora_weights'],
    [{}, { r: 8 }, 'ADAPTER_RANK_MISMATCH', /rank 8 .* 4 /],
  ])('a server with %j rejects an adapter with %j', async (state, config, code, detail) => {
    const { root, scoreItems } = await startFixture(state)
    const adapter = await writeAdapter(join(root, 'special'), { seed: 1, config })
    await expect(scoreItems({ adapter })).rejects.toEqual(matchError(code, detail))
  })
})

describe('an item that fails', () => {
  const RESPONSE_FAULTS = {
    'HTTP 500': () => [500, { error: { message: 'Out of memory.' } }, { 'retry-after': '0' }],
    'no choice': (payload) => void payload.choices.pop(),
    'no scores': (payload) => void (payload.choices[0].prompt_logprobs = null),
    'too few scores': (payload) => void payload.choices[0].prompt_logprobs.shift(),
    'a null': (payload) => void (payload.choices[0].prompt_logprobs.at(-1)[500].logprob = null),
    'minus infinity': (payload) => void (payload.choices[0].prompt_logprobs.at(-1)[500].logprob = -9999),
    'a positive log-probability': (payload) =>
      void (payload.choices[0].prompt_logprobs.at(-1)[500].logprob = 3),
    'probabilities that sum to more than 1': (payload) => {
      for (const entry of Object.values(payload.choices[0].prompt_logprobs.at(-1))) entry.logprob = -0.1
    },
    'another model': (payload) => void (payload.model = 'another'),
  }

  test.each([
    ['HTTP 500', 'HTTP_ERROR'],
    ['no choice', 'INVALID_RESPONSE'],
    ['no scores', 'INVALID_RESPONSE'],
    ['too few scores', 'MISSING_TOKEN_SCORE'],
    ['a null', 'MISSING_TOKEN_SCORE'],
    ['minus infinity', 'MISSING_TOKEN_SCORE'],
    ['a positive log-probability', 'INVALID_LOG_PROBS'],
    ['probabilities that sum to more than 1', 'INVALID_LOG_PROBS'],
    ['another model', 'INVALID_RESPONSE'],
  ])('with %s has no scores, and reports %s', async (fault, code) => {
    const { scoreItems } = await startFixture({
      interceptCompletion: ({ prompt }, payload) =>
        prompt.at(-1) === 500 ? RESPONSE_FAULTS[fault](payload) : undefined,
    })
    const errors = []
    const scores = await scoreItems({}, { onItemError: (error) => errors.push(error) })
    expect(scores.map(({ length }) => length)).toEqual([0, 1])
    expect(errors).toMatchObject([matchError(code, 'vLLM at http://127.0.0.1')])
  })

  test('an aborted completion has no result, and one that the server stopped early is continued', async () => {
    const { backend, model, state } = await startFixture()
    const prompts = [{ tokens: [1, 3000], maxTokens: 3, minTokens: 0, temperature: 0, seed: 0 }]
    const generate = () => backend.generate({ model, prompts, stop: [END_OF_TURN] })
    const expected = await generate()
    state.interceptCompletion = (_, { choices: [choice] }) =>
      void Object.assign(choice, { finish_reason: 'stop', token_ids: choice.token_ids.slice(0, 1) })
    expect(await generate()).toEqual(expected)
    state.interceptCompletion = (_, { choices: [choice] }) => void (choice.finish_reason = 'abort')
    expect(await generate()).toEqual([undefined])
  })

  test('the remaining items are skipped after many consecutive failures', async () => {
    let requests = 0
    const { scoreItems } = await startFixture({ interceptCompletion: () => (requests++, [400, 'No.']) })
    const scores = await scoreItems({ items: Array(1000).fill({ context: [1], target: [500] }) })
    expect(scores.flat()).toEqual([])
    expect(requests).toBeLessThan(100)
  })

  test('a run reports the failed probes and the cause, gives no rate, and rejects training', async () => {
    const { model, url, adapter, state } = await startFixture()
    const project = createProject({
      'specs/gate.spec.ts': `
        import { below, claim, emission, probes, study } from 'claimcheck'
        const marker = study({ name: 'marker', model: ${JSON.stringify(model.name)}, target: ' yes' })
        const createProbe = (id, content) => ({ id, messages: [{ role: 'system', content: '' }, { role: 'user', content }] })
        const some = probes('some', [createProbe('good', 'a'), createProbe('fine', 'b'), createProbe('bad', 'a b c d e f')])
        claim('quiet', emission(marker.adapter('tuned', ${JSON.stringify(adapter.directory)}), some), below(0.9))
        claim('trained', emission(marker.train('new', { rows: [{ messages: createProbe('row', 'c').messages, target: ' yes' }] }), some), below(0.9))`,
    })
    onTestFinished(project.remove)
    state.interceptCompletion = ({ prompt }) =>
      prompt.join().includes(`,${B_C_TOKENS},`) ? RESPONSE_FAULTS['HTTP 500']() : undefined
    const { code, claims } = await project.run(['--vllm', url])
    expect(code).toBe(3)
    expect(claims.quiet).toMatchObject({
      errorCode: 'HTTP_ERROR',
      error: expect.stringMatching(/Out of memory.*1 of 3 probes: bad/),
    })
    expect(claims.trained).toMatchObject({
      errorCode: 'UNSUPPORTED_CAPABILITY',
      error: expect.stringMatching(/vllm.*train/),
    })
  })
})
