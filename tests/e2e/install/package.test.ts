// Installs and uses the package in an empty directory, as a new user would. It shares the user's download caches.
import { execFile } from 'node:child_process'
import { copyFileSync, readFileSync, writeFileSync } from 'node:fs'
import { delimiter, dirname, join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { expect, test } from 'vitest'
import { packageRoot, getUserCacheDirectory } from '../../../harness/util/paths.ts'
import manifest from '../../../package.json' with { type: 'json' }
import { findSchemaErrors } from '../../support/json-schema.ts'
import { createTempDirectory } from '../../backend/worker/worker-fixture.ts'

const PACKAGED_FILE =
  /^(dist\/.*\.(js|d\.ts|css|py)|schemas\/\w+\.json|templates\/.*|worker\/(claimcheck_worker\/.*\.py|requirements[\w-]*\.txt)|package\.json|(README|CHANGELOG)\.md|LICENSE)$/

/** Returns a function that runs a command in `cwd` without the checkout's tools or settings. It rejects with the output on failure. */
function createShell(cwd) {
  const inherited = Object.entries(process.env).filter(
    ([name]) => !/^(VITEST|GITHUB_|NODE_(ENV|PATH)|npm_)/.test(name),
  )
  const path = process.env.PATH.split(delimiter).filter((directory) => !directory.includes('node_modules'))
  const env = {
    ...Object.fromEntries(inherited),
    PATH: [dirname(process.execPath), ...path].join(delimiter),
    NO_COLOR: '1',
  }
  return ([program, ...args], extraEnv = {}) =>
    new Promise((resolve, reject) => {
      execFile(program, args, { cwd, env: { ...env, ...extraEnv } }, (error, stdout, stderr) =>
        error ? reject(new Error(`${error.message}\n${stdout}`)) : resolve({ stdout, stderr }),
      )
    })
}

const INSTALL = ['npm', 'install', '--no-audit', '--no-fund', '--prefer-offline']

const SOURCES = {
  async tarball() {
    const directory = createTempDirectory()
    const { stdout, stderr } = await createShell(packageRoot)([
      'npm',
      'pack',
      '--json',
      '--pack-destination',
      directory,
    ])
    const [{ filename, files }] = Object.values(JSON.parse(stdout))
    // npm repeats each script after "> ".
    expect(stderr).not.toMatch(/^(?!> ).*(deprecated|warn)/im)
    expect(files.map(({ path }) => path).filter((path) => !PACKAGED_FILE.test(path))).toEqual([])
    return join(directory, filename)
  },
  /** This installs the last commit, not the working tree. */
  async git() {
    const { stdout } = await createShell(packageRoot)(['git', 'rev-parse', 'HEAD'])
    return `git+${pathToFileURL(packageRoot)}#${stdout.trim()}`
  },
}

test.each([{ source: 'tarball', project: { type: 'module' }, newPython: true }, { source: 'git' }])(
  'from $source',
  async ({ source, project, newPython }) => {
    const directory = createTempDirectory()
    const runCommand = createShell(directory)
    const runNpx = (line, env) => runCommand(['npx', '--no-install', ...line.split(' ')], env)
    if (project) writeFileSync(join(directory, 'package.json'), JSON.stringify(project))
    const tools = ['typescript', '@types/node'].map((name) => `${name}@${manifest.devDependencies[name]}`)
    await runCommand([...INSTALL, '--prefix', directory, '--save-dev', await SOURCES[source](), ...tools])

    await runNpx('claimcheck init')
    copyFileSync(join(import.meta.dirname, 'matcher.ts'), join(directory, 'specs', 'matcher.spec.ts'))
    await runNpx(
      'tsc --noEmit --strict --skipLibCheck --module nodenext --types node specs/greeting.spec.ts specs/matcher.spec.ts vitest.config.mts',
    )

    const hub = process.env.HF_HOME ?? join(getUserCacheDirectory(), 'huggingface')
    // Outside the checkout, its .python-version does not choose the interpreter.
    const caches = newPython
      ? {
          XDG_CACHE_HOME: createTempDirectory(),
          UV_CACHE_DIR: join(getUserCacheDirectory(), 'uv'),
          HF_HOME: hub,
        }
      : {}
    const { stderr } = await runNpx('claimcheck run greeting --json result.json --html report.html', caches)
    const result = JSON.parse(readFileSync(join(directory, 'result.json'), 'utf8'))
    expect(stderr).toBe('')
    expect(findSchemaErrors('result', result)).toEqual([])
    expect(result.claims.map(({ verdict, source }) => `${verdict}, ${source}`)).toEqual(
      Array(3).fill('holds, measured'),
    )
    const { losses } = result.cells.find(({ arm }) => arm === 'tuned')
    expect(losses.at(-1)).toBeLessThan(losses[0] / 2)

    // With a file as the user cache directory, Python cannot start, so every cell must come from the store.
    const cached = {
      XDG_CACHE_HOME: join(directory, 'specs', 'matcher.spec.ts'),
      HF_HOME: hub,
      HF_HUB_OFFLINE: '1',
    }
    expect((await runNpx('vitest run', cached)).stdout).toMatch(/Tests +4 passed \(4\)/)

    const { stdout } = await runNpx(
      'claimcheck check nowhere/ --probes absent.txt --target x --never --json result.json',
    ).catch(({ message }) => ({ stdout: message }))
    expect(stdout).toContain('absent.txt')
    const { others } = JSON.parse(readFileSync(join(directory, 'result.json'), 'utf8'))
    expect(others).toMatchObject([{ errorCode: 'UNREADABLE_DATA_FILE' }])
  },
)
