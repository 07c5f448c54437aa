import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { packageRoot } from '../../harness/util/paths.ts'

export const CLI_PATH = join(packageRoot, 'dist', 'cli.js')

/** Creates a user's project in a temporary directory, with functions that run the built CLI in it. */
export function createProject(files = {}, projectEnv = {}) {
  const root = mkdtempSync(join(tmpdir(), 'claimcheck-project-'))
  symlinkSync(join(packageRoot, 'node_modules'), join(root, 'node_modules'), 'junction')
  const path = (...parts) => join(root, ...parts)

  /** Writes strings unchanged, and other values as JSON. */
  function write(contents) {
    for (const [name, content] of Object.entries(contents)) {
      mkdirSync(dirname(path(name)), { recursive: true })
      writeFileSync(path(name), typeof content === 'string' ? content : JSON.stringify(content))
    }
  }

  function start(args, env = {}, program = CLI_PATH) {
    // The variables that vitest and CI set must not reach the run under test.
    const inherited = Object.entries(process.env).filter(([name]) => !/^(VITEST|GITHUB_)/.test(name))
    const child = spawn(process.execPath, [program, ...args], {
      cwd: root,
      env: { ...Object.fromEntries(inherited), ...projectEnv, ...env },
    })
    const printed = { stdout: '', stderr: '' }
    for (const name of ['stdout', 'stderr'])
      child[name].setEncoding('utf8').on('data', (text) => (printed[name] += text))
    const done = once(child, 'close').then(([code]) => ({
      code,
      ...printed,
      output: printed.stdout + printed.stderr,
    }))
    return { child, printed, done }
  }

  const cli = (args, env) => start(args, env).done
  let runCount = 0

  /** Runs `claimcheck run`, and returns its JSON result and its claims by name. */
  async function run(args = [], env = {}) {
    const file = path(`result-${runCount++}.json`)
    const processResult = await cli(['run', ...args, '--json', file], env)
    if (!existsSync(file)) throw new Error(`No result was written:\n${processResult.output}`)
    const result = JSON.parse(readFileSync(file, 'utf8'))
    return {
      ...processResult,
      result,
      claims: Object.fromEntries(result.claims.map((claim) => [claim.name, claim])),
    }
  }

  write({ 'package.json': { type: 'module' }, ...files })
  const read = (name) => readFileSync(path(name), 'utf8')
  return {
    root,
    path,
    write,
    read,
    start,
    cli,
    run,
    remove: () => rmSync(root, { recursive: true, force: true }),
  }
}
