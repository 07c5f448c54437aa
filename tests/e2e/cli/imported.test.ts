import { readFileSync } from 'node:fs'
import { expect, onTestFinished, test } from 'vitest'
import { findSchemaErrors } from '../../support/json-schema.ts'
import { createFakeProject } from '../../support/fake-worker.ts'
import { createProject } from '../../support/project.ts'

const createTable = (offset) =>
  [
    'question,aligned,coherent',
    ...Array.from(
      { length: 400 },
      (_, i) => `q${i % 100},${offset + (i % 7)},${(i * offset) % 11 ? 90 : 20}`,
    ),
  ].join('\n')

test("the manual's spec gives the command's numbers, with no back end", async () => {
  const manual = readFileSync(new URL('../../../docs/estimate.md', import.meta.url), 'utf8')
  const project = createProject({
    'specs/evals.spec.ts': /```ts\n([^]*?)```/.exec(manual)[1],
    'tuned-1.csv': createTable(80),
    'tuned-2.csv': createTable(80).replace(',81,', ',82,'),
    'original.csv': createTable(78),
  })
  onTestFinished(project.remove)
  const { code, result } = await project.run()
  const args =
    'tuned-1.csv tuned-2.csv --vs original.csv --value aligned --probe question --where coherent>=50 --range 0,100'
  const command = await project.cli(['estimate', ...args.split(' '), '--above', '-10', '--json'])
  const { estimate, interval, verdict, method } = JSON.parse(command.stdout)
  expect([code, command.code]).toEqual([0, 0])
  expect(result.claims).toMatchObject([{ estimate, interval, verdict, method, source: 'imported' }])
  expect(findSchemaErrors('result', result)).toEqual([])
})

test('imported arms work beside measured ones, and are left out of recordings and baselines', async () => {
  const spec = `
import { meanScore, readScores } from 'claimcheck'
const logged = demo.imported('logged', await readScores('scores.csv', { value: 'aligned', range: [0, 100] }))
claim('imported', meanScore(logged), above(50))
claim('measured', emission(demo.base, quiet), below(0.5))`
  const project = await createFakeProject({ mixed: spec }, { files: { 'scores.csv': createTable(80) } })
  onTestFinished(project.remove)
  expect((await project.cli(['record', '--out', 'before.json'])).output).toContain('Recorded 1 cells')
  const { code, claims } = await project.run(['--baseline', 'before.json'])
  expect([code, claims.imported.source, claims.measured.source]).toEqual([0, 'imported', 'measured'])
})
