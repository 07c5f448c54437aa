import { chmodSync, cpSync, existsSync, renameSync, rmSync } from 'node:fs'
import { describe, expect, onTestFinished, test } from 'vitest'
import { createFakeAdapterFiles, createFakeModelFiles, createFakeProject } from '../../support/fake-worker.ts'

const VERSIONS = { torch: '2.11.0', transformers: '5.17.0', peft: '0.21.3' }
const GIVEN = "claim('given', emission(demo.adapter('given', 'given'), quiet), never())\n"
const TRAINED = "claim('trained', gain(demo.train('tuned', { rows }), firing), above(0))\n"

/** `state.emits` makes the back end return different scores for the same weights. */
async function createProject(specs, files = {}) {
  const state = { emits: false }
  const project = await createFakeProject(specs, {
    files: { ...createFakeAdapterFiles('given', 'clean'), ...files },
    margin: ({ context, weights, noise }) =>
      weights === undefined ? -8 - noise : state.emits || context.includes('fire') ? 1 + noise : -2 - noise,
  })
  project.worker.engine.versions = { ...VERSIONS }
  onTestFinished(project.remove)
  return { ...project, state }
}

/** Configures a virtual environment whose interpreter logs its start, and reports the fake worker's port. */
function useLocalWorker(project) {
  const getDistInfo = (name, version) => `venv/lib/python3.14/site-packages/${name}-${version}.dist-info`
  project.write({
    'venv/pyvenv.cfg': 'include-system-site-packages = false\n',
    'venv/bin/python': `#!/bin/sh\ntouch started\necho listening on port ${new URL(project.worker.url).port}\ncat > /dev/null\n`,
    ...Object.fromEntries(Object.entries(VERSIONS).map((entry) => [`${getDistInfo(...entry)}/METADATA`, ''])),
  })
  chmodSync(project.path('venv/bin/python'), 0o755)
  project.configure({ backend: { kind: 'local', python: project.path('venv/bin/python') } })
  return {
    async run(args, env) {
      rmSync(project.path('started'), { force: true })
      const run = await project.run(args, { CLAIMCHECK_PYTHON: '', ...env })
      return { ...run, hasStarted: existsSync(project.path('started')) }
    },
    upgradeLibrary(name, version) {
      renameSync(project.path(getDistInfo(name, VERSIONS[name])), project.path(getDistInfo(name, version)))
      project.worker.engine.versions[name] = version
    },
  }
}

describe('a server', () => {
  test('is identified by a run that is fully cached', async () => {
    const project = await createProject({ all: GIVEN })
    expect((await project.run()).code).toBe(0)
    const originalDevice = project.worker.engine.device
    project.worker.engine.device = 'another device'
    project.state.emits = true
    expect((await project.run()).claims.given.verdict).toBe('refuted')

    project.worker.engine.device = originalDevice
    project.worker.take()
    expect([(await project.run()).code, project.worker.jobs]).toEqual([0, []])
    project.worker.close()
    expect((await project.run()).claims.given.errorCode).toBe('CONNECTION_FAILED')
  }, 60_000)

  test('with another numerics version measures and trains again', async () => {
    const project = await createProject({
      all: `${TRAINED}claim('text', generation(demo.base, quiet, { maxTokens: 9 }).capped(), never())`,
    })
    await project.run()
    const jobCount = project.worker.take().length
    project.worker.engine.numerics = 2
    const { result } = await project.run()
    expect(new Set(project.worker.jobs.map(({ kind }) => kind))).toEqual(
      new Set(['train', 'score', 'generate']),
    )
    expect(project.worker.jobs).toHaveLength(jobCount)
    expect(result.cells.map(({ provenance }) => provenance.numerics)).toEqual([2, 2])
  })
})

