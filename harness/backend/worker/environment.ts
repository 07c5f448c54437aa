import { spawn } from 'node:child_process'
import { hash } from 'node:crypto'
import { existsSync } from 'node:fs'
import { mkdir, readFile, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'
import lockfile from 'proper-lockfile'
import { ClaimcheckError } from '../../util/errors.ts'
import { packageRoot, getUserCacheDirectory } from '../../util/paths.ts'
import type { CallOptions } from '../../schema/backend.ts'

interface PythonEnvironment {
  lockFile: string
  interpreter: string
  interpreterAdvice: string
}

const DEFAULT_ENVIRONMENT: PythonEnvironment = {
  lockFile: 'requirements.txt',
  interpreter: 'python3',
  interpreterAdvice: 'The worker needs python3, 3.14 or 3.15, on the PATH.',
}
export const RAY_ENVIRONMENT: PythonEnvironment = {
  lockFile: 'requirements-ray.txt',
  interpreter: 'python3.14',
  interpreterAdvice: 'Ray has no build for Python 3.15, so it needs python3.14 on the PATH.',
}
const UV_REQUIREMENT = 'uv==0.14.1'
const VERSION_CHECK_SCRIPT =
  'import sys; sys.exit(0 if (3, 14) <= sys.version_info < (3, 16) else "This is Python " + sys.version.split()[0])'
const CUSTOM_PYTHON_ADVICE =
  'Or set CLAIMCHECK_PYTHON to an interpreter that has torch, transformers, peft, aiohttp and pydantic.'

const getLockFile = ({ lockFile }: PythonEnvironment): string => join(packageRoot, 'worker', lockFile)

/** Returns the path of the managed virtual environment, whether or not it has been installed. */
export async function getEnvironmentDirectory(environment = DEFAULT_ENVIRONMENT): Promise<string> {
  const digest = hash('sha256', await readFile(getLockFile(environment)))
  return join(getUserCacheDirectory(), 'claimcheck', `python-${digest.slice(0, 12)}`)
}

/** Returns CLAIMCHECK_PYTHON if set, or else the pinned environment's interpreter, installed on first use. */
export async function resolveWorkerPython(
  onProgress?: CallOptions['onProgress'],
  signal?: AbortSignal,
  environment = DEFAULT_ENVIRONMENT,
): Promise<string> {
  if (process.env.CLAIMCHECK_PYTHON) return process.env.CLAIMCHECK_PYTHON
  const { interpreter, interpreterAdvice } = environment
  const lockFile = getLockFile(environment)
  const directory = await getEnvironmentDirectory(environment)
  const python = join(directory, process.platform === 'win32' ? 'Scripts/python.exe' : 'bin/python')
  // Written last, so that an interrupted installation is restarted.
  const markerFile = join(directory, 'installed')
  const isInstalled = () => existsSync(markerFile) && existsSync(python)
  if (isInstalled()) return python

  const reportProgress = (detail: string) => onProgress?.({ phase: 'installing', detail })
  const runStep = (advice: string, ...command: [string, ...string[]]) =>
    runInstallCommand(command, advice, reportProgress, signal)
  await runStep(interpreterAdvice, interpreter, '-c', VERSION_CHECK_SCRIPT)
  const unlock = await acquireLock(directory, reportProgress, signal)
  try {
    if (isInstalled()) return python
    reportProgress(`the worker's Python environment, once, into ${directory}`)
    const venvAdvice = `${interpreter} could not create a virtual environment. Debian and Ubuntu need the package ${interpreter}-venv.`
    await runStep(venvAdvice, interpreter, '-I', '-m', 'venv', '--clear', directory)
    const installAdvice = `The worker's packages could not be installed into ${directory}. Check the network and the disk.`
    await runStep(
      installAdvice,
      python,
      '-I',
      '-m',
      'pip',
      'install',
      '--quiet',
      '--disable-pip-version-check',
      UV_REQUIREMENT,
    )
    const options = [
      '--no-config',
      '--no-python-downloads',
      '--system-certs',
      '--python',
      python,
      '--requirements',
      lockFile,
    ]
    await runStep(installAdvice, python, '-I', '-m', 'uv', 'pip', 'install', ...options)
    // uv writes no bytecode, so with PYTHONDONTWRITEBYTECODE (which -I ignores) every start would compile PyTorch.
    reportProgress('compiling the packages')
    const importAdvice = `The worker's packages in ${directory} cannot be imported.`
    await runStep(importAdvice, python, '-I', '-c', 'import aiohttp.web, peft')
    await writeFile(markerFile, '')
    return python
  } finally {
    await unlock()
  }
}

async function acquireLock(
  directory: string,
  reportProgress: (detail: string) => void,
  signal?: AbortSignal,
) {
  await mkdir(directory, { recursive: true })
  for (;;) {
    try {
      return await lockfile.lock(directory, { stale: 30_000 })
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'ELOCKED') throw error
      reportProgress('waiting for another run to finish installing')
      await sleep(500, undefined, { signal })
    }
  }
}

function runInstallCommand(
  [program, ...args]: [string, ...string[]],
  advice: string,
  reportProgress: (detail: string) => void,
  signal?: AbortSignal,
): Promise<void> {
  return new Promise((resolve, reject) => {
    const lines: string[] = []
    const rejectWithCause = (cause: string) =>
      reject(new ClaimcheckError('WORKER_INSTALL_FAILED', `${advice} ${CUSTOM_PYTHON_ADVICE}\n${cause}`))
    const child = spawn(program, args, { stdio: ['ignore', 'ignore', 'pipe'], signal })
    createInterface({ input: child.stderr }).on('line', (line) => {
      lines.push(line)
      if (/^\s*(Download|Prepared|Installed)/.test(line)) reportProgress(line.trim())
    })
    child.on('error', ({ message }) => (signal?.aborted ? reject(signal.reason) : rejectWithCause(message)))
    child.on('close', (code) => (code === 0 ? resolve() : rejectWithCause(lines.slice(-12).join('\n'))))
  })
}
