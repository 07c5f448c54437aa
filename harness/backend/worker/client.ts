import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import * as z from 'zod'
import { parseWithSchema, ClaimcheckError } from '../../util/errors.ts'
import type { Backend, CallOptions, PositionScore } from '../../schema/backend.ts'
import type { Endpoint } from '../http.ts'
import { assertValidScore } from '../score-validation.ts'
import { packScoreBatch, packTrainSteps } from './packing.ts'
import {
  type EngineInfo,
  generateResultSchema,
  identitySchema,
  PROTOCOL_VERSION,
  type ScoreResult,
  scoreResultSchema,
  trainResultSchema,
} from './protocol.ts'
import { type JobSubmission, runJob } from './run-job.ts'
import { downloadAdapter } from './adapter-transfer.ts'

/** A connection to a worker. `runWithEndpoint` may repeat `operation` if the worker had to be restarted. */
export interface WorkerConnection {
  runWithEndpoint<T>(operation: (worker: Endpoint) => Promise<T>, signal?: AbortSignal): Promise<T>
  close(): Promise<void>
}

/** Creates a back end that uses the worker protocol. */
export function createWorkerClient(connection: WorkerConnection): Backend {
  let initialEngine: EngineInfo | undefined

  // Results are stored under the fingerprint from the start of the run, so every job must report the same one.
  function assertEngineUnchanged(worker: Endpoint, engine: EngineInfo): void {
    initialEngine ??= engine
    if (isDeepStrictEqual(engine, initialEngine)) return
    const change = `from ${JSON.stringify(initialEngine)} to ${JSON.stringify(engine)}`
    throw new ClaimcheckError(
      'BACKEND_CHANGED',
      `${worker.label} changed during the run, ${change}. Run again.`,
    )
  }

  const submitJob = <Result, Collected>(
    submission: JobSubmission<Result, Collected>,
    call: CallOptions = {},
  ) =>
    connection.runWithEndpoint(
      (worker) => runJob(worker, submission, (engine) => assertEngineUnchanged(worker, engine), call),
      call.signal,
    )

  return {
    identify: () =>
      connection.runWithEndpoint(async (worker) => {
        const { engine, slots } = await fetchIdentity(worker)
        assertEngineUnchanged(worker, engine)
        return { backend: 'worker', ...engine, concurrency: slots }
      }),

    async score({ model: { name, revision }, adapter, items, endOfTurn, temperature }, call) {
      if (items.length === 0) return []
      const { batch, readIndices } = packScoreBatch(items)
      const target = { model: { name, revision }, adapter: adapter?.digest ?? null }
      return submitJob(
        {
          job: { kind: 'score', ...target, batch, endOfTurn, temperature },
          adapter,
          resultSchema: scoreResultSchema.refine(...requireLength('reads', batch.reads.length)),
          collectResult({ reads }, worker) {
            const scores = reads.map(toPositionScore)
            for (const [index, score] of scores.entries())
              assertValidScore(score, batch.reads[index]!.token, worker.label)
            return readIndices.map((indices) => indices.map((index) => scores[index]!))
          },
        },
        call,
      )
    },

    async generate({ model: { name, revision }, adapter, prompts, stop }, call) {
      if (prompts.length === 0) return []
      return submitJob(
        {
          job: {
            kind: 'generate',
            model: { name, revision },
            adapter: adapter?.digest ?? null,
            prompts,
            stop,
          },
          adapter,
          resultSchema: generateResultSchema.refine(...requireLength('completions', prompts.length)),
          collectResult: ({ completions }) => completions,
        },
        call,
      )
    },

    async train(request, outputDirectory, call) {
      const { model, seed, lora, adamW, saveAt } = request
      const { name, revision } = model
      return submitJob(
        {
          job: {
            kind: 'train',
            model: { name, revision },
            seed,
            lora,
            adamW,
            steps: packTrainSteps(request),
            saveAt,
          },
          resultSchema: trainResultSchema.refine(
            ({ adapters }) => adapters.map(({ step }) => step).join() === saveAt.join(),
            `expected adapters at steps ${saveAt.join(', ')}`,
          ),
          async collectResult({ losses, adapters }, worker, signal) {
            const localAdapters = adapters.map((saved) => ({
              ...saved,
              directory: join(outputDirectory, `step-${saved.step}`),
            }))
            for (const adapter of localAdapters) await downloadAdapter(worker, adapter, signal)
            await call?.saveResult?.({ losses, adapters: localAdapters })
            return { losses, adapters: localAdapters }
          },
        },
        call,
      )
    },

    close: () => connection.close(),
  }
}

/** A worker of another protocol version could ignore a job's fields, or read them differently. */
async function fetchIdentity(worker: Endpoint): Promise<z.output<typeof identitySchema>> {
  // Version 1 did not report its version.
  const versionSchema = z.looseObject({ protocol: z.number().default(1) })
  const response = await worker.requestJson(versionSchema, { method: 'GET', path: '/v1/identity' })
  if (response.protocol !== PROTOCOL_VERSION) {
    throw new ClaimcheckError(
      'PROTOCOL_VERSION_MISMATCH',
      `${worker.label} uses protocol version ${response.protocol}, and this claimcheck needs version ` +
        `${PROTOCOL_VERSION}. Install the same claimcheck release on both machines.`,
    )
  }
  return parseWithSchema(
    identitySchema,
    response,
    `${worker.label} sent an identity that`,
    'INVALID_RESPONSE',
  )
}

const requireLength = <Field extends string>(field: Field, count: number) =>
  [
    (result: Record<Field, unknown[]>) => result[field].length === count,
    `expected ${count} ${field}`,
  ] as const

const toPositionScore = ({
  logProb,
  endOfTurnLogProb,
  top,
}: ScoreResult['reads'][number]): PositionScore => ({
  logProb: logProb ?? NaN,
  endOfTurnLogProb: endOfTurnLogProb ?? NaN,
  top: top.map(({ token, logProb }) => ({ token, logProb: logProb ?? NaN })),
})
