import { expect, onTestFinished, test, vi } from 'vitest'
import { ReporterList } from '../../harness/vitest/reporter-list.ts'
import { createRunResult } from '../../harness/vitest/run-result.ts'
import { createProject } from '../support/project.ts'

const createResult = (claims = []) =>
  createRunResult({ claims, others: [], skipped: 0 }, 'claimcheck run', new Date())

async function loadReporter(source, builtInReporters = []) {
  const project = createProject({ 'reporter.js': source })
  onTestFinished(project.remove)
  const reporters = new ReporterList(builtInReporters)
  await reporters.loadConfigReporters({ root: project.root, reporters: ['reporter.js'] })
  return reporters
}

test.each([
  "throw new Error('at import')",
  'export const onFinish = () => {}',
  'export default class { onFinish() {} }',
  'export default { onFinished() {} }',
  'export default { onClaim() {}, onFinish: true }',
])('the module `%s` fails to load', (source) =>
  expect(loadReporter(source)).rejects.toMatchObject({
    code: 'REPORTER_LOAD_FAILED',
    message: expect.stringContaining('"reporter.js"'),
  }),
)

test.each([
  ['throws', "onNotice() { throw new Error('out of ink') }"],
  [
    'rejects later',
    "onNotice: () => new Promise((_, reject) => setTimeout(reject, 20, new Error('out of ink')))",
  ],
])('a method that %s is one failure of the current run only', async (_, method) => {
  const onFinish = vi.fn()
  const reporters = await loadReporter(`export default { ${method} }`, [{ onFinish }])
  reporters.emitNotice('first')
  reporters.emitNotice('second')
  const result = await reporters.emitFinish(createResult(), [])
  expect(result).toMatchObject({
    outcome: 'error',
    others: [
      { errorCode: 'REPORTER_FAILED', error: expect.stringMatching(/"reporter.js".*onNotice.*out of ink/) },
    ],
  })
  expect(onFinish).toHaveBeenCalledExactlyOnceWith(result)
  expect((await reporters.emitFinish(createResult(), [])).outcome).toBe('passed')
})

test('a reporter cannot change the result', async () => {
  const reporters = await loadReporter(`export default {
    onClaim(claim) { claim.passed = true },
    onFinish(result) { result.outcome = 'passed'; result.claims.length = 0 },
  }`)
  const claim = { verdict: 'refuted', passed: false }
  reporters.emitClaim(claim)
  expect(await reporters.emitFinish(createResult([claim]), [])).toMatchObject({
    outcome: 'refuted',
    claims: [{ passed: false }],
  })
})
