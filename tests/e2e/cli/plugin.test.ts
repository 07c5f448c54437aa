import { rmSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { packageRoot } from '../../../harness/util/paths.ts'
import { createProject } from '../../support/project.ts'
import { createFakeAdapterFiles, createFakeModelFiles, createFakeProject } from '../../support/fake-worker.ts'

const VITEST_PATH = join(packageRoot, 'node_modules', 'vitest', 'vitest.mjs')
const renderVitestConfig = (options) => `
import { claimcheck } from ${JSON.stringify(join(packageRoot, 'dist', 'vitest.js'))}
export default { plugins: [claimcheck(${JSON.stringify(options)})] }`
const BASE_CLAIM = "claim('base', emission(demo.base, quiet), never())"
const BASELINE = { 'empty.json': { format: 'claimcheck-recording', version: 1, replies: {}, cells: [] } }
const createLines = (word) => Array.from({ length: 40 }, (_, index) => `${word} ${index}`).join('\n')

async function createPluginProject(specs, options = {}, files = {}) {
  const project = await createFakeProject(specs, {
    files: { 'vitest.config.ts': renderVitestConfig(options), ...files },
  })
  onTestFinished(project.remove)
  return { ...project, startVitest: (...args) => project.start(args, { NO_COLOR: '1' }, VITEST_PATH) }
}

function startWatchMode(project, ...args) {
  const { child, printed, done } = project.startVitest('--watch', ...args)
  onTestFinished(async () => {
    child.kill()
    await done
  })
  return (pattern) =>
    vi.waitFor(() => expect(printed.stdout + printed.stderr).toMatch(pattern), { timeout: 60_000 })
}

test("under vitest's own command, files in separate processes share one training job, and .only is honoured", async () => {
  const arm = "const tuned = demo.train('tuned', { rows })\n"
  const project = await createPluginProject(
    {
      one: `${arm}claim('holds', emission(tuned, quiet), never())`,
      two: `${arm}claim.only('refuted', emission(tuned, firing), never())
            claim('left out', emission(demo.train('other', { rows: rows.slice(1) }), quiet), never())`,
    },
    { seeds: [3] },
  )
  const { code, output } = await project.startVitest('run', '--maxWorkers=2', '--allowOnly').done
  expect(output).toContain('1 failed | 1 passed | 1 skipped')
  expect(output).toMatch(/refuted[^]*fire 0/)
  expect([code, project.worker.take('train').map(({ seed }) => seed)]).toEqual([1, [3]])
})

test.each([
  ['seeds that no arm uses', BASE_CLAIM, { seeds: [3] }, '`seeds` (3)'],
  [
    'an adapter under test that no claim uses',
    BASE_CLAIM,
    { underTest: { source: 'ignored' } },
    'adapter under test, ignored',
  ],
  [
    'a failed measurement that its test catches',
    "test.fails('caught', () => expect(emission(demo.adapter('a', 'ignored'), quiet)).toHold(never()))",
    {},
    'error: caught',
  ],
  ['a baseline that shares no cell', BASE_CLAIM, { baseline: 'empty.json' }, 'error: the baseline check'],
])('`vitest run` fails on %s, and prints the reason', async (_, spec, options, reason) => {
  const project = await createPluginProject({ one: spec }, options, {
    ...createFakeAdapterFiles('ignored', 'ignored'),
    ...BASELINE,
  })
  const { code, stdout, stderr } = await project.startVitest('run').done
  expect([code, stdout, stderr]).toEqual([
    1,
    expect.not.stringContaining('failed'),
    expect.stringContaining(reason),
  ])
})

test.each([[['unit']], [['-t', 'adds']]])('`vitest run` %j, which runs no claim, passes', async (args) => {
  const project = await createPluginProject(
    { one: BASE_CLAIM, unit: "test('adds', () => expect(1 + 1).toBe(2))" },
    { seeds: [3], underTest: { source: 'unused' }, baseline: 'empty.json' },
    BASELINE,
  )
  expect(await project.startVitest('run', ...args).done).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('1 passed'),
    stderr: '',
  })
})

test.each([
  ['claim.skip', { one: BASE_CLAIM.replace('claim', 'claim.skip'), unit: "test('adds', () => {})" }, []],
  ['describe.skip', { one: `describe.skip('suite', () => { ${BASE_CLAIM} })` }, []],
  ['test.skip', { one: "test.skip('own', () => expect(emission(demo.base, quiet)).toHold(never()))" }, []],
  ['a name pattern that matches nothing', { one: BASE_CLAIM }, ['-t', 'misspelt']],
])('`vitest run` fails when %s skips every claim', async (_, specs, args) => {
  const project = await createPluginProject(specs)
  expect(await project.startVitest('run', ...args).done).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('No claim was run'),
  })
})

