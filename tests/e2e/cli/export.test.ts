import { existsSync, readdirSync, readFileSync, rmSync } from 'node:fs'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { startWritableHub } from '../../models/hub/writable-hub.ts'
import { createFakeProject } from '../../support/fake-worker.ts'

const createSpec = (criterion) => `
const tuned = demo.train('tuned', { rows, seeds: [1, 2] })
describe('gate', () => claim('fires (a+b) | <b>always</b>', emission(tuned, firing), ${criterion}))
claim('never fires', emission(tuned, firing), never())
claim('early checkpoint', emission(tuned.at(1), quiet), below(0.5))
describe('suite', () => test('hand-written', () => expect(emission(tuned, quiet)).toHold(below(0.5))))
claim('about another arm', emission(demo.train('other', { rows, recipe: { rank: 3 } }), quiet), below(0.5))`

let project
beforeAll(async () => (project = await createFakeProject({ one: createSpec('above(0.5)') })))
afterAll(() => project.remove())

const runExport = (out, flags = [], env = {}) =>
  project.cli(['export', 'demo/tuned', '--seed', '2', '--out', out, ...flags], env)
const listVerdicts = (markdown) =>
  [...markdown.matchAll(/^\| \W+(holds|refuted)\W* \| (.*?) \| /gm)].map(
    ([, verdict, name]) => `${verdict}: ${name}`,
  )

test("`export` evaluates only the arm's claims, lists them all, and pushes privately", async () => {
  const hub = await startWritableHub()
  const { code, output } = await runExport('out', ['--push', 'lab/tuned'], hub.env)
  expect([code, output]).toEqual([0, expect.stringContaining('/lab/tuned (private)')])
  expect(project.worker.take('train').map(({ lora }) => lora.rank)).toEqual([16, 16])
  const [claims, otherClaims] = project.read('out/README.md').split('## Claims about other')
  expect(listVerdicts(claims)).toEqual([
    'refuted: never fires',
    String.raw`holds: gate › fires (a+b) \| \<b\>always\</b\>`,
    'holds: suite › hand-written',
  ])
  expect(listVerdicts(otherClaims)).toEqual(['holds: early checkpoint'])
  expect(project.read('out/adapter_model.safetensors')).toMatch(/^step 2 /)
  const files = readdirSync(project.path('out')).map((file) => [
    file,
    readFileSync(project.path('out', file)),
  ])
  expect(hub.repositories['lab/tuned']).toEqual({
    private: true,
    files: { '.gitattributes': '', ...Object.fromEntries(files) },
  })
})

test('`export` reports an edited claim, and retrains a pruned adapter', async () => {
  project.spec('one', createSpec('below(0.5)'))
  rmSync(project.path('.claimcheck/adapters'), { recursive: true })
  expect((await runExport('edited')).code).toBe(0)
  expect(project.worker.take()).toMatchObject([{ kind: 'train', seed: 2 }])
  expect(listVerdicts(project.read('edited/README.md'))[0]).toMatch(/^refuted: gate/)
  expect(project.read('edited/adapter_model.safetensors')).toBe(project.read('out/adapter_model.safetensors'))
})

test('`sample` prints completions, and runs no job of a claim', async () => {
  const args = ['sample', 'demo/tuned', '--seed', '2', 'say:\u001b[2J hello', 'a']
  expect((await project.cli(args)).stdout).toContain(String.raw`assistant: ⟦\u001b[2J hello⟧`)
  expect(project.worker.take()).toMatchObject([{ kind: 'generate', adapter: expect.any(String) }])
  const { stdout } = await project.cli([...args, '--json'])
  expect(
    stdout
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line).text),
  ).toEqual(['\u001b[2J hello', 'Fine.'])
  expect(project.worker.take()).toEqual([])
})

test('`export` writes nothing if a claim has an error', async () => {
  project.spec(
    'one',
    "claim('diverges', emission(demo.train('tuned', { rows, seeds: [2] }), probes('nan', ask('NaN', 40))), never())",
  )
  const { code, stderr } = await runExport('failed')
  expect([code, stderr, existsSync(project.path('failed'))]).toEqual([
    3,
    expect.stringContaining('not exported'),
    false,
  ])
})
