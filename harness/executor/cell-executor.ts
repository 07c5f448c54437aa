import type { AdapterRef } from '../schema/backend.ts'
import { getCellNameFields } from '../schema/cell-name.ts'
import type { CellRequest, Measurement, ObservedCell, PlannedClaim } from '../schema/cell-request.ts'
import { getInputsKey } from '../schema/definition-keys.ts'
import { type BackendFingerprint, getFingerprintFields } from '../schema/store-keys.ts'
import { computeDigest } from '../util/digest.ts'
import { ClaimcheckError, getErrorMessage } from '../util/errors.ts'
import type { BackendConnection } from './backend-connection.ts'
import type { BackendPool } from './backend-pool.ts'
import { Measurer } from './measurer.ts'
import { ModelResolver } from './model-resolver.ts'
import { assertHeldOut, Preflight } from './preflight.ts'
import { Replayer } from './replayer.ts'

export interface ExecutorHooks {
  /** Returns every claim of the run. It is called only if some cell must be measured. */
  collectClaims(): Promise<PlannedClaim[]>
  onNotice(message: string): void
}

const getCellId = (request: CellRequest, { provenance }: Pick<Measurement, 'provenance'>): string =>
  computeDigest([
    getCellNameFields(request),
    getInputsKey(request, {}),
    provenance.adapterDigest,
    provenance.chatDigest,
  ]).slice(0, 12)

/** Resolves the cell requests of one run from a recording, the store or a back end. */
export class CellExecutor {
  readonly backendPool: BackendPool
  readonly preflight: Preflight
  readonly #hooks: ExecutorHooks
  readonly #resolver: ModelResolver
  readonly #replayer: Replayer
  readonly #measurers = new Map<BackendConnection, Measurer>()
  /** The serialised fingerprint of the first cached or measured cell of each back end. */
  readonly #firstFingerprints = new Map<BackendConnection, string>()
  readonly #heldOutKeys = new Set<string>()
  readonly #noticeKeys = new Set<string>()
  #runEnqueued?: Promise<void>

  constructor(backendPool: BackendPool, hooks: ExecutorHooks) {
    const { root } = backendPool.options
    this.backendPool = backendPool
    this.#hooks = hooks
    this.#resolver = new ModelResolver(root)
    this.preflight = new Preflight(backendPool, this.#resolver)
    this.#replayer = new Replayer(root, this.#resolver, (message) => hooks.onNotice(message))
  }

  /** Returns the cells of one claim. Every cell that is not replayed has its back end's current fingerprint. */
  async resolveCells(requests: readonly CellRequest[]): Promise<ObservedCell[]> {
    const liveRequests = requests.filter((request) => !this.#findRecordingPath(request))
    const connections = new Set(liveRequests.map((request) => this.backendPool.getConnection(request)))
    await Promise.all(connections.values().map((connection) => connection.verifyFingerprint()))
    const cachedCells = await Promise.all(requests.map((request) => this.getCachedCell(request)))
    const cells = cachedCells.every((cell) => cell !== undefined)
      ? cachedCells
      : await this.#measureCells(requests, cachedCells)
    for (const [index, { source, provenance }] of cells.entries())
      if (source === 'measured')
        this.#assertSameFingerprint(requests[index]!, provenance as BackendFingerprint)
    return cells
  }

  /** Returns the cell if it is replayed or cached. Starts no back end. */
  async getCachedCell(request: CellRequest): Promise<ObservedCell | undefined> {
    const heldOutKey = `${request.arm.digest} ${request.probes.digest} ${request.rules.heldOut}`
    if (!this.#heldOutKeys.has(heldOutKey)) assertHeldOut(request)
    this.#heldOutKeys.add(heldOutKey)

    // Every command that reads a cell migrates the store, to save the project's path before the project is moved.
    await this.backendPool.cache.getMigration()
    const path = this.#findRecordingPath(request)
    if (path) {
      const cell = await this.#replayer.replayCell(request, path)
      return { ...cell, id: getCellId(request, cell), source: 'replayed' }
    }
    const measurement = await this.#getMeasurer(request).readCachedCell(request)
    return measurement && this.#toObservedCell(request, measurement)
  }

  /** Throws any error that is detectable without a back end. Returns the requests that remain to be measured. */
  async validateRequests(requests: readonly CellRequest[]): Promise<CellRequest[]> {
    const pendingRequests: CellRequest[] = []
    for (const request of requests) {
      if (await this.getCachedCell(request)) continue
      const fingerprint = await this.backendPool.getConnection(request).getCachedFingerprint()
      await this.preflight.prepareCell(request, fingerprint)
      pendingRequests.push(request)
    }
    return pendingRequests
  }

  /** See `Measurer.trainArm`. */
  trainArm(request: CellRequest): Promise<AdapterRef> {
    return this.#getMeasurer(request).trainArm(request)
  }

  #getMeasurer(request: CellRequest): Measurer {
    return this.#measurers.getOrInsertComputed(
      this.backendPool.getConnection(request),
      (connection) => new Measurer(connection, this.#resolver, this.preflight),
    )
  }

  #findRecordingPath({ study, live }: CellRequest): string | undefined {
    const { replay } = this.backendPool.options
    return !live && Object.hasOwn(replay, study) ? replay[study] : undefined
  }

  async #measureCells(
    requests: readonly CellRequest[],
    cachedCells: (ObservedCell | undefined)[],
  ): Promise<ObservedCell[]> {
    await (this.#runEnqueued ??= this.#enqueueRun())
    await this.validateRequests(requests)
    return Promise.all(
      requests.map(async (request, index) =>
        cachedCells[index]?.source === 'replayed'
          ? cachedCells[index]
          : this.#toObservedCell(request, await this.#getMeasurer(request).measureCell(request)),
      ),
    )
  }

  /** A local worker's fingerprint is inferred from files, so the worker can report a different one when it starts. */
  #assertSameFingerprint(request: CellRequest, fingerprint: BackendFingerprint): void {
    const connection = this.backendPool.getConnection(request)
    const current = JSON.stringify(getFingerprintFields(fingerprint))
    const first = this.#firstFingerprints.getOrInsert(connection, current)
    if (current === first) return
    throw new ClaimcheckError(
      'BACKEND_FINGERPRINT_CHANGED',
      `The fingerprint of the ${connection.label} changed during this run, from ${first} to ${current}. ` +
        'Run again, so that every claim uses the current fingerprint.',
    )
  }

