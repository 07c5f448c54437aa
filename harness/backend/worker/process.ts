import { spawn } from 'node:child_process'
import { totalmem } from 'node:os'
import { join, resolve } from 'node:path'
import { createInterface } from 'node:readline'
import { getPythonTimeoutVariables } from '../../models/hub/environment.ts'
import { ClaimcheckError } from '../../util/errors.ts'
import { packageRoot } from '../../util/paths.ts'
import { ConnectionError } from '../http.ts'
import type { LocalSettings } from '../../schema/backend-settings.ts'

export interface WorkerSettings extends Pick<LocalSettings, 'device' | 'precision'> {
  host: string
  port: number
  token: string
  home: string
  /** The Hub ids and directories that a client may request. An empty list allows every Hub id. */
  models: string[] | 'any'
  /** The address of a Ray cluster that runs the jobs. */
  ray?: string
}

export interface WorkerProcess {
  /** Resolves when the worker is listening. Rejects with a retryable ConnectionError if a signal kills it first. */
  port: Promise<number>
  /** Resolves on exit with the cause, phrased to follow "The worker", such as "exited with code 1". */
  exitReason: Promise<string>
  /** Requests a graceful shutdown, and kills the process after 5 s. */
  stop(): Promise<string>
  kill(): Promise<string>
}

// With `-m`, a file in the working directory could shadow one of the worker's imports.
const ENTRY_SCRIPT = 'import sys; sys.path[0] = sys.argv[1]; from claimcheck_worker.main import main; main()'
// Without these, malloc returns memory to the OS after each CPU pass, and the next pass page-faults on it.
const MALLOC_TUNABLES = [
  'hugetlb=1',
  'mmap_threshold=0x2000000',
  'top_pad=0x4000000',
  'trim_threshold=0x40000000',
]
const STARTUP_TIMEOUT_MINUTES = 10

/** Starts a worker and writes `settings`, including the token, to its stdin. It exits when that pipe closes. */
export function startWorker(
  python: string,
  settings: WorkerSettings,
  log?: NodeJS.WritableStream,
): WorkerProcess {
  const child = spawn(python, ['-c', ENTRY_SCRIPT, join(packageRoot, 'worker')], {
    env: {
      // By default an idle OpenMP thread spins for milliseconds, which is ten times slower on a busy machine.
      GOMP_SPINCOUNT: '2000',
      GLIBC_TUNABLES: MALLOC_TUNABLES.map((setting) => `glibc.malloc.${setting}`).join(':'),
      CLAIMCHECK_HOST_MEMORY: String(Math.min(totalmem(), process.constrainedMemory() || Infinity)),
      ...process.env,
      ...getPythonTimeoutVariables(),
      CLAIMCHECK_TOKEN: undefined,
    },
  })
  // A broken pipe means that the worker has exited, which `exitReason` reports.
  child.stdin.on('error', () => {})
  child.stdin.write(`${JSON.stringify({ ...settings, home: resolve(settings.home) })}\n`)

  let stderrTail = ''
  child.stderr.setEncoding('utf8').on('data', (text: string) => {
    stderrTail = (stderrTail + text).slice(-4000)
    log?.write(text)
  })

  const exitReason = new Promise<string>((resolveExit) => {
    child.on('error', ({ message }) => resolveExit(`could not be started with ${python}: ${message}`))
    child.on('exit', (code, signal) => {
      const signalReason = `was killed by ${signal}${signal === 'SIGKILL' ? ', perhaps for lack of memory' : ''}`
      const reason = child.killed ? 'stopped responding' : signal ? signalReason : `exited with code ${code}`
      const reportExit = () =>
        resolveExit(`${reason}.\n${stderrTail.trim().split('\n').slice(-12).join('\n')}`.trim())
      // Its final output may still be in the pipe, which one of its child processes may keep open.
      child.on('close', reportExit)
      setTimeout(reportExit, 1000).unref()
    })
  })
  const kill = () => (child.kill('SIGKILL'), exitReason)
  const killOnTimeout = <T>(promise: Promise<T>, milliseconds: number) => {
    const timer = setTimeout(kill, milliseconds)
    return promise.finally(() => clearTimeout(timer))
  }

  const listening = new Promise<number>((resolvePort, rejectPort) => {
    createInterface({ input: child.stdout }).on('line', (line) => {
      const [, port] = /^listening on port (\d+)$/.exec(line) ?? []
      if (port) resolvePort(Number(port))
    })
    void exitReason.then((reason) => {
      const message = `The worker did not start: it ${reason}`
      rejectPort(
        child.signalCode && !child.killed
          ? new ConnectionError(message)
          : new ClaimcheckError('WORKER_START_FAILED', message),
      )
    })
  })

  return {
    port: killOnTimeout(listening, STARTUP_TIMEOUT_MINUTES * 60_000),
    exitReason,
    stop: () => (child.stdin.end('stop\n'), killOnTimeout(exitReason, 5000)),
    kill,
  }
}
