import { hash, randomUUID } from 'node:crypto'
import { existsSync } from 'node:fs'
import { mkdir, mkdtemp, readdir, readFile, rename, rm, utimes } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { computeAdapterDigest } from '../util/adapter-digest.ts'
import type { AdapterRef } from '../schema/backend.ts'
import { computeDigest } from '../util/digest.ts'
import { ClaimcheckError, getErrorMessage } from '../util/errors.ts'
import { readJson, writeFileAtomically } from '../util/files.ts'
import { assertFormatVersion } from '../util/version.ts'
import { KEY_VERSION } from '../schema/store-keys.ts'

const FORMAT = { format: 'claimcheck-store', version: 1 }

/** The metadata in format.json. A release that predates `keyVersion` drops both fields when it writes to the store. */
interface StoreMetadata {
  keyVersion?: number
  version1Index?: unknown
}

export const NAMESPACES = ['adapters', 'trainings', 'scores', 'completions', 'cells', 'backends'] as const
export type Namespace = (typeof NAMESPACES)[number]

/** The directory in which each run that writes to the store holds a lock, named by the run's start time. */
export const RUNS_DIRECTORY = 'runs'
/** The time after which the lock of a killed process is stale and is ignored. */
export const STALE_LOCK_MS = { run: 30_000, job: 5000 }

/** Returns a `catch` handler that yields undefined for errors with one of `codes`, and rethrows others. */
export const ignoreErrorCodes =
  (...codes: string[]) =>
  (error: NodeJS.ErrnoException): undefined => {
    if (!codes.includes(error.code ?? '')) throw error
  }

/** Updates the mtime that pruning reads. Errors are ignored, so that a read-only store stays readable. */
const markUsed = (path: string): Promise<void> => utimes(path, new Date(), new Date()).catch(() => {})

/** Returns the release function. A compromised lock can only cause duplicate work, because every write is atomic. */
async function acquireLock(path: string, staleMs: number): Promise<() => Promise<void>> {
  await mkdir(dirname(path), { recursive: true })
  return (await import('proper-lockfile')).lock(path, {
    stale: staleMs,
    realpath: false,
    onCompromised: () => {},
  })
}

/** Reads format.json. A corrupt file is treated as empty, and is later overwritten. */
function readMetadata(path: string): StoreMetadata {
  let metadata: unknown
  try {
    metadata = readJson(path)
  } catch {
    return {}
  }
  assertFormatVersion(metadata, FORMAT.format, FORMAT.version, path)
  return metadata as StoreMetadata
}

/**
 * Content-addressed files. An entry is the SHA-256 of its body, a newline and the JSON body. It is written
 * atomically. A corrupt entry is treated as absent and is recomputed.
 */
export class Store {
  readonly directory: string
  readonly #openedAt = Date.now()
  #metadata: StoreMetadata
  #initialization?: Promise<void>

  constructor(directory: string) {
    this.directory = directory
    const path = join(directory, 'format.json')
    this.#metadata = existsSync(path) ? readMetadata(path) : { keyVersion: KEY_VERSION }
  }

  /** Returns whether the store's last writer used the current keys, and the index that `migrateStore` saved. */
  getKeyStatus(): { isCurrent: boolean; index: unknown } {
    return { isCurrent: this.#metadata.keyVersion === KEY_VERSION, index: this.#metadata.version1Index }
  }

  async saveKeyIndex(version1Index: unknown): Promise<void> {
    this.#metadata = { keyVersion: KEY_VERSION, version1Index }
    await this.#wrapWrite(() => this.#saveMetadata())
  }

  #saveMetadata(): Promise<void> {
    const { keyVersion, version1Index } = this.#metadata
    return writeFileAtomically(
      join(this.directory, 'format.json'),
      `${JSON.stringify({ ...FORMAT, keyVersion, version1Index })}\n`,
    )
  }

  async read<Value>(namespace: Namespace, key: string): Promise<Value | undefined> {
    await markUsed(join(this.directory, namespace, key))
    return this.peek(join(namespace, key))
  }

  /** Reads an entry without updating its last-use time. */
  async peek<Value>(path: string): Promise<Value | undefined> {
    const entry = (await this.#wrapRead(readFile(join(this.directory, path), 'utf8'))) ?? ''
    const body = entry.slice(65)
    return entry.slice(0, 64) === hash('sha256', body) ? (JSON.parse(body) as Value) : undefined
  }

  async write(namespace: Namespace, key: string, value: unknown): Promise<void> {
    const body = JSON.stringify(value)
    await this.#wrapWrite(() =>
      writeFileAtomically(join(this.directory, namespace, key), `${hash('sha256', body)}\n${body}`),
    )
  }

