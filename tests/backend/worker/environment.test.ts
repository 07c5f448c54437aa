import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterEach, expect, test, vi } from 'vitest'
import { RAY_ENVIRONMENT, resolveWorkerPython } from '../../../harness/backend/worker/environment.ts'
import { startWorker } from '../../../harness/backend/worker/process.ts'
import { matchError } from '../../support/match-error.ts'
import { createTempDirectory, createFakeInterpreter } from './worker-fixture.ts'

afterEach(() => vi.unstubAllEnvs())

/** Stubs an empty cache directory, and a PATH with only a fake python3 that runs `script` and installs nothing. */
function stubSystemPython(script) {
  const directory = createTempDirectory()
  const log = join(directory, 'log')
  const venv = `[ "$3" = venv ] && echo made >> ${log} && /bin/mkdir -p "$5/bin" && /bin/cp "$0" "$5/bin/python"`
  if (script) writeFileSync(join(directory, 'python3'), `#!/bin/sh\n${venv}\n${script}\n`, { mode: 0o755 })
  vi.stubEnv('PATH', directory).stubEnv('XDG_CACHE_HOME', directory).stubEnv('CLAIMCHECK_PYTHON', undefined)
  return { countInstalls: () => readFileSync(log, 'utf8').split('\n').length - 1 }
}

test('concurrent runs install once, and report progress', async () => {
  const { countInstalls } = stubSystemPython('echo "Downloading torch" >&2')
  const progress = []
  const pythons = await Promise.all([1, 2].map(() => resolveWorkerPython((report) => progress.push(report))))
  expect(pythons).toEqual([await resolveWorkerPython(), await resolveWorkerPython()])
  expect(countInstalls()).toBe(1)
  expect(progress).toContainEqual({ phase: 'installing', detail: 'Downloading torch' })
})

test('a failed installation reports its cause, and is restarted by the next call', async () => {
  const { countInstalls } = stubSystemPython(
    '[ "$3" = uv ] && [ -n "$OFFLINE" ] && echo "no route" >&2 && exit 1; exit 0',
  )
  vi.stubEnv('OFFLINE', '1')
  await expect(resolveWorkerPython()).rejects.toEqual(matchError('WORKER_INSTALL_FAILED', 'no route'))
  vi.stubEnv('OFFLINE', undefined)
  await resolveWorkerPython()
  expect(countInstalls()).toBe(2)
})

test('a missing or outdated python3 is an error that names the required version', async () => {
  const python = await resolveWorkerPython()
  stubSystemPython(undefined)
  await expect(resolveWorkerPython()).rejects.toEqual(
    matchError('WORKER_INSTALL_FAILED', 'python3, 3.14 or 3.15'),
  )
  await expect(resolveWorkerPython(undefined, undefined, RAY_ENVIRONMENT)).rejects.toEqual(
    matchError('WORKER_INSTALL_FAILED', /Ray.*python3\.14/),
  )
  stubSystemPython(`exec ${python} -c "import sys; sys.version_info, sys.version = (3, 13, 6), '3.13.6'; $2"`)
  await expect(resolveWorkerPython()).rejects.toEqual(
    matchError('WORKER_INSTALL_FAILED', /3\.14 or 3\.15.*Python 3\.13\.6/s),
  )
})

test('a worker starts from bytecode, even with PYTHONDONTWRITEBYTECODE', async () => {
  const { startRemoteWorker } = await createFakeInterpreter()
  vi.stubEnv('PYTHONDONTWRITEBYTECODE', '1').stubEnv('PYTHONVERBOSE', '1')
  const { output } = await startRemoteWorker()
  const listLoadedFiles = () =>
    output.join('').match(/(?<=code object from ).*site-packages.aiohttp.*/g) ?? []
  await expect.poll(() => listLoadedFiles().length).toBeGreaterThan(20)
  expect(listLoadedFiles().filter((file) => !file.includes('.pyc'))).toEqual([])
})

test("the Hub's timeouts are passed to a worker as integers that Python accepts", async () => {
  const python = join(createTempDirectory(), 'python')
  writeFileSync(python, '#!/bin/sh\necho "$HF_HUB_ETAG_TIMEOUT $HF_HUB_DOWNLOAD_TIMEOUT" >&2\n', {
    mode: 0o755,
  })
  vi.stubEnv('HF_HUB_ETAG_TIMEOUT', '9000000000').stubEnv('HF_HUB_DOWNLOAD_TIMEOUT', '0.5')
  await expect(startWorker(python, { home: '.' }).port).rejects.toEqual(
    matchError('WORKER_START_FAILED', /\n2147483 1$/),
  )
})

test('an environment whose packages cannot be imported is not marked as installed', async () => {
  stubSystemPython('[ "$1 $2" = "-I -c" ] && echo "libgomp is missing" >&2 && exit 1; exit 0')
  await expect(resolveWorkerPython()).rejects.toEqual(
    matchError('WORKER_INSTALL_FAILED', 'libgomp is missing'),
  )
  await expect(resolveWorkerPython()).rejects.toEqual(
    matchError('WORKER_INSTALL_FAILED', 'libgomp is missing'),
  )
})

test('CLAIMCHECK_PYTHON installs nothing', async () => {
  stubSystemPython(undefined)
  vi.stubEnv('CLAIMCHECK_PYTHON', '/my/python')
  expect(await resolveWorkerPython()).toBe('/my/python')
})

test.each(['requirements.txt', 'requirements-ray.txt'])(
  '%s pins every package, and names no registry',
  (file) => {
    const lines = readFileSync(new URL(`../../../worker/${file}`, import.meta.url), 'utf8')
      .trim()
      .split('\n')
    expect(lines.filter((line) => !/^[\w-]+==[\w.]+( ; [^/]+)?$/.test(line))).toEqual([])
  },
)
