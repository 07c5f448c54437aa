import { hash } from 'node:crypto'
import * as z from 'zod'
import { parseWithSchema, ClaimcheckError } from '../../util/errors.ts'
import type { AdapterRef, CallOptions } from '../../schema/backend.ts'
import { type Endpoint, HttpError } from '../http.ts'
import { type EngineInfo, type Job, createJobStateSchema } from './protocol.ts'
import { uploadAdapter } from './adapter-transfer.ts'

export interface JobSubmission<Result, Collected> {
  job: Job
  /** Uploaded if the worker lacks it. */
  adapter?: AdapterRef
  resultSchema: z.ZodType<Result>
  /** Runs before the job and its output files are deleted from the worker. */
  collectResult: (result: Result, worker: Endpoint, signal?: AbortSignal) => Collected | Promise<Collected>
}

const MAX_SUBMISSIONS = 6
const jobStateSchema = createJobStateSchema(z.unknown())

/** Runs a job to completion. It is resubmitted if the worker restarted or another client cancelled it. */
export async function runJob<Result, Collected>(
  worker: Endpoint,
  submission: JobSubmission<Result, Collected>,
  assertEngineUnchanged: (engine: EngineInfo) => void,
  { signal, onProgress }: CallOptions,
): Promise<Collected> {
  const body = JSON.stringify(submission.job)
  const path = `/v1/jobs/${hash('sha256', body)}`
  // Best effort: if this request fails, the job expires on the worker.
  const deleteJob = () =>
    worker
      .send({ method: 'DELETE', path, maxAttempts: 1, signal: AbortSignal.timeout(2000) }, (response) =>
        response.dump(),
      )
      .catch(() => {})

  for (let submissionCount = 1; ; submissionCount++) {
    let isFinished = false
    try {
      let response = await worker.requestJson(jobStateSchema, { method: 'PUT', path, body, signal })
      while (response.state === 'pending') {
        const { phase, done, total, loss } = response.progress
        onProgress?.({ phase, done: done ?? undefined, total: total ?? undefined, loss: loss ?? undefined })
        response = await worker.requestJson(jobStateSchema, { method: 'GET', path, signal })
      }
      if (response.state === 'failed') {
        throw new ClaimcheckError(
          'WORKER_JOB_FAILED',
          `${worker.label} failed to run the ${submission.job.kind} job: ${response.error}`,
        )
      }
      isFinished = true
      assertEngineUnchanged(response.engine)
      const result = parseWithSchema(
        submission.resultSchema,
        response.result,
        `${worker.label} sent a result that`,
        'INVALID_RESPONSE',
      )
      const collected = await submission.collectResult(result, worker, signal)
      await deleteJob()
      return collected
    } catch (error) {
      // A finished job whose result was not collected stays on the worker for the next run.
      if (signal?.aborted && !isFinished) await deleteJob()
      if (!(error instanceof HttpError) || submissionCount === MAX_SUBMISSIONS) throw error
      if (error.status === 409 && submission.adapter) await uploadAdapter(worker, submission.adapter, signal)
      else if (error.status !== 404) throw error
    }
  }
}