  /** Opens the table of `scope`, which is stored as one file per batch. Values in `olderScopes` take precedence. */
  async openTable<Value>(
    namespace: Namespace,
    scope: string,
    olderScopes: readonly string[] = [],
  ): Promise<Table<Value>> {
    const values = new Map<string, Value>()
    const loadedPaths = new Set<string>()
    let lastRefresh = Promise.resolve()
    const readScope = async (scopeName: string): Promise<void> => {
      for (const name of (
        await this.#wrapRead(readdir(join(this.directory, namespace, scopeName)))
      )?.sort() ?? []) {
        const path = join(scopeName, name)
        if (loadedPaths.has(path)) continue
        loadedPaths.add(path)
        const entries = (await this.read<[string, Value][]>(namespace, path)) ?? []
        for (const [key, value] of entries) if (!values.has(key)) values.set(key, value)
      }
    }
    const readNewBatches = (): Promise<void> => readScope(scope)
    for (const scopeName of [...olderScopes, scope]) await readScope(scopeName)
    return {
      values,
      refresh: () => (lastRefresh = lastRefresh.then(readNewBatches, readNewBatches)),
      add: async (entries) => {
        if (entries.length === 0) return
        // Names sort by time, so if two runs computed the same key, every later run reads the same value.
        const name = `${Date.now()}-${computeDigest(entries).slice(0, 16)}`
        await this.write(namespace, join(scope, name), entries)
        loadedPaths.add(join(scope, name))
        for (const [key, value] of entries) if (!values.has(key)) values.set(key, value)
      },
    }
  }

  /** Returns the adapter if it exists and its files match `digest`. */
  async findAdapter(digest: string): Promise<AdapterRef | undefined> {
    const directory = join(this.directory, 'adapters', digest)
    await markUsed(directory)
    return (await computeAdapterDigest(directory).catch(() => undefined)) === digest
      ? { digest, directory }
      : undefined
  }

  /** Moves an adapter from a temporary directory into the store. */
  async importAdapter({ digest, directory: sourceDirectory }: AdapterRef): Promise<AdapterRef> {
    const storedDirectory = join(this.directory, 'adapters', digest)
    await this.runWithLock(digest, async () => {
      if (await this.findAdapter(digest)) return
      await this.#wrapWrite(async () => {
        await rm(storedDirectory, { recursive: true, force: true })
        await mkdir(dirname(storedDirectory), { recursive: true })
        await rename(sourceDirectory, storedDirectory)
      })
    })
    return { digest, directory: storedDirectory }
  }

  /** Runs `task` with a temporary directory, while holding a cross-process lock on `key`. */
  async runWithLock<Result>(
    key: string,
    task: (temporaryDirectory: string) => Promise<Result>,
  ): Promise<Result> {
    const path = join(this.directory, 'scratch', key)
    let release: (() => Promise<void>) | undefined
    while (
      !(release = await this.#wrapWrite(() =>
        acquireLock(path, STALE_LOCK_MS.job).catch(ignoreErrorCodes('ELOCKED')),
      ))
    )
      await sleep(200)
    let temporaryDirectory: string | undefined
    try {
      temporaryDirectory = await this.#wrapWrite(() => mkdtemp(`${path}.`))
      return await task(temporaryDirectory)
    } finally {
      if (temporaryDirectory) await rm(temporaryDirectory, { recursive: true, force: true })
      await release().catch(() => {})
    }
  }

  #wrapRead<Result>(read: Promise<Result>): Promise<Result | undefined> {
    return read.catch(ignoreErrorCodes('ENOENT')).catch((error: unknown) => {
      throw new ClaimcheckError(
        'STORE_READ_FAILED',
        `Cannot read the store at ${this.directory}: ${getErrorMessage(error)}`,
      )
    })
  }

  async #wrapWrite<Result>(write: () => Promise<Result>): Promise<Result> {
    try {
      await (this.#initialization ??= this.#initialize().catch((error: unknown) => {
        this.#initialization = undefined
        throw error
      }))
      return await write()
    } catch (error) {
      throw new ClaimcheckError(
        'STORE_WRITE_FAILED',
        `Cannot write to the store at ${this.directory}: ${getErrorMessage(error)}. Results that were already stored are kept.`,
      )
    }
  }

  async #initialize(): Promise<void> {
    const storeFileNames: string[] = [
      ...NAMESPACES,
      RUNS_DIRECTORY,
      'format.json',
      'report.html',
      'scratch',
      'worker',
    ]
    const isNew = (await readdir(this.directory).catch(() => [])).every((name) =>
      storeFileNames.includes(name),
    )
    await this.#saveMetadata()
    // In a directory that contains the user's files, a .gitignore would hide those from git.
    if (isNew) await writeFileAtomically(join(this.directory, '.gitignore'), '*\n')
    // This lock is held until the process exits.
    await acquireLock(
      join(this.directory, RUNS_DIRECTORY, `${this.#openedAt}-${randomUUID()}`),
      STALE_LOCK_MS.run,
    )
  }
}

export interface Table<Value> {
  values: ReadonlyMap<string, Value>
  /** Loads the entries that any run has stored since the last read. */
  refresh(): Promise<void>
  add(entries: [string, Value][]): Promise<void>
}
