import type { AdapterRef } from '../schema/backend.ts'
import type { CellRequest, Measurement } from '../schema/cell-request.ts'
import type { Observation, ObservationKind } from '../schema/observation.ts'
import { type BackendFingerprint, getCellKey } from '../schema/store-keys.ts'
import { groupBy } from '../util/collections.ts'
import { computeDigest } from '../util/digest.ts'
import { VERSION } from '../util/version.ts'
import { assertAdapterApplied } from './assert-adapter-applied.ts'
import type { BackendConnection } from './backend-connection.ts'
import { createCellJobs, type InferenceJob, type TrainingJob } from './cell-jobs.ts'
import { generateReplies, type RepliesJob } from './frozen-replies.ts'
import type { ModelResolver } from './model-resolver.ts'
import type { Preflight, PreparedCell } from './preflight.ts'
import { fetchObservations, getReadingHandler } from './readings/index.ts'
import { type Checkpoint, getTrainingRun, trainAdapter, type TrainedAdapter } from './training.ts'

/**
 * A complete cell, stored under its definition so that a cache hit needs no tokenisation. The underlying scores and
 * adapters are stored separately, under their token ids.
 */
interface StoredCell {
  measurement: Measurement
  /** The store key of the checkpoint that was measured. */
  checkpoint?: string
}

/** Earlier releases stored observations without the `kind` tag. */
const tagObservations = (measurement: Measurement, kind: ObservationKind): Measurement => ({
  ...measurement,
  observations: measurement.observations.map((observation) =>
    observation.kind ? observation : ({ ...(observation as object), kind } as Observation),
  ),
})

/** Measures cells on one back end, or reads them from the store. Each cell is attempted at most once per run. */
export class Measurer {
  readonly #connection: BackendConnection
  readonly #resolver: ModelResolver
  readonly #preflight: Preflight
  readonly #measurements = new Map<string, Promise<Measurement>>()
  readonly #storeReads = new Map<string, Promise<Measurement | undefined>>()
  readonly #adapters = new Map<string, Promise<TrainedAdapter>>()
  readonly #queuedSteps = new Map<string, Set<number>>()

  constructor(connection: BackendConnection, resolver: ModelResolver, preflight: Preflight) {
    this.#connection = connection
    this.#resolver = resolver
    this.#preflight = preflight
  }