  /** Validates every claim before anything is measured, then queues all cells together so that their jobs merge. */
  async #enqueueRun(): Promise<void> {
    const claims = await this.#hooks.collectClaims()
    const groupByMeasurer = async (): Promise<Map<Measurer, CellRequest[]>> =>
      Map.groupBy(await this.#validateClaims(claims), (request) => this.#getMeasurer(request))
    // Errors are ignored here, because each recurs in the claims that need the failed job.
    await Promise.allSettled(
      (await groupByMeasurer()).entries().map(async ([measurer, requests]) => {
        await measurer.freezeReplies(requests)
        // The frozen replies can invalidate a claim, and the current fingerprint can change which cells are cached.
        await measurer.enqueueCells((await groupByMeasurer()).get(measurer) ?? [])
      }),
    )
  }

  /** Returns the pending requests of the valid claims, and emits a notice for each invalid or underpowered claim. */
  async #validateClaims(claims: readonly PlannedClaim[]): Promise<CellRequest[]> {
    const pendingRequests: CellRequest[][] = []
    for (const { name, cells, error, underpowered } of claims) {
      const skipClaim = (reason: string): CellRequest[] => {
        this.#notifyOnce(reason, `"${name}" will not be measured: ${reason}`)
        return []
      }
      if (underpowered) this.#notifyOnce(name, `"${name}" cannot hold: ${underpowered}`)
      pendingRequests.push(
        error
          ? skipClaim(error)
          : await this.validateRequests(cells).catch((cause: unknown) => skipClaim(getErrorMessage(cause))),
      )
    }
    return pendingRequests.flat()
  }

  #notifyOnce(key: string, message: string): void {
    if (!this.#noticeKeys.has(key)) this.#hooks.onNotice(message)
    this.#noticeKeys.add(key)
  }

  async #toObservedCell(request: CellRequest, measurement: Measurement): Promise<ObservedCell> {
    return {
      ...getCellNameFields(request),
      inputs: getInputsKey(request, await this.#resolver.getLocalContent(request)),
      ...measurement,
      id: getCellId(request, measurement),
      source: 'measured',
    }
  }
}
