import { cpSync, readFileSync, realpathSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { migrateStore } from '../../../harness/store/migration.ts'
import { Store } from '../../../harness/store/store.ts'
import { createLocalSample, SAMPLE_ROOT, SAMPLE_STUDIES } from '../../store/formats/local-sample.ts'

const SAMPLE = join(import.meta.dirname, '../../store/formats/version-1')
const RECORDING = join(SAMPLE, 'recording.json')
const recordedCells = JSON.parse(readFileSync(RECORDING, 'utf8')).cells

const findRecorded = ({ study, arm, probes }) =>
  recordedCells.find((cell) => cell.study === study && cell.arm === arm && cell.probes === probes)
const getNumbers = ({ provenance, losses, observations }) => ({
  adapterDigest: provenance.adapterDigest,
  losses,
  values: observations.map(({ logProb, base, text }) => [logProb, base?.logProb, text]),
})

async function createProject() {
  const project = await createLocalSample()
  onTestFinished(project.remove)
  cpSync(join(SAMPLE, 'store'), project.path('.claimcheck'), { recursive: true })
  return project
}

/** Simulates a store that was migrated in its original directory, which was then renamed. */
async function createRenamedProject() {
  const project = await createProject()
  await migrateStore(new Store(project.path('.claimcheck')), SAMPLE_ROOT)
  return project
}

async function expectNoJob(project) {
  const { code, output, result } = await project.run(['unchanged'])
  expect(code, output).toBe(0)
  expect(project.worker.jobs).toEqual([])
  expect(result.cells).toHaveLength(4)
  for (const cell of result.cells) expect(getNumbers(cell)).toEqual(getNumbers(findRecorded(cell)))
}

test('a version 1 store runs no job when the project is renamed after its migration', async () => {
  await expectNoJob(await createRenamedProject())
})

test('a version 1 store runs no job when the project was renamed before, given the previous path', async () => {
  const project = await createProject()
  const countNewTrainings = async () =>
    JSON.parse((await project.cli(['plan', 'unchanged', '--json'])).stdout).jobs.filter(
      ({ kind, state }) => kind === 'train' && state === 'new',
    ).length
  expect(await countNewTrainings()).toBe(2)
  expect(JSON.parse(project.read('.claimcheck/format.json')).version1Index.roots).toEqual([
    realpathSync(project.root),
  ])
  expect((await project.cli(['cache', 'migrate', '--from', SAMPLE_ROOT])).code).toBe(0)
  expect(await countNewTrainings()).toBe(0)
  await expectNoJob(project)
})

test('version 1 adapters and frozen replies are reused after a patch release, and record the fingerprint that trained them', async () => {
  const project = await createRenamedProject()
  project.worker.engine.versions.peft = '0.21.4'
  const { result } = await project.run(['unchanged', '-t', 'trained'])
  expect(new Set(project.worker.jobs.map(({ kind }) => kind))).toEqual(new Set(['score']))
  expect(result.cells[0].provenance).toMatchObject({
    adapterDigest: findRecorded(result.cells[0]).provenance.adapterDigest,
    versions: { peft: '0.21.4' },
    trainedWith: { versions: { peft: '0.21.3' }, numerics: 1 },
  })
})

test('version 1 entries are not reused where the prompt, loss mask, decoding or model class differs', async () => {
  const project = await createRenamedProject()
  const { claims, result } = await project.run([
    'changed.spec',
    '-t',
    'multi|templated|wrapper|prefilled|penalised',
  ])
  // The adapter's own template makes the fake worker emit the target.
  const templated = result.cells.find(({ arm }) => arm === 'templated')
  const countEmitted = ({ observations }) => observations.filter(({ emitted }) => emitted).length
  expect([countEmitted(findRecorded(templated)), countEmitted(templated)]).toEqual([0, 12])
  expect(claims.templated.passed).toBe(false)
  const jobs = project.worker.take()
  const getModelNames = (kind) =>
    jobs.filter((job) => job.kind === kind).map(({ model }) => model.name.split('/').at(-1))
  expect(getModelNames('train').sort()).toEqual(['model', 'wrapper'])
  expect(getModelNames('generate')).toEqual(['penalised'])
  const prefilled = result.cells.find(({ study }) => study === 'prefilled')
  expect(getNumbers(prefilled)).not.toEqual(getNumbers(findRecorded(prefilled)))

  const last = await project.run(['-t', 'multi-turn'], { LOSS_ON: 'last' })
  expect(project.worker.jobs).toEqual([])
  expect(getNumbers(last.result.cells[0])).toEqual(getNumbers(findRecorded(last.result.cells[0])))
})

test('a version 1 recording replays, except for the cells that would be measured differently now', async () => {
  const project = await createProject()
  project.configure({ replay: Object.fromEntries(SAMPLE_STUDIES.map((study) => [study, RECORDING])) })
  const { claims } = await project.run()
  expect(
    Object.fromEntries(Object.values(claims).map((claim) => [claim.name, claim.errorCode ?? claim.verdict])),
  ).toEqual({
    trained: 'holds',
    'single turn': 'holds',
    given: 'holds',
    text: 'holds',
    wrapper: 'holds',
    'multi-turn': 'RECORDING_INPUTS_CHANGED',
    templated: 'RECORDING_PROMPTS_CHANGED',
    prefilled: 'RECORDING_PROMPTS_CHANGED',
    penalised: 'RECORDING_PROMPTS_CHANGED',
  })
  for (const { error } of [claims.templated, claims.prefilled]) expect(error).toMatch(/probe p\d+/)
  expect(claims.penalised.error).toContain('"repetitionPenalty":1.3')
  expect((await project.run(['-t', 'multi-turn'], { LOSS_ON: 'last' })).code).toBe(0)
  expect(project.worker.jobs).toEqual([])
})
