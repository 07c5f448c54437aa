import { setImmediate } from 'node:timers/promises'
import pLimit from 'p-limit'
import type { CallOptions } from '../schema/backend.ts'
import type { ProgressTracker } from './progress-tracker.ts'

/** Limits one back end's concurrent jobs across all spec files, and merges the pending jobs of a group. */
export class Scheduler {
  readonly #limit = pLimit(1)
  readonly #pendingJobs = new Map<string, { items: unknown[]; result: Promise<unknown> }>()
  readonly #lastJobs = new Map<string, Promise<unknown>>()
  readonly #progress: ProgressTracker

  constructor(progress: ProgressTracker) {
    this.#progress = progress
  }

  set concurrency(count: number) {
    this.#limit.concurrency = count
  }

  /**
   * Adds `item` to the pending job of `group`, or queues a new job. The first caller's `runJob` receives all items.
   * The jobs of a group run sequentially, so that none recomputes a result that an earlier one has yet to store.
   */
  enqueueItem<Item, Result>(
    group: string,
    label: string,
    item: Item,
    runJob: (items: Item[], call: CallOptions) => Promise<Result>,
  ): Promise<Result> {
    const job = this.#pendingJobs.getOrInsertComputed(group, () => {
      const items: Item[] = []
      const { jobCounts } = this.#progress
      jobCounts.total++
      const startJob = async (): Promise<Result> => {
        // Yield once, so that all cells that were awaiting the same adapter can add their items.
        await setImmediate()
        this.#pendingJobs.delete(group)
        try {
          return await this.#progress.trackActivity(label, (call) => runJob(items, call))
        } finally {
          jobCounts.done++
        }
      }
      const result = Promise.resolve(this.#lastJobs.get(group)).then(() => this.#limit(startJob))
      this.#lastJobs.set(group, Promise.allSettled([result]))
      return { items, result }
    })
    job.items.push(item)
    return job.result as Promise<Result>
  }
}