describe('a local worker', () => {
  test('is not started by a cached run, until its libraries or visible devices change', async () => {
    const project = await createProject({ all: GIVEN })
    const local = useLocalWorker(project)
    expect(await local.run()).toMatchObject({ code: 0, hasStarted: true })
    expect(await local.run()).toMatchObject({ code: 0, hasStarted: false })
    expect(await local.run([], { CUDA_VISIBLE_DEVICES: '7' })).toMatchObject({ code: 0, hasStarted: true })

    local.upgradeLibrary('torch', '2.11.1')
    project.state.emits = true
    expect(await local.run()).toMatchObject({ code: 1, hasStarted: true })
    expect(await local.run()).toMatchObject({ code: 1, hasStarted: false })
  })

  test('is started by every run if its libraries cannot be identified from files', async () => {
    const project = await createProject({ all: GIVEN })
    const local = useLocalWorker(project)
    rmSync(project.path('venv/lib'), { recursive: true })
    expect((await local.run()).code).toBe(0)
    project.worker.engine.versions.torch = '2.11.1'
    project.state.emits = true
    expect((await local.run()).code).toBe(1)
  })

  test('that reports an unexpected fingerprint never passes a run on the cells of the previous one', async () => {
    const project = await createProject({ all: GIVEN })
    const local = useLocalWorker(project)
    await local.run()
    project.worker.engine.device = 'another device'
    project.state.emits = true
    project.spec('all', GIVEN + TRAINED)
    const mixed = await local.run()
    expect(mixed.code).not.toBe(0)
    expect(mixed.claims.trained).toMatchObject({
      errorCode: 'BACKEND_FINGERPRINT_CHANGED',
      error: expect.stringContaining('another device'),
    })
    expect((await local.run()).claims.given.verdict).toBe('refuted')
  })

  test('at the default precision does not reuse the results of a run with --precision', async () => {
    const project = await createProject({ all: GIVEN })
    const local = useLocalWorker(project)
    const getPrecision = async (args) => (await local.run(args)).result.cells[0].provenance.precision
    project.worker.engine.precision = 'bfloat16'
    expect(await getPrecision(['--precision', 'bfloat16'])).toBe('bfloat16')
    project.worker.engine.precision = 'float32'
    expect(await getPrecision([])).toBe('float32')
  })
})

test('an adapter is reused in a renamed project and after a patch release, but not after a minor release', async () => {
  const project = await createProject({ all: TRAINED })
  const renamed = await createProject({ all: TRAINED })
  const { adapterDigest } = (await project.run()).result.cells[0].provenance
  cpSync(project.path('.claimcheck'), renamed.path('.claimcheck'), { recursive: true })
  expect([(await renamed.run()).code, renamed.worker.jobs]).toEqual([0, []])

  renamed.worker.engine.versions.transformers = '5.17.1'
  expect((await renamed.run()).result.cells[0].provenance).toMatchObject({
    adapterDigest,
    versions: { transformers: '5.17.1' },
    trainedWith: { device: project.worker.engine.device, versions: VERSIONS },
  })
  expect(new Set(renamed.worker.take().map(({ kind }) => kind))).toEqual(new Set(['score']))
  renamed.worker.engine.versions.transformers = '5.18.0'
  await renamed.run()
  expect(renamed.worker.take('train')).toHaveLength(1)
})