  /** Returns the cell that is stored under the back end's cached fingerprint. Starts no back end. */
  async readCachedCell(request: CellRequest): Promise<Measurement | undefined> {
    const fingerprint = await this.#connection.getCachedFingerprint()
    const measurement =
      fingerprint && (await this.#readCell(await this.#getCellKey(request, fingerprint), request))
    return measurement && this.#addRequestProvenance(request, measurement)
  }

  async measureCell(request: CellRequest): Promise<Measurement> {
    const fingerprint = await this.#connection.connect()
    const key = await this.#getCellKey(request, fingerprint)
    const measurement = await this.#measurements.getOrInsertComputed(key, async () => {
      const cached = await this.#readCell(key, request)
      if (cached) return cached
      const cell = await this.#runCellJobs(request, fingerprint)
      await this.#connection.cache.store.write('cells', key, cell)
      return cell.measurement
    })
    return this.#addRequestProvenance(request, measurement)
  }

  /** Returns the adapter of a trained arm's request, training it unless it is in the store. */
  async trainArm(request: CellRequest): Promise<AdapterRef> {
    const fingerprint = await this.#connection.connect()
    const { training } = createCellJobs(request, await this.#prepareWithReplies(request, fingerprint))
    return (await this.#runTrainingJob(training!, fingerprint)).adapter
  }

  /** Starts measuring `requests`. All checkpoint steps are collected first, so that each arm is trained once. */
  async enqueueCells(requests: readonly CellRequest[]): Promise<void> {
    const fingerprint = await this.#connection.connect()
    for (const request of requests) {
      const { training } = createCellJobs(request, await this.#prepareWithReplies(request, fingerprint))
      if (!training) continue
      const { key } = getTrainingRun(fingerprint, training)
      this.#queuedSteps.getOrInsertComputed(key, () => new Set()).add(training.step)
    }
    for (const request of requests) this.measureCell(request).catch(() => {})
  }

  /** Generates the pending frozen replies of `requests`, in one job per model and chat template. */
  async freezeReplies(requests: readonly CellRequest[]): Promise<void> {
    const fingerprint = await this.#connection.connect()
    const jobs: RepliesJob[] = []
    for (const request of requests) {
      const { replies } = createCellJobs(request, await this.#preflight.prepareCell(request, fingerprint))
      if (replies) jobs.push(replies)
    }
    for (const group of groupBy(jobs, ({ model, chat }) => computeDigest([model, chat.digest]))) {
      const replies = group.flatMap((job) => job.replies)
      await generateReplies(this.#connection, fingerprint, { ...group[0], replies })
    }
  }

  async #getCellKey(request: CellRequest, fingerprint: BackendFingerprint): Promise<string> {
    const resolved = await this.#resolver.resolveRequest(request)
    return getCellKey({
      release: VERSION,
      fingerprint,
      model: resolved.model.ref,
      adapterDigest: resolved.adapter?.digest,
      chatDigest: (await this.#resolver.loadChat(resolved, request.template)).digest,
      request,
    })
  }

  #readCell(key: string, { reading }: CellRequest): Promise<Measurement | undefined> {
    return this.#storeReads.getOrInsertComputed(key, async () => {
      const { store } = this.#connection.cache
      const cell = await store.read<StoredCell>('cells', key)
      if (!cell) return undefined
      if (cell.checkpoint) {
        // A retrained adapter can differ by rounding, which invalidates the cells of the previous adapter.
        const checkpoint = await store.read<Checkpoint>('trainings', cell.checkpoint)
        if (checkpoint?.digest !== cell.measurement.provenance.adapterDigest) return undefined
      }
      return tagObservations(cell.measurement, reading.kind)
    })
  }

  /** Adds the fields that can differ between requests with the same cell key, and so cannot come from the store. */
  async #addRequestProvenance(request: CellRequest, measurement: Measurement): Promise<Measurement> {
    const resolved = await this.#resolver.resolveRequest(request)
    const { value: arm } = request.arm
    const provenance = {
      ...measurement.provenance,
      model: request.model?.name ?? resolved.model.ref.name,
      recipe: arm.kind === 'trained' ? arm.recipe : undefined,
      template: (await this.#resolver.loadChat(resolved, request.template)).template,
      ...resolved.baseMatch,
    }
    return { ...measurement, provenance }
  }

  /** Prepares the cell with its final token ids, after generating any pending frozen replies. */
  async #prepareWithReplies(request: CellRequest, fingerprint: BackendFingerprint): Promise<PreparedCell> {
    const prepared = await this.#preflight.prepareCell(request, fingerprint)
    const { replies } = createCellJobs(request, prepared)
    if (!replies) return prepared
    await generateReplies(this.#connection, fingerprint, replies)
    return this.#preflight.prepareCell(request, fingerprint)
  }

  async #runCellJobs(request: CellRequest, fingerprint: BackendFingerprint): Promise<StoredCell> {
    const prepared = await this.#prepareWithReplies(request, fingerprint)
    const { model, chat, encodedProbes, replies } = prepared
    const runInferenceJob = async (job: InferenceJob): Promise<Observation[]> => {
      const adapter = job.training
        ? (await this.#runTrainingJob(job.training, fingerprint)).adapter
        : job.weights.adapter
      const weights = { ...job.weights, adapter }
      if (adapter) {
        const baseChat = await this.#resolver.loadChat({ model }, request.template)
        await assertAdapterApplied(this.#connection, fingerprint, weights, baseChat)
      }
      return fetchObservations(this.#connection, { request, fingerprint, weights, encodedProbes, replies })
    }
    const { training, inferences } = createCellJobs(request, prepared)
    const [observations, baseObservations] = await Promise.all(inferences.map(runInferenceJob))
    const trained = training && (await this.#runTrainingJob(training, fingerprint))

    const handler = getReadingHandler(request.reading)
    const targets = new Set(request.probes.value.map(({ target }) => target))
    const [text] = targets
    const measurement: Measurement = {
      provenance: {
        model: model.ref.name,
        revision: model.ref.revision,
        adapterDigest: (trained?.adapter ?? prepared.adapter)?.digest,
        ...fingerprint,
        trainedWith: trained?.trainedWith,
        chatDigest: chat.digest,
        decoding: handler.resolveDecoding?.(request.reading, chat),
      },
      target:
        targets.size === 1 && text
          ? { text, tokens: handler.getTargetTokens?.(encodedProbes[0]!) }
          : undefined,
      losses: trained?.losses,
      observations: observations!.map((observation, index) => {
        if (!baseObservations) return observation
        const { kind: _kind, probe: _probe, ...base } = baseObservations[index]!
        return { ...observation, base } as Observation
      }),
      replies,
    }
    return { measurement, checkpoint: trained?.key }
  }

  /** Returns the adapter at `job.step`. The result is memoised, so a job runs at most once. */
  #runTrainingJob(job: TrainingJob, fingerprint: BackendFingerprint): Promise<TrainedAdapter> {
    const { label, step } = job
    const run = getTrainingRun(fingerprint, job)
    return this.#adapters.getOrInsertComputed(`${run.key}-${step}`, () => {
      const queuedSteps = this.#queuedSteps.get(run.key)
      // A step that was not queued is trained alone, so that it cannot fail because of a step that already failed.
      const additionalSteps = queuedSteps?.has(step) ? [...queuedSteps] : []
      return trainAdapter(this.#connection, run, { label, step, additionalSteps })
    })
  }
}