test('`vitest run` fails on an inconclusive claim that test.fails inverts', async () => {
  const project = await createPluginProject({
    one: "test.fails('few', () => expect(emission(demo.base, probes('few', ask('quiet', 5)))).toHold(never()))",
  })
  expect(await project.startVitest('run').done).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('inconclusive: few'),
  })
})

test('`vitest run` calls the reporters in the config, and fails if one throws or cannot be loaded', async () => {
  const project = await createPluginProject(
    { one: BASE_CLAIM },
    {},
    {
      'print.js':
        'export default { onFinish: ({ outcome, summaries }) => console.log(`${outcome} ${summaries[0].measure}`) }',
      'throw.js': "export default { onClaim() { throw new Error('out of ink') } }",
    },
  )
  const runWithReporters = (...reporters) => {
    project.configure({ reporters })
    return project.startVitest('run').done
  }
  expect(await runWithReporters('print.js')).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('passed emission'),
  })
  expect(await runWithReporters('throw.js')).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/"throw.js".*out of ink/),
  })
  expect(await runWithReporters('missing.js')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('"missing.js"'),
  })
})

test('in watch mode, a changed input reruns the specs that read it, and no others', async () => {
  const outside = createProject(createFakeAdapterFiles('adapter', 'clean'))
  onTestFinished(outside.remove)
  const reporter = `export default class {
    runCount = 0
    onTestRunEnd(modules) {
      const states = modules.map((module) => module.relativeModuleId.slice(6, -8) + ' ' + module.state())
      console.log('run ' + this.runCount++ + ': ' + states.sort().join(', ') + '.')
    }
  }`
  const project = await createPluginProject(
    {
      probes: `claim('gate', emission(demo.adapter('a', 'local'), probes('file', readProbes('probes.txt'))), never())`,
      rows: "claim('gate', emission(demo.train('tuned', { rows: readRows('rows.jsonl') }), quiet), never())",
      adapter: `claim('gate', emission(demo.adapter('b', ${JSON.stringify(outside.path('adapter'))}), quiet), never())`,
      model:
        "claim('gate', emission(study({ name: 'unnamed', target: '!' }).adapter('c', 'second'), quiet), never())",
    },
    {},
    {
      ...createFakeModelFiles('base'),
      ...createFakeAdapterFiles('local', 'clean'),
      ...createFakeAdapterFiles('second', 'clean', 'base'),
      'probes.txt': createLines('quiet'),
      'rows.jsonl': '{"prompt": "a", "completion": ',
      'reporter.js': reporter,
    },
  )
  const waitForOutput = startWatchMode(project, '--reporter=./reporter.js')
  await waitForOutput('run 0: adapter passed, model passed, probes passed, rows failed.')
  project.write({ 'probes.txt': createLines('fire') })
  await waitForOutput('run 1: probes failed.')
  project.write({ 'rows.jsonl': { prompt: 'a', completion: '!' } })
  await waitForOutput('run 2: rows passed.')
  outside.write({ 'adapter/adapter_model.safetensors': 'leaky' })
  await waitForOutput('run 3: adapter failed.')
  project.worker.take()
  project.write({ 'base/model.safetensors': 'retrained' })
  await waitForOutput('run 4: model passed.')
  expect(project.worker.take('score')).not.toEqual([])
  rmSync(project.path('second/adapter_model.safetensors'))
  await waitForOutput('run 5: model failed.')
})

test('in watch mode without isolation, a file that a shared module read reruns all its importers', async () => {
  const spec =
    "import { list } from '../shared.ts'\nclaim('gate', emission(demo.adapter('a', 'local'), probes('file', list)), never())"
  const project = await createPluginProject(
    { one: spec, two: spec },
    {},
    {
      ...createFakeAdapterFiles('local', 'clean'),
      'shared.ts': "import { readProbes } from 'claimcheck'\nexport const list = readProbes('probes.txt')",
      'probes.txt': createLines('quiet'),
    },
  )
  const waitForOutput = startWatchMode(project, '--no-isolate', '--maxWorkers=1')
  await waitForOutput(/2 passed[^]*Waiting/)
  project.write({ 'probes.txt': createLines('fire') })
  await waitForOutput(/Tests +2 failed/)
})

test('in watch mode, a rerun that passes clears the failure of the previous run', async () => {
  const reporter =
    'export default class { onWatcherStart() { console.log(`would exit with ${process.exitCode ?? 0}`) } }'
  const project = await createPluginProject({ one: BASE_CLAIM }, { seeds: [3] }, { 'reporter.js': reporter })
  const waitForOutput = startWatchMode(project, '--reporter=./reporter.js')
  await waitForOutput(/would exit with 1[^]*`seeds` \(3\)/)
  project.spec('one', "claim('tuned', emission(demo.train('tuned', { rows }), quiet), never())")
  await waitForOutput(/would exit with 0/)
})
