import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import { createBackend } from '../backend/create-backend.ts'
import type { Backend, CallOptions } from '../schema/backend.ts'
import type { BackendSettings } from '../schema/backend-settings.ts'
import { type BackendFingerprint, getModuleKey, getServerKey, getWorkerKey } from '../schema/store-keys.ts'
import type { ProgressTracker } from './progress-tracker.ts'
import type { ResultCache } from './result-cache.ts'
import { Scheduler } from './scheduler.ts'

/** Returns the store key of the back end's fingerprint, and a test of whether one is current without connecting. */
async function inspectBackend(
  settings: BackendSettings,
): Promise<{ key: string; isCurrent(fingerprint: BackendFingerprint): boolean }> {
  if (settings.kind !== 'local') {
    const key = settings.kind === 'module' ? getModuleKey(settings) : getServerKey(settings)
    return { key, isCurrent: () => false }
  }
  const { matchesFingerprint, readWorkerEnvironment } =
    await import('../backend/worker/inspect-environment.ts')
  const environment = await readWorkerEnvironment(settings)
  return {
    key: getWorkerKey(environment),
    isCurrent: (fingerprint) => matchesFingerprint(environment, fingerprint),
  }
}

/** One back end, with its fingerprint and its job queue. The back end starts on the first call to `connect`. */
export class BackendConnection {
  /** The name in the `backends` config field, or undefined for the default back end. */
  readonly name: string | undefined
  readonly settings: BackendSettings
  readonly cache: ResultCache
  readonly #root: string
  readonly #progress: ProgressTracker
  readonly #scheduler: Scheduler
  #backend?: Promise<Backend>
  #fingerprint?: Promise<BackendFingerprint>
  #cachedFingerprint?: Promise<BackendFingerprint | undefined>
  #verification?: Promise<void>
  #connectionError?: Error

  constructor(
    { name, settings, root }: { name: string | undefined; settings: BackendSettings; root: string },
    cache: ResultCache,
    progress: ProgressTracker,
  ) {
    this.name = name
    this.settings = settings
    this.cache = cache
    this.#root = root
    this.#progress = progress
    this.#scheduler = new Scheduler(progress)
  }

  /** The back end's name in progress lines and error messages. */
  get label(): string {
    return this.name === undefined ? 'back end' : `back end "${this.name}"`
  }

  /** Returns the last reported fingerprint. Call `verifyFingerprint` before using a result that is cached under it. */
  getCachedFingerprint(): Promise<BackendFingerprint | undefined> {
    return (this.#cachedFingerprint ??= this.#readFingerprint().then(
      async (fingerprint) => fingerprint ?? (await this.cache.getMigration()).findFingerprint(this.settings),
    ))
  }

  async #readFingerprint(): Promise<BackendFingerprint | undefined> {
    return this.cache.store.read<BackendFingerprint>('backends', (await inspectBackend(this.settings)).key)
  }

  /**
   * Brings the cached fingerprint up to date. This connects, unless the back end is a local worker whose libraries
   * can be identified from files. Without a cached fingerprint it does nothing, because no cache lookup can succeed.
   */
  verifyFingerprint(): Promise<void> {
    return (this.#verification ??= this.getCachedFingerprint().then(async (fingerprint) => {
      if (!fingerprint) return
      // A fingerprint that comes only from a version 1 entry is not tied to this environment.
      const isTrusted = isDeepStrictEqual(fingerprint, await this.#readFingerprint())
      if (!isTrusted || !(await inspectBackend(this.settings)).isCurrent(fingerprint)) await this.connect()
    }))
  }

  /** Starts the back end and returns its current fingerprint, which is in the key of every new result. */
  connect(): Promise<BackendFingerprint> {
    return (this.#fingerprint ??= this.#progress.trackActivity(this.label, async ({ onProgress }) => {
      const { store } = this.cache
      this.#backend = createBackend(
        { name: this.name, backend: this.settings, root: this.#root },
        join(store.directory, 'worker'),
        onProgress,
      )
      const { concurrency, backend, device, precision, versions, numerics } = await (
        await this.#backend
      ).identify()
      const fingerprint = { backend, device, precision, versions, numerics }
      this.#scheduler.concurrency = concurrency
      const { key } = await inspectBackend(this.settings)
      // Skipping a redundant write lets a read-only store work with an unchanged back end.
      if (!isDeepStrictEqual(await store.read('backends', key), fingerprint))
        await store.write('backends', key, fingerprint)
      this.#cachedFingerprint = Promise.resolve(fingerprint)
      return fingerprint
    }))
  }

  /** Queues a job; see `Scheduler.enqueueItem`. After a connection error, every queued job fails immediately. */
  async enqueueJob<Item, Result>(
    group: string,
    label: string,
    item: Item,
    runJob: (items: Item[], backend: Backend, call: CallOptions) => Promise<Result>,
  ): Promise<Result> {
    await this.connect()
    return this.#scheduler.enqueueItem(group, label, item, async (items, call) => {
      if (this.#connectionError) throw this.#connectionError
      try {
        return await runJob(items, await this.#backend!, call)
      } catch (error) {
        const { ConnectionError } = await import('../backend/http.ts')
        if (error instanceof ConnectionError) this.#connectionError = error
        throw error
      }
    })
  }

  /** Disconnects from any back end except a healthy local worker, because a server can change between runs. */
  async reset(): Promise<void> {
    const fingerprint = await this.#fingerprint?.catch(() => undefined)
    if (fingerprint && !this.#connectionError && this.settings.kind === 'local') return
    await this.close()
    this.#backend = this.#fingerprint = this.#cachedFingerprint = undefined
    this.#verification = this.#connectionError = undefined
  }

  async close(): Promise<void> {
    await (await this.#backend?.catch(() => undefined))?.close()
  }
}
