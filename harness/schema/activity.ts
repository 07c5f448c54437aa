import type { Progress } from './backend.ts'

/** A job that is running on a back end, for the progress display. */
export interface Activity extends Progress {
  /** The label of its weights, such as "k3, seed 42". */
  subject: string
  secondsLeft?: number
}

/** The running jobs, and the counts of finished and queued ones. */
export interface RunStatus {
  activities: Activity[]
  jobs: { done: number; total: number }
}
