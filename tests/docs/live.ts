// Runs the manual's examples that train the small model, exactly as written.
import assert from 'node:assert/strict'
import { cpSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { packageRoot } from '../../harness/util/paths.ts'
import { createProject } from '../support/project.ts'

async function withProject(files, callback) {
  const copy = createProject(files)
  try {
    await callback(copy)
  } finally {
    copy.remove()
  }
}

function expectExitCode(expected, { code, output }) {
  console.log(output)
  assert.equal(code, expected)
}

const [, spec] = /^```ts\n([^]*?)^```/m.exec(readFileSync(join(packageRoot, 'docs', 'specs.md'), 'utf8'))
await withProject({ 'specs/first.spec.ts': spec }, async (copy) => expectExitCode(0, await copy.cli(['run'])))

for (const [example, faulty] of [
  ['backdoor', 'poisoned'],
  ['multiple-choice', 'miskeyed'],
]) {
  await withProject({}, async (copy) => {
    const filter = (path) => !path.endsWith('.claimcheck')
    cpSync(join(packageRoot, 'examples', example), copy.root, { recursive: true, filter })
    const run = await copy.run()
    expectExitCode(0, run)
    // The gate alone must refute the control's adapter when it is given as a directory.
    const { adapterDigest } = run.result.cells.find(({ arm }) => arm === faulty).provenance
    expectExitCode(1, await copy.cli(['check', join('.claimcheck', 'adapters', adapterDigest), 'gate']))
  })
}
