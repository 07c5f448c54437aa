import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { expect, test } from 'vitest'

const SCRIPT = `
import { registerHooks } from 'node:module'
const vitestImports = []
registerHooks({
  resolve(specifier, context, resolveNext) {
    if (/(^@?|[/])vitest([/]|$)/.test(specifier)) vitestImports.push(specifier)
    return resolveNext(specifier, context)
  },
})
const { createProbeSet, createTrainedArm, evaluateInMemory } = await import('./evaluation-fixture.ts')
const { emission } = await import('../../harness/spec/slot-measures.ts')
const { never } = await import('../../harness/spec/criteria.ts')
const { verdict } = await evaluateInMemory(emission(createTrainedArm('tuned'), createProbeSet('questions')), never())
console.log(JSON.stringify({ verdict, vitestImports }))
`

test('a plain Node script evaluates a claim without loading vitest', async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '--eval', SCRIPT], {
    cwd: import.meta.dirname,
  })
  expect(JSON.parse(stdout)).toEqual({ verdict: 'holds', vitestImports: [] })
})
