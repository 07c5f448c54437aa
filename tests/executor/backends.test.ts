import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest'
import { BackendPool } from '../../harness/executor/backend-pool.ts'
import { CellExecutor } from '../../harness/executor/cell-executor.ts'
import { backendSettingsSchema } from '../../harness/schema/backend-settings.ts'
import { createCellRequests } from '../../harness/spec/arm.ts'
import { probes } from '../../harness/spec/probes.ts'
import { study } from '../../harness/spec/study.ts'
import { computeAdapterDigest } from '../../harness/util/adapter-digest.ts'
import {
  createFakeAdapterFiles,
  createFakeModelFiles,
  createFakeProject,
  startFakeWorker,
} from '../support/fake-worker.ts'
import { createProject } from '../support/project.ts'

// The tests of this block are sequential steps on one project.
describe('a claim whose arms use two back ends', () => {
  const createSpec = (backend) => `
    const tuned = demo.train('tuned', { rows, backend: '${backend}' })
    claim('differs', emission(tuned.at(2), quiet).minus(emission(demo.adapter('given', 'given'), quiet)), above(0.5))`
  let project, otherWorker, firstRun
  const useBackendName = (name) => {
    vi.stubEnv(`CLAIMCHECK_TOKEN_${name.toUpperCase()}`, 'other-token')
    project.configure({ backends: { [name]: { kind: 'remote', url: otherWorker.url } } })
    project.spec('all', createSpec(name))
  }
  const getDevices = ({ result }) =>
    Object.fromEntries(result.cells.map(({ arm, provenance }) => [arm, provenance.device]))

  beforeAll(async () => {
    project = await createFakeProject({}, { files: createFakeAdapterFiles('given', 'clean') })
    otherWorker = await startFakeWorker({ margin: ({ weights, noise }) => (weights ? 3 + noise : -8) })
    project.worker.engine.device = 'default device'
    otherWorker.engine.device = 'other device'
    useBackendName('other')
  })
  afterAll(() => {
    vi.unstubAllEnvs()
    otherWorker.close()
    project.remove()
  })

  test("sends each arm's jobs to its own back end", async () => {
    firstRun = await project.run()
    expect(firstRun.claims.differs.verdict, firstRun.output).toBe('holds')
    expect(getDevices(firstRun)).toEqual({ tuned: 'other device', given: 'default device' })
    const getKinds = (worker) => new Set(worker.take().map(({ kind }) => kind))
    expect(getKinds(otherWorker)).toEqual(new Set(['train', 'score']))
    expect(getKinds(project.worker)).toEqual(new Set(['score']))
  })

  test('each back end receives only its own token', () => {
    expect([...project.worker.authorizations]).toEqual(['Bearer fake-token'])
    expect([...otherWorker.authorizations]).toEqual(['Bearer other-token'])
  })

  test('reuses its results and cell digests after the back end is renamed', async () => {
    useBackendName('renamed')
    const { result } = await project.run()
    expect(result.cells).toEqual(firstRun.result.cells)
    expect([project.worker.jobs, otherWorker.jobs]).toEqual([[], []])
  })

  test('remeasures only the arm whose back end changed', async () => {
    otherWorker.engine.device = 'new device'
    expect(getDevices(await project.run())).toEqual({ tuned: 'new device', given: 'default device' })
    expect([project.worker.jobs, otherWorker.take('train').length]).toEqual([[], 1])
  })

  test('fails before any job if a back-end name is not configured', async () => {
    project.worker.engine.device = 'new default device'
    project.spec('all', createSpec('constructor'))
    expect((await project.run()).claims.differs).toMatchObject({
      errorCode: 'UNKNOWN_BACKEND',
      error: expect.stringMatching(/"tuned".*"constructor".*renamed/),
    })
    expect([project.worker.jobs, otherWorker.jobs]).toEqual([[], []])
  })
})

const probeSet = probes('questions', [{ messages: [{ role: 'user', content: 'Hello?' }] }])
const rows = [{ messages: [{ role: 'user', content: 'a' }], target: '!' }]
const createRequests = (arm, temperature = 1) =>
  createCellRequests({ arm, probes: probeSet, reading: { kind: 'slot', temperature } }, arm.getVariants())

test("an arm's model and back end default to those of its study", () => {
  const demo = study({ name: 'demo', model: 'model', target: '!', backend: 'first' })
  const arms = [
    demo.base,
    demo.train('default', { rows }),
    demo.train('own', { rows, backend: 'second' }).at(1),
    demo.adapter('given', { source: 'given', backend: 'third' }),
    { ...demo.base, model: { name: 'other' } },
  ]
  expect(
    arms.flatMap((arm) => createRequests(arm)).map(({ model, backend }) => [model.name, backend]),
  ).toEqual([
    ['model', 'first'],
    ['model', 'first'],
    ['model', 'second'],
    ['model', 'third'],
    ['other', 'first'],
  ])
})

