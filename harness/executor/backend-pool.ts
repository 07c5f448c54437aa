import type { RunStatus } from '../schema/activity.ts'
import type { BackendSettings, NamedBackends } from '../schema/backend-settings.ts'
import type { CellRequest } from '../schema/cell-request.ts'
import { ClaimcheckError, formatTruncatedList } from '../util/errors.ts'
import { BackendConnection } from './backend-connection.ts'
import { ProgressTracker } from './progress-tracker.ts'
import { ResultCache } from './result-cache.ts'

export interface ExecutorOptions {
  /** The project root, against which every other path is resolved. */
  root: string
  /** The path of the store directory. */
  store: string
  /** The path of the recording to replay, by study name. */
  replay: Record<string, string>
  /** The back end of the requests that name none. */
  backend: BackendSettings
  backends?: NamedBackends
}

/**
 * One connection per back end, with a shared store and merged progress. The pool outlives a run, so that in watch
 * mode a local worker keeps its model loaded.
 */
export class BackendPool {
  readonly options: ExecutorOptions
  readonly cache: ResultCache
  readonly #progress: ProgressTracker
  /** The default back end has the key `undefined`. */
  readonly #connections = new Map<string | undefined, BackendConnection>()

  constructor(options: ExecutorOptions, onStatus: (status: RunStatus) => void) {
    this.options = options
    this.cache = new ResultCache(options.root, options.store)
    this.#progress = new ProgressTracker(onStatus)
  }

  /** Returns the connection to the back end that `request` names, without starting that back end. */
  getConnection({ backend: name, armName }: Pick<CellRequest, 'backend' | 'armName'>): BackendConnection {
    return this.#connections.getOrInsertComputed(name, () => {
      const { root, backend, backends = {} } = this.options
      if (name !== undefined && !Object.hasOwn(backends, name)) {
        const names = formatTruncatedList(Object.keys(backends)) || 'none'
        throw new ClaimcheckError(
          'UNKNOWN_BACKEND',
          `Arm "${armName}" uses back end "${name}", which is not in the \`backends\` config field (configured: ${names}). ` +
            'Add it to the config, or correct the name.',
        )
      }
      const settings = name === undefined ? backend : backends[name]!
      return new BackendConnection({ name, settings, root }, this.cache, this.#progress)
    })
  }

  /** Call before each run. See `BackendConnection.reset`. */
  async resetFailures(): Promise<void> {
    await Promise.all(this.#connections.values().map((connection) => connection.reset()))
  }

  async close(): Promise<void> {
    this.#progress.cancel()
    await Promise.all(this.#connections.values().map((connection) => connection.close()))
  }
}
