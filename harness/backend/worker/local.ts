import { randomBytes } from 'node:crypto'
import pLimit from 'p-limit'
import { ClaimcheckError } from '../../util/errors.ts'
import type { Backend, CallOptions } from '../../schema/backend.ts'
import { Endpoint, ConnectionError } from '../http.ts'
import type { LocalSettings } from '../../schema/backend-settings.ts'
import { createWorkerClient } from './client.ts'
import { resolveWorkerPython } from './environment.ts'
import { startWorker, type WorkerProcess } from './process.ts'

interface RunningWorker {
  process: WorkerProcess
  /** Resolves when the worker is listening. */
  endpoint: Promise<Endpoint>
}

const WORKER_NAME = 'The local worker'
const MAX_RESTARTS = 2

class WorkerCrash {
  readonly exitReason: string
  readonly wasListening: boolean

  constructor(exitReason: string, wasListening: boolean) {
    this.exitReason = exitReason
    this.wasListening = wasListening
  }
}

/** Creates a worker that starts on the first call, restarts if it crashes or hangs, and exits with this process. */
export function createLocalWorker(
  settings: LocalSettings,
  homeDirectory: string,
  onProgress?: CallOptions['onProgress'],
): Backend {
  const closeController = new AbortController()
  const runSerially = pLimit(1)
  let currentWorker: Promise<RunningWorker> | undefined

  async function launchWorker(): Promise<RunningWorker> {
    const { device, precision } = settings
    const python = settings.python ?? (await resolveWorkerPython(onProgress, closeController.signal))
    closeController.signal.throwIfAborted()
    onProgress?.({ phase: 'starting' })
    const token = randomBytes(32).toString('hex')
    const process = startWorker(python, {
      host: '127.0.0.1',
      port: 0,
      token,
      home: homeDirectory,
      device,
      precision,
      models: 'any',
    })
    const stopProcess = () => void process.stop()
    closeController.signal.addEventListener('abort', stopProcess)
    void process.exitReason.then(() => closeController.signal.removeEventListener('abort', stopProcess))
    const endpoint = process.port.then(
      (port) => new Endpoint({ name: WORKER_NAME, url: `http://127.0.0.1:${port}`, token, maxAttempts: 3 }),
    )
    // `runWithEndpoint` reports a startup failure.
    void Promise.all([endpoint, process.exitReason]).then(
      ([opened]) => opened.close(),
      () => {},
    )
    return { process, endpoint }
  }

  async function attemptOperation<T>(
    operation: (worker: Endpoint) => Promise<T>,
    signal?: AbortSignal,
  ): Promise<T | WorkerCrash> {
    closeController.signal.throwIfAborted()
    signal?.throwIfAborted()
    const started = (currentWorker ??= launchWorker())
    const { process, endpoint } = await raceWithSignal(started, signal)
    let listening: Endpoint | undefined
    try {
      listening = await raceWithSignal(endpoint, signal)
      return await operation(listening)
    } catch (error) {
      closeController.signal.throwIfAborted()
      if (!(error instanceof ConnectionError)) throw error
      const exitReason = await process.kill()
      if (currentWorker === started) currentWorker = undefined
      return new WorkerCrash(exitReason, listening !== undefined)
    }
  }

  return createWorkerClient({
    async runWithEndpoint(operation, signal) {
      const runAttempt = () => attemptOperation(operation, signal)
      let outcome = await runAttempt()
      for (let restartCount = 0; outcome instanceof WorkerCrash; restartCount++) {
        if (restartCount === MAX_RESTARTS) {
          throw new ClaimcheckError(
            'WORKER_CRASHED',
            `${WORKER_NAME} failed ${restartCount + 1} times. On the last attempt it ${outcome.exitReason}`,
          )
        }
        // Retries run serially, so that a job that crashes the worker cannot exhaust a concurrent job's restarts.
        outcome = await (outcome.wasListening
          ? raceWithSignal(runSerially(runAttempt), signal)
          : runAttempt())
      }
      return outcome
    },
    async close() {
      closeController.abort(new ClaimcheckError('BACKEND_CLOSED', `${WORKER_NAME} has been closed.`))
      const running = await currentWorker?.catch(() => undefined)
      await running?.process.exitReason
    },
  })
}

/** Rejects when `signal` aborts, without cancelling `promise`, which other calls may be waiting for. */
function raceWithSignal<T>(promise: Promise<T>, signal?: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal?.reason)
    if (signal?.aborted) abort()
    signal?.addEventListener('abort', abort)
    promise.then(resolve, reject).finally(() => signal?.removeEventListener('abort', abort))
  })
}
