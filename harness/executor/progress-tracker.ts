import type { Activity, RunStatus } from '../schema/activity.ts'
import type { CallOptions, Progress } from '../schema/backend.ts'

/** Merges the progress of all back ends into one status, and cancels their work. */
export class ProgressTracker {
  readonly jobCounts = { done: 0, total: 0 }
  readonly #activities = new Map<symbol, Activity>()
  readonly #abortController = new AbortController()
  readonly #onStatus: (status: RunStatus) => void

  constructor(onStatus: (status: RunStatus) => void) {
    this.#onStatus = onStatus
  }

  /** Runs `task`, and reports its progress under `label` until it settles. */
  async trackActivity<Result>(label: string, task: (call: CallOptions) => Promise<Result>): Promise<Result> {
    const { signal } = this.#abortController
    signal.throwIfAborted()
    const id = Symbol(label)
    const estimateSecondsLeft = createTimeEstimator()
    const onProgress = (progress: Progress): void => {
      this.#activities.set(id, { ...progress, subject: label, secondsLeft: estimateSecondsLeft(progress) })
      this.#publishStatus()
    }
    try {
      return await task({ signal, onProgress })
    } finally {
      this.#activities.delete(id)
      this.#publishStatus()
    }
  }

  cancel(): void {
    this.#abortController.abort()
  }

  #publishStatus(): void {
    this.#onStatus({ activities: [...this.#activities.values()], jobs: this.jobCounts })
  }
}

/** Returns a function that extrapolates the remaining seconds of the current phase from its mean rate. */
function createTimeEstimator(): (progress: Progress) => number | undefined {
  let start: { phase: string; done: number; time: number } | undefined
  return ({ phase, done, total }) => {
    if (done === undefined || total === undefined) return undefined
    if (start?.phase !== phase || done < start.done) start = { phase, done, time: performance.now() }
    if (done === start.done) return undefined
    return (((performance.now() - start.time) / 1000) * (total - done)) / (done - start.done)
  }
}
