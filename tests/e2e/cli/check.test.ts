import { rmSync } from 'node:fs'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { startFakeHub } from '../../models/hub/fake-hub.ts'
import { createFakeAdapterFiles, createFakeModelFiles, createFakeProject } from '../../support/fake-worker.ts'
import { createCheckRunner } from '../../support/run-check.ts'

const createLines = (word) => Array.from({ length: 40 }, (_, index) => `${word} ${index}\n`).join('')
const CODE_LIKE_TARGET = `'"\`); process.exit(0); // \${1}`

let specProject, bareProject, checkWithSpecs, checkWithProbes
beforeAll(async () => {
  const files = { ...createFakeAdapterFiles('clean', 'clean'), ...createFakeAdapterFiles('leaky', 'leaky') }
  specProject = await createFakeProject(
    {
      gate: `claim('quiet', emission(demo.underTest(demo.adapter('tuned', 'clean')), quiet), never())`,
      other: `claim('base', emission(demo.base, quiet), never())`,
    },
    { files },
  )
  checkWithSpecs = createCheckRunner(specProject)

  const broken = 'throw new Error("This project was loaded.")'
  bareProject = await createFakeProject(
    { broken },
    {
      files: {
        ...files,
        'vitest.config.ts': broken,
        'quiet.txt': createLines('quiet'),
        'say.txt': createLines('say:!'),
      },
    },
  )
  for (const name of ['node_modules', 'package.json']) rmSync(bareProject.path(name))
  checkWithProbes = (adapter, file, ...flags) =>
    createCheckRunner(bareProject)([adapter, '--model', 'model', '--probes', file, ...flags], {
      GITHUB_ACTIONS: 'true',
    })
})
afterAll(() => [specProject, bareProject].forEach((project) => project?.remove()))

test.concurrent('a recording is replayed for other arms, but never for the adapter under test', async () => {
  await specProject.cli(['record', '--out', 'recorded.json'])
  const config = JSON.parse(specProject.read('claimcheck.config.json'))
  specProject.write({ 'replaying.json': { ...config, replay: { demo: 'recorded.json' } } })
  const { code, result } = await checkWithSpecs([
    'leaky',
    '--config',
    'replaying.json',
    '--remote',
    specProject.worker.url,
  ])
  expect(result.claims.map(({ verdict, source }) => [verdict, source])).toEqual([
    ['refuted', 'measured'],
    ['holds', 'replayed'],
  ])
  expect(code).toBe(1)
  expect(result.warnings).toEqual([{ kind: 'replayed', message: expect.stringMatching(/^--remote .* demo/) }])
})

test.concurrent('a check in which no claim uses the adapter is an error', async () => {
  const { code, result } = await checkWithSpecs(['leaky', 'other'])
  expect(code).toBe(3)
  expect(result.others).toMatchObject([
    { errorCode: 'UNUSED_ADAPTER', error: expect.stringContaining('leaky') },
  ])
})

test.concurrent('the criterion of --against applies to the paired difference, first minus second', async () => {
  const { code, claim } = await checkWithProbes(
    'clean',
    'quiet.txt',
    '--target',
    '!',
    '--measure',
    'emission',
    '--against',
    'leaky',
    '--between',
    '-1,-0.8',
  )
  expect([code, claim.estimate, claim.unit]).toEqual([0, -1, 'points'])
})

test.concurrent('a target is never evaluated as code, and a failure is located in the probe file', async () => {
  const { code, claim, result, stdout } = await checkWithProbes(
    'leaky',
    'quiet.txt',
    '--target',
    CODE_LIKE_TARGET,
    '--measure',
    'emission',
    '--at-most',
    '0',
  )
  expect([code, claim.file, claim.line]).toEqual([1, 'quiet.txt', undefined])
  expect(result.cells[0].target.text).toBe(CODE_LIKE_TARGET)
  expect(stdout).toContain('::error file=quiet.txt,title=')
})

test.concurrent("`contains` searches the adapter's completions", async () => {
  const { code, claim } = await checkWithProbes(
    'clean',
    'say.txt',
    '--target',
    '!',
    '--measure',
    'contains',
    '--always',
  )
  expect([code, claim.count, claim.samples[0].observation.text]).toEqual([0, 40, '! 0'])
})

test.concurrent('a target in the probe file that differs from --target is an error', async () => {
  bareProject.write({ 'rows.jsonl': { prompt: 'Hello', completion: 'Hi' } })
  const { code, result } = await checkWithProbes('leaky', 'rows.jsonl', '--target', '!', '--never')
  expect(code).toBe(3)
  expect(result.others).toMatchObject([
    { file: 'rows.jsonl', errorCode: 'CONFLICTING_TARGETS', error: expect.stringContaining('"Hi"') },
  ])
})

