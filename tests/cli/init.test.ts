import { existsSync, mkdirSync, readdirSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { packageRoot } from '../../harness/util/paths.ts'
import { createProject } from '../support/project.ts'

function createEmptyProject(files, { installed = true } = {}) {
  const project = createProject(files)
  onTestFinished(project.remove)
  rmSync(project.path('node_modules'))
  if (installed) mkdirSync(project.path('node_modules', 'claimcheck'), { recursive: true })
  return project
}

test('writes every template, and overwrites no file', async () => {
  const { cli, read, path } = createEmptyProject({ 'specs/greeting.spec.ts': 'mine' })
  const { code, stdout } = await cli(['init'])
  expect([code, read('specs/greeting.spec.ts')]).toEqual([0, 'mine'])
  expect(stdout).toMatch(/kept +specs\/greeting/)
  const templates = readdirSync(join(packageRoot, 'templates'), { recursive: true })
  expect(templates.filter((file) => !existsSync(path(file.replace('gitignore', '.gitignore'))))).toEqual([])
})

test.each([
  ["would shadow the project's own", { 'vite.config.js': '' }, true, "from 'claimcheck/vitest'"],
  ['could not be loaded', {}, false, 'not installed'],
])('writes no vitest config that %s', async (_, files, installed, advice) => {
  const { cli, path } = createEmptyProject(files, { installed })
  expect((await cli(['init'])).stdout).toContain(advice)
  expect(existsSync(path('vitest.config.mts'))).toBe(false)
})

test('a file at the path of a template directory is an error', async () => {
  const { code, stderr } = await createEmptyProject({ specs: '' }).cli(['init'])
  expect([code, stderr]).toEqual([3, expect.stringMatching(/^error: Cannot write .*greeting.spec.ts/)])
})
