import { spawnSync } from 'node:child_process'
import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { readJson } from '../harness/util/files.ts'
import { packageRoot } from '../harness/util/paths.ts'
import { createProject } from './support/project.ts'

const DIRECTORIES = readdirSync(join(packageRoot, 'harness'), { withFileTypes: true })
  .filter((entry) => entry.isDirectory())
  .map(({ name }) => `harness/${name}`)
  .concat('reporters')

/** Lints a type-only import between every two source directories, and returns the pairs that are accepted. */
function listAllowedImports() {
  const pairs = DIRECTORIES.flatMap((from) =>
    DIRECTORIES.filter((to) => to !== from).map((to) => ({ from, to })),
  )
  const getPath = ({ from, to }) => `${from}/imports-${to.replace('/', '-')}.ts`
  const getSpecifier = ({ from, to }) =>
    from === 'reporters' ? `../${to}` : to === 'reporters' ? '../../reporters' : to.replace('harness', '..')
  const project = createProject({
    '.oxlintrc.json': readJson(join(packageRoot, '.oxlintrc.json')),
    ...Object.fromEntries(
      pairs.map((pair) => [
        getPath(pair),
        `import type { A } from '${getSpecifier(pair)}/a.ts'\nexport type B = A\n`,
      ]),
    ),
  })
  onTestFinished(project.remove)
  const oxlint = join(packageRoot, 'node_modules', '.bin', 'oxlint')
  const { stdout } = spawnSync(oxlint, ['--format', 'unix', 'harness', 'reporters'], {
    cwd: project.root,
    encoding: 'utf8',
  })
  return pairs.filter((pair) => !stdout.includes(`${getPath(pair)}:`))
}

test('the imports that the linter accepts cannot form a cycle between directories', () => {
  const allowed = listAllowedImports()
  expect(allowed).toContainEqual({ from: 'harness/executor', to: 'harness/store' })
  // Repeatedly removing the directories that import no remaining one leaves only those on a cycle.
  let remaining = DIRECTORIES
  for (const _ of DIRECTORIES) {
    const previous = remaining
    remaining = previous.filter((directory) =>
      allowed.some(({ from, to }) => from === directory && previous.includes(to)),
    )
  }
  expect(remaining).toEqual([])
})