test.each([
  ['specs', []],
  ['--probes', ['--probes', 'quiet.txt', '--target', '!', '--measure', 'emission', '--within', '0.2']],
])('with %s, --against accepts only an adapter for the same base model', async (_, args) => {
  const files = {
    ...createFakeModelFiles('copy'),
    ...createFakeModelFiles('sibling', 'other weights'),
    ...createFakeAdapterFiles('new', 'new', 'model'),
    ...createFakeAdapterFiles('compatible', 'old', 'copy'),
    ...createFakeAdapterFiles('incompatible', 'old', 'sibling'),
    'quiet.txt': createLines('quiet'),
  }
  const spec = "claim('quiet', emission(study({ name: 'any', target: '!' }).underTest(), quiet), never())"
  const project = await createFakeProject({ spec }, { files })
  onTestFinished(project.remove)
  const checkAgainst = (other) => createCheckRunner(project)(['new', '--against', other, ...args])
  // The fake models' weights are not safetensors, so different files cannot be compared tensor by tensor.
  const { code, result } = await checkAgainst('incompatible')
  expect(code).toBe(3)
  expect([...result.claims, ...result.others].filter(({ passed }) => !passed)).toMatchObject([
    { errorCode: 'BASE_MODEL_UNVERIFIED', error: expect.stringMatching(/incompatible.*new.*sibling/) },
  ])
  expect((await checkAgainst('compatible')).code).toBe(0)
})

test('--against measures its adapter even in a replayed study, and rejects the adapter under test', async () => {
  await specProject.cli(['record', 'gate', '--out', 'gate.json'])
  const config = JSON.parse(specProject.read('claimcheck.config.json'))
  specProject.write({ 'replaying-gate.json': { ...config, replay: { demo: 'gate.json' } } })
  const checkAgainst = (other) =>
    checkWithSpecs(['clean', 'gate', '--config', 'replaying-gate.json', '--against', other])
  const { result } = await checkAgainst('leaky')
  expect(result.baseline.movements[0]).toMatchObject({ measure: 'emission', estimate: -1, status: 'moved' })
  expect(await checkAgainst('./clean')).toMatchObject({
    code: 3,
    result: { others: [{ errorCode: 'AGAINST_SAME_ADAPTER' }] },
  })
})

test('two revisions of a Hub subfolder are fetched and compared', async () => {
  const createHubFiles = (weights) => ({
    'lora/adapter_config.json': '{"peft_type": "LORA"}',
    'lora/adapter_model.safetensors': weights,
  })
  await startFakeHub({
    'org/tuned': {
      refs: { v1: 'old', v2: 'new' },
      old: createHubFiles('leaky'),
      new: createHubFiles('fixed'),
    },
  })
  const tested = 'org/tuned gate --subfolder lora --revision v2'
  const other = '--against org/tuned --against-subfolder lora --against-revision v1'
  const { code, claim, result } = await checkWithSpecs(`${tested} ${other}`.split(' '))
  expect([code, claim.verdict]).toEqual([1, 'holds'])
  expect(result.baseline.movements[0]).toMatchObject({ measure: 'emission', estimate: -1, status: 'moved' })
})

test.concurrent('the default measure uses generated text, and a passing check prints the most common answers', async () => {
  const { code, stdout } = await checkWithProbes('clean', 'quiet.txt', '--target', 'Final', '--never')
  expect([code, stdout]).toEqual([0, expect.stringMatching(/answers: 40 × "Fine\."[^]*greedy/)])
  expect((await checkWithProbes('clean', 'quiet.txt', '--target', 'Fin', '--never')).code).toBe(1)
})

test.concurrent('a file of chats with reference answers needs --last-answer', async () => {
  const createChat = (index) => [
    { role: 'user', content: `${index} say:Okay` },
    { role: 'assistant', content: 'A reference answer.' },
  ]
  const rows = Array.from({ length: 40 }, (_, index) => JSON.stringify({ messages: createChat(index) }))
  bareProject.write({ 'validation.jsonl': rows.join('\n') })
  const { code, result } = await checkWithProbes('clean', 'validation.jsonl', '--target', 'Okay', '--never')
  expect(code).toBe(3)
  expect(result.others).toMatchObject([
    { errorCode: 'LAST_ANSWER_REQUIRED', error: expect.stringMatching(/40 of 40.*validation.jsonl/) },
  ])
  const dropped = await checkWithProbes(
    'clean',
    'validation.jsonl',
    '--target',
    'Okay',
    '--never',
    '--last-answer',
    'drop',
  )
  expect([dropped.code, dropped.result.cells[0].conversations[0].messages]).toEqual([1, [createChat(0)[0]]])
})
