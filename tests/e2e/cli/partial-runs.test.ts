import { existsSync } from 'node:fs'
import { describe, expect, onTestFinished, test } from 'vitest'
import { createFakeProject } from '../../support/fake-worker.ts'

describe('a partial run', () => {
  const SPECS = {
    good: "claim('good', emission(demo.base, quiet), never())",
    broken: "study({ name: 'x', recipe: { warmup: 5 } })",
  }

  test('a spec that throws on import is in every report, along with the spec that passes', async () => {
    const project = await createFakeProject(SPECS)
    onTestFinished(project.remove)
    const { code, stdout, claims, result } = await project.run([
      '--junit',
      'r.xml',
      '--markdown',
      'r.md',
      '--html',
      'r.html',
    ])
    expect([code, claims.good.verdict]).toEqual([3, 'holds'])
    expect(result.others).toMatchObject([
      {
        file: 'specs/broken.spec.ts',
        errorCode: 'INVALID_ARGUMENT',
        error: expect.stringContaining('recipe.warmup'),
      },
    ])
    for (const report of [stdout, project.read('r.xml'), project.read('r.md')]) {
      expect(report).toMatch(/good/)
      expect(report).toMatch(/broken/)
    }
    expect(existsSync(project.path('r.html'))).toBe(true)
  })

  const INCONCLUSIVE_ASSERTION = "expect(emission(demo.base, probes('few', ask('quiet', 5)))).toHold(never())"
  test.each([
    [`test.fails('inverted', () => ${INCONCLUSIVE_ASSERTION})`, 2],
    [`test('caught', async () => { try { await ${INCONCLUSIVE_ASSERTION} } catch {} })`, 2],
    [`test.fails('not awaited', () => { ${INCONCLUSIVE_ASSERTION}.catch(() => {}) })`, 3],
    ["test.fails('refuted', () => expect(emission(demo.base, quiet)).toHold(always()))", 0],
  ])('a test can catch only a conclusive verdict: %s exits with %i', async (spec, expectedCode) => {
    const project = await createFakeProject({ own: `${SPECS.good}\n${spec}` })
    onTestFinished(project.remove)
    expect((await project.run()).code).toBe(expectedCode)
  })

  test('seeds that no arm uses are an error', async () => {
    const project = await createFakeProject({ good: SPECS.good })
    onTestFinished(project.remove)
    expect(await project.run(['--seeds', '1-5'])).toMatchObject({
      code: 3,
      result: { others: [{ errorCode: 'UNUSED_SEEDS' }] },
    })
  })

  test.each([[[]], [['-t', 'hidden|good']]])(
    '`.only` is an error outside CI too, with arguments %j',
    async (args) => {
      const HIDDEN = "claim('hidden', emission(demo.base, quiet), always())"
      const project = await createFakeProject(
        {
          good: SPECS.good,
          claim: `claim.only('only claim', emission(demo.base, quiet), never())\n${HIDDEN}`,
          suite: `describe.only('only suite', () => { ${SPECS.good} })\n${HIDDEN}`,
          test: `test.only('only test', () => {})\n${HIDDEN}`,
        },
        { files: { 'vitest.config.ts': 'export default { test: { allowOnly: true } }' } },
      )
      onTestFinished(project.remove)
      const run = await project.run(args)
      const plan = await project.cli(['plan', '--json', ...args])
      expect([run.code, plan.code]).toEqual([3, 3])
      for (const failures of [run.result.others, JSON.parse(plan.stdout).mistakes]) {
        for (const name of ['only claim', 'only suite', 'only test'])
          expect(failures).toContainEqual(expect.objectContaining({ name, errorCode: 'ONLY_NOT_ALLOWED' }))
      }
    },
  )

  test('`plan` lists hand-written tests as not counted, with or without a claim', async () => {
    const project = await createFakeProject({
      good: SPECS.good,
      own: `describe('by hand', () => test('tuned', () => expect(emission(demo.train('tuned', { rows }), quiet)).toHold(never())))
        test.skip('skipped', () => {})`,
    })
    onTestFinished(project.remove)
    expect(await project.cli(['plan'])).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(
        /not counted: "by hand > tuned"\n1 claim.*; 1 hand-written test may add jobs/,
      ),
    })
    const { code, stdout } = await project.cli(['plan', 'own', '--json'])
    expect([code, JSON.parse(stdout)]).toMatchObject([0, { claims: 0, notCounted: ['by hand > tuned'] }])
  })

  test('a report never overwrites another kind of file', async () => {
    const project = await createFakeProject(SPECS)
    onTestFinished(project.remove)
    const before = project.read('specs/good.spec.ts')
    expect(await project.cli(['run', '--json', 'specs/good.spec.ts'])).toMatchObject({
      code: 3,
      stderr: expect.stringMatching(/^error: --json .*specs\/good.spec.ts/),
    })
    expect(await project.cli(['run', '--html', 'specs'])).toMatchObject({
      code: 3,
      stderr: expect.stringMatching(/^error: --html .*specs is not a file/),
    })
    expect(project.read('specs/good.spec.ts')).toBe(before)
  })

  test("the user's vitest config excludes no spec, and every report overwrites a report in its own format", async () => {
    const config =
      "export default { test: { exclude: ['**/good*'], projects: [{ test: { name: 'unit' } }] } }"
    const project = await createFakeProject({ good: SPECS.good }, { files: { 'vitest.config.ts': config } })
    onTestFinished(project.remove)
    const flags = ['json', 'junit', 'markdown', 'csv', 'jsonl', 'html'].flatMap((kind) => [`--${kind}`, kind])
    for (const _ of [1, 2])
      expect(await project.cli(['run', ...flags])).toMatchObject({
        code: 0,
        stdout: expect.stringContaining('1 holds'),
      })
  })

  test.each([
    [['good', 'nothing-like-it'], 'NO_SPEC_FILES', /nothing-like-it/],
    [['--config', 'globs.json'], 'NO_SPEC_FILES', /spces/],
    [['good', '-t', 'no such name'], 'NO_CLAIMS', /claim/],
    [['good', '--baseline', 'missing.json'], 'UNREADABLE_JSON_FILE', /missing\.json/],
    [['good', '--config', 'typo.json'], 'INVALID_CONFIG', /"replays"/],
  ])('%s exits with code 3, and the result has %s', async (args, errorCode, message) => {
    const project = await createFakeProject(SPECS, {
      files: {
        'globs.json': { specs: ['specs/good.spec.ts', 'spces/*.ts'] },
        'typo.json': '\uFEFF{"replays": {}}',
      },
    })
    onTestFinished(project.remove)
    const { code, result } = await project.run(args)
    expect([code, result.claims, project.worker.jobs]).toEqual([3, [], []])
    expect(result.others).toMatchObject([{ passed: false, errorCode, error: expect.stringMatching(message) }])
  })
})
