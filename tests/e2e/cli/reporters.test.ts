import { afterAll, beforeAll, expect, test } from 'vitest'
import { createFakeAdapterFiles, createFakeProject } from '../../support/fake-worker.ts'
import { createCheckRunner } from '../../support/run-check.ts'

const LOG_REPORTER = `
import { writeFileSync } from 'node:fs'
import type { Reporter } from 'claimcheck'
const events: string[] = []
export default {
  onStatus: () => void events.push('status'),
  onNotice: (message) => void events.push(message),
  onClaim: ({ verdict }) => void events.push(verdict),
  onFinish: (result) => writeFileSync('log.json', JSON.stringify({ events, result })),
} satisfies Reporter`

let project
beforeAll(async () => {
  project = await createFakeProject(
    { one: "console.log('printed by the spec')\nclaim('base', emission(demo.base, quiet), never())" },
    {
      files: {
        ...createFakeAdapterFiles('leaky', 'leaky'),
        'probes.txt': 'quiet 0\nquiet 1',
        'reporters/log.ts': LOG_REPORTER,
        'reporters/throw.js': "export default { onFinish() { throw new Error('out of ink') } }",
      },
    },
  )
})
afterAll(() => project.remove())

const readLog = () => JSON.parse(project.read('log.json'))

test('`run` sends every event and the detailed result to a reporter in the config', async () => {
  project.configure({ reporters: ['reporters/log.ts'] })
  expect((await project.cli(['run'])).code).toBe(0)
  const { events, result } = readLog()
  expect(events).toEqual(expect.arrayContaining(['status', 'printed by the spec', 'holds']))
  expect(result.summaries[0]).toMatchObject({ measure: 'emission', arm: 'base' })
  expect(result.cells[0].conversations).toHaveLength(40)
})

test("a reporter that throws makes `check` an error, which the other reporters' results include", async () => {
  project.configure({ reporters: ['reporters/throw.js', 'reporters/log.ts'] })
  const { code, stdout, result } = await createCheckRunner(project)(
    'leaky --model model --probes probes.txt --target ! --measure emission --never'.split(' '),
  )
  expect([code, stdout]).toEqual([3, expect.stringMatching(/"reporters\/throw.js".*out of ink/)])
  expect(result).toMatchObject({
    outcome: 'error',
    claims: [{ verdict: 'refuted' }],
    others: [{ errorCode: 'REPORTER_FAILED' }],
  })
  expect(readLog().result.others).toEqual(result.others)
})

test('a reporter that cannot be loaded stops the run before any claim', async () => {
  project.configure({ reporters: ['reporters/missing.js'] })
  const { code, result } = await project.run()
  expect([code, result.claims]).toEqual([3, []])
  expect(result.others).toMatchObject([
    { errorCode: 'REPORTER_LOAD_FAILED', error: expect.stringContaining('"reporters/missing.js"') },
  ])
})