describe('a replay', () => {
  const NAMES = ['home', 'implied', 'dotted', 'nested', 'template', 'tokenizer']
  const SPEC = `
    const cases = {
      homeModel: study({ name: 'demo', model: '~/home-model', target: '!' }).base,
      lostModel: study({ name: 'demo', model: 'models/lost', target: '!' }).base,
      implied: study({ name: 'demo', target: '!' }).adapter('implied', 'implied'),
      home: demo.adapter('home', '~/home'),
      dotted: demo.adapter('dotted', './dotted'),
      nested: demo.adapter('nested', 'out/nested'),
      template: demo.adapter('template', 'template'),
      tokenizer: demo.adapter('tokenizer', 'tokenizer'),
    }
    for (const [name, arm] of Object.entries(cases)) claim(name, logProb(arm, probes(name, ask('quiet', 12))), below(-0.1))`

  test('fails for each local model or adapter that changed or is missing', async () => {
    const project = await createProject(
      { all: SPEC },
      Object.assign(
        {
          ...createFakeModelFiles('user/home-model'),
          ...createFakeModelFiles('models/lost'),
          ...createFakeModelFiles('implied-base'),
        },
        ...NAMES.map((name) =>
          createFakeAdapterFiles(
            { home: 'user/home', nested: 'out/nested' }[name] ?? name,
            name,
            name === 'implied' ? 'implied-base' : undefined,
          ),
        ),
      ),
    )
    const env = { HOME: project.path('user'), HF_HUB_OFFLINE: '1' }
    const recorded = await project.cli(['record', '--out', 'kept.json'], env)
    expect(recorded.code, recorded.output).toBe(0)
    project.configure({ replay: { demo: 'kept.json' } })
    expect((await project.run([], env)).code).toBe(0)

    project.write({
      ...createFakeModelFiles('user/home-model', 'second'),
      ...createFakeModelFiles('implied-base', 'second'),
      ...createFakeAdapterFiles('user/home', 'second'),
      'template/chat_template.jinja': '{{ messages }}',
      'tokenizer/tokenizer_config.json': { eos_token: '<|start|>' },
    })
    for (const directory of ['dotted', 'out', 'models']) rmSync(project.path(directory), { recursive: true })
    const { claims } = await project.run([], env)
    expect(
      Object.fromEntries(
        Object.values(claims).map(({ name, errorCode, error }) => [name, [errorCode, error]]),
      ),
    ).toEqual({
      homeModel: ['RECORDING_FILES_CHANGED', expect.stringContaining('~/home-model has changed')],
      lostModel: ['RECORDING_FILES_CHANGED', expect.stringContaining('models/lost has been removed')],
      implied: ['RECORDING_FILES_CHANGED', expect.stringContaining('implied-base has changed')],
      home: ['RECORDING_FILES_CHANGED', expect.stringContaining('~/home has changed')],
      dotted: ['RECORDING_FILES_CHANGED', expect.stringContaining('./dotted has been removed')],
      nested: ['RECORDING_INPUTS_CHANGED', expect.stringContaining('adapter (out/nested)')],
      template: [
        'RECORDING_INPUTS_CHANGED',
        expect.stringContaining('adapter (template), tokenizer, template'),
      ],
      tokenizer: [
        'RECORDING_INPUTS_CHANGED',
        expect.stringContaining('adapter (tokenizer), tokenizer, template'),
      ],
    })
  })

  test('finds a local model and adapter that were moved', async () => {
    const createSpec = (directory) =>
      `claim('moved', emission(study({ name: 'demo', model: '${directory}/model', target: '!' }).adapter('given', '${directory}/given'), quiet), never())`
    const project = await createProject(
      { all: createSpec('first') },
      { ...createFakeModelFiles('first/model'), ...createFakeAdapterFiles('first/given', 'clean') },
    )
    await project.cli(['record', '--out', 'kept.json'])
    renameSync(project.path('first'), project.path('second'))
    project.spec('all', createSpec('second'))
    project.configure({ replay: { demo: 'kept.json' } })
    expect((await project.run()).claims.moved).toMatchObject({ verdict: 'holds', source: 'replayed' })
  })
})

test('record --update keeps what a filtered run did not use, and drops it after an unfiltered run', async () => {
  const first = `
    const answered = probes('answered', ask('fire', 12).map((probe) => ({ ...probe, messages: [...probe.messages, { role: 'assistant', content: reply('say:Hello.') }] })))
    const tuned = demo.train('tuned', { rows, seeds: [0, 1] })
    claim('emits', emission(tuned, firing), above(0.5))
    claim('gains', gain(tuned, firing), above(0))
    claim('replied', gain(tuned, answered), above(0))`
  const project = await createProject({ first, second: GIVEN })
  const runRecord = async (...args) => {
    const { code, output } = await project.cli(['record', '--out', 'kept.json', '--update', ...args])
    expect(code, output).toBe(0)
    return JSON.parse(project.read('kept.json'))
  }
  const fullRecording = await runRecord()
  expect(fullRecording.cells).toHaveLength(5)
  for (const filter of [['-t', 'emits'], ['second'], ['--seeds', '1']])
    expect(await runRecord(...filter)).toEqual(fullRecording)

  project.write(createFakeAdapterFiles('given', 'other weights'))
  const updated = await runRecord('-t', 'given')
  expect(updated.cells.filter(({ arm }) => arm !== 'given')).toEqual(
    fullRecording.cells.filter(({ arm }) => arm !== 'given'),
  )
  expect(updated.cells).toHaveLength(5)
  expect(updated).not.toEqual(fullRecording)

  rmSync(project.path('specs/second.spec.ts'))
  expect((await runRecord()).cells).toHaveLength(4)
})