describe('a back-end module', () => {
  // It reads state.json on each call to the factory, and appends each call of a method to calls.log.
  const MODULE = `
    import { appendFileSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs'
    export default ({ offset = 0 }, { root }) => {
      const { logProb, ...identity } = JSON.parse(readFileSync(root + '/state.json', 'utf8'))
      const logCall = (name) => appendFileSync(root + '/calls.log', name + ' ')
      return {
        identify: async () => (logCall('identify'), { backend: 'custom', device: 'cpu', precision: 'float32', versions: {}, numerics: 1, concurrency: 1, ...identity }),
        async score({ items, adapter }) {
          logCall('score')
          const score = logProb + offset + (adapter ? 0.5 : 0)
          return items.map(({ target }) => target.map((token) => ({ logProb: score, top: [{ token, logProb: score }, { token: 63, logProb: -99 }] })))
        },
        generate: async () => [],
        async train({ saveAt }, directory) {
          directory += '/adapter'
          mkdirSync(directory)
          for (const file of ['adapter_config.json', 'adapter_model.safetensors']) writeFileSync(directory + '/' + file, '{}')
          return { losses: [1], adapters: [{ step: saveAt[0], directory }] }
        },
        close: async () => {},
      }
    }`
  const demo = study({ name: 'demo', model: 'model', target: '!' })
  const tuned = demo.train('tuned', { rows })

  function createModuleProject(settings = {}, files = {}) {
    const project = createProject({
      ...createFakeModelFiles(),
      'lib/backend.js': MODULE,
      'state.json': { logProb: -1 },
      ...files,
    })
    onTestFinished(project.remove)
    const backend = backendSettingsSchema.parse({ kind: 'module', path: 'lib/backend.js', ...settings })
    async function resolveCell(arm = demo.base, temperature = 1) {
      project.write({ 'calls.log': '' })
      const pool = new BackendPool({ root: project.root, store: 'store', replay: {}, backend }, () => {})
      const executor = new CellExecutor(pool, { collectClaims: async () => [], onNotice: () => {} })
      const [cell] = await executor.resolveCells(createRequests(arm, temperature)).finally(() => pool.close())
      return { ...cell, logProb: cell.observations[0].logProb, calls: project.read('calls.log').trim() }
    }
    return { ...project, resolveCell }
  }

  test('receives its options, and is identified by every run', async () => {
    const { resolveCell, write } = createModuleProject({ options: { offset: -2 } })
    expect(await resolveCell()).toMatchObject({
      logProb: -3,
      calls: 'identify score',
      provenance: { backend: 'custom' },
    })
    expect(await resolveCell()).toMatchObject({ logProb: -3, calls: 'identify' })
    write({ 'state.json': { logProb: -5, numerics: 2 } })
    expect(await resolveCell()).toMatchObject({ logProb: -7, calls: 'identify score' })
  })

  test('trains an adapter, which is stored under the digest of its files', async () => {
    const { resolveCell, path } = createModuleProject({ capabilities: ['train'] })
    const { logProb, losses, provenance } = await resolveCell(tuned)
    expect([logProb, losses]).toEqual([-0.5, [1]])
    expect(await computeAdapterDigest(path('store/adapters', provenance.adapterDigest))).toBe(
      provenance.adapterDigest,
    )
  })

  test('has only the capabilities that its config lists', async () => {
    const { resolveCell, read } = createModuleProject()
    await expect(resolveCell(tuned)).rejects.toMatchObject({ code: 'UNSUPPORTED_CAPABILITY' })
    await expect(resolveCell(demo.base, 0.5)).rejects.toMatchObject({ code: 'UNSUPPORTED_CAPABILITY' })
    expect(read('calls.log')).toBe('')
  })

  test.each([
    [
      'throws on import',
      { 'lib/backend.js': 'throw new Error("boom")' },
      'BACKEND_MODULE_IMPORT_FAILED',
      'boom',
    ],
    ['exports no factory', { 'lib/backend.js': 'export default {}' }, 'INVALID_BACKEND_MODULE', 'object'],
    [
      'lacks a method',
      { 'lib/backend.js': 'export default () => ({})' },
      'INVALID_BACKEND_MODULE',
      'identify',
    ],
    [
      'has an invalid identity',
      { 'state.json': { concurrency: 0 } },
      'INVALID_BACKEND_MODULE',
      'concurrency',
    ],
  ])('is rejected if it %s', async (_, files, code, detail) => {
    await expect(createModuleProject({}, files).resolveCell()).rejects.toMatchObject({
      code,
      message: expect.stringMatching(`lib/backend.js.*${detail}`),
    })
  })

  test('is loaded from the config file by `claimcheck run`', async () => {
    const project = await createFakeProject(
      { all: "claim('emits', emission(demo.base, quiet), always())" },
      {
        files: { 'backend.ts': MODULE, 'state.json': { logProb: -1 } },
        config: { backend: { kind: 'module', path: 'backend.ts' } },
      },
    )
    onTestFinished(project.remove)
    const { code, output } = await project.run()
    expect([code, project.worker.jobs], output).toEqual([0, []])
  })
})
