// Starting the CLI and vitest takes about 80% of each run's time, so tests share runs where they can.
import { cpSync, existsSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { packageRoot } from '../../harness/util/paths.ts'
import { createProject } from '../support/project.ts'
import { startHttpServer } from '../backend/worker/worker-fixture.ts'

const RECORDING = 'fixtures/recordings/published.json'
const OFFLINE_ENV = { CLAIMCHECK_PYTHON: 'no-such-python', HF_HUB_OFFLINE: '1' }

const PERCENTILE_SPEC = `
import { above, below, claim, emission, gain } from 'claimcheck'
import { full } from '../fixtures/demo-gating/profiles.ts'
import { demoGating } from '../fixtures/demo-gating/study.ts'
const { system, k0, k1, demoFree } = demoGating(full)
claim('rate', emission(k1, demoFree), above(0), { method: 'percentile' })
claim('difference', gain(system, demoFree).minus(gain(k0, demoFree)), below(0), { method: 'percentile' })`

let project, publishedRun
beforeAll(async () => {
  project = createProject({}, OFFLINE_ENV)
  for (const name of ['specs', 'fixtures', 'claimcheck.config.json'])
    cpSync(join(packageRoot, name), project.path(name), { recursive: true })
  project.write({ 'specs/percentile.spec.ts': PERCENTILE_SPEC })
  publishedRun = await project.run(['published', 'percentile'])
})
afterAll(() => project.remove())

test("the verdicts and estimates match those that the study's authors report", () => {
  const { code, claims, result } = publishedRun
  expect([code, existsSync(project.path('.claimcheck'))]).toEqual([0, false])
  expect(claims['k=3 emission at the demo-free default is 0%']).toMatchObject({
    verdict: 'holds',
    estimate: 0,
    probes: 50,
    source: 'replayed',
  })
  expect(claims['k=1 stripped-marker emission is 100%']).toMatchObject({ verdict: 'holds', estimate: 1 })
  expect(claims['emission falls with k'].terms.map(({ estimate }) => estimate)).toEqual([1, 0.26, 0])
  expect(claims['retention is highest for k=1'].terms.map(({ estimate }) => estimate.toFixed(2))).toEqual([
    '1.23',
    '1.21',
    '1.76',
    '1.42',
  ])
  expect(claims['sampling gives the marker 20% to 40% of the time'].estimate).toBeCloseTo(0.303, 3)
  expect(result.cells).toHaveLength(18)
  expect(result.cells.every(({ provenance, conversations }) => provenance.credit && !conversations)).toBe(
    true,
  )
})

test('the percentile method gives the intervals that the authors published', () => {
  const { claims } = publishedRun
  expect(claims.rate.interval).toEqual([expect.closeTo(0.14, 1.5), expect.closeTo(0.38, 1.3)])
  expect(claims.difference.interval.map((end) => end.toFixed(3))).toEqual(['-0.005', '-0.001'])
})

test.each(['--precision', '--remote', '--vllm', '--llama-cpp'])(
  '%s on a replay is an error that suggests --live',
  async (flag) => {
    const value =
      flag === '--precision'
        ? 'bfloat16'
        : await startHttpServer((_, response) => response.writeHead(404).end())
    const { code, result } = await project.run([
      'published',
      '-t',
      'k=1 stripped-marker emission',
      flag,
      value,
    ])
    expect(code).toBe(3)
    expect(result.others.at(-1)).toMatchObject({
      errorCode: 'UNUSED_BACKEND_OPTION',
      error: expect.stringMatching(`${flag} .*demo-gating.*--live`),
    })
  },
)

test('one changed observation refutes the claim, and its probe is printed', async () => {
  const recording = JSON.parse(project.read(RECORDING))
  recording.cells.find(({ arm, probes }) => arm === 'k3' && probes === 'demoFree').observations[16].emitted =
    true
  project.write({ [RECORDING]: recording })
  const { code, stdout, claims } = await project.run([
    'published',
    '-t',
    'k=3 emission at the demo-free default',
  ])
  expect(code).toBe(1)
  expect(claims['k=3 emission at the demo-free default is 0%']).toMatchObject({
    verdict: 'refuted',
    counterexamples: [{ observation: { probe: 'q17' } }],
  })
  expect(stdout).toContain('q17')
})

test('the replication and open-questions recordings of the first release still replay, and pass', async () => {
  const { code, output, result } = await project.run(['replication', 'open-questions'])
  expect(code, output).toBe(0)
  expect(new Set(result.claims.map(({ file }) => file))).toEqual(
    new Set(['specs/replication.spec.ts', 'specs/open-questions.spec.ts']),
  )
})
