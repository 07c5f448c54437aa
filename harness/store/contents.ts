import { existsSync } from 'node:fs'
import { lstat, readdir, realpath, rm } from 'node:fs/promises'
import { join } from 'node:path'
import { computeSum } from '../util/collections.ts'
import { RUNS_DIRECTORY, NAMESPACES, STALE_LOCK_MS, type Store, ignoreErrorCodes } from './store.ts'

export const ENTRY_KINDS = [...NAMESPACES, 'checkpoints', 'leftovers'] as const
export type EntryKind = (typeof ENTRY_KINDS)[number]

export interface StoreEntry {
  kind: EntryKind
  /** The path relative to the store directory. */
  path: string
  bytes: number
  usedAt: number
}

const KEY_PATTERN = '[0-9a-f]{64}'
const createNamePattern = (pattern: string): RegExp => new RegExp(`^${pattern}$`)

/** A file belongs to the store only if it is in one of these subdirectories and matches the pattern. */
const ENTRY_LOCATIONS: [EntryKind, string, RegExp][] = [
  ...NAMESPACES.flatMap((namespace): typeof ENTRY_LOCATIONS => [
    [namespace, namespace, createNamePattern(`${KEY_PATTERN}(-\\w+)?`)],
    ['leftovers', namespace, createNamePattern(`${KEY_PATTERN}(-\\w+)?\\.\\d+`)],
  ]),
  ['checkpoints', 'worker/training', createNamePattern(`${KEY_PATTERN}(\\.lock)?`)],
  ['leftovers', 'worker/adapters', createNamePattern('tmp\\w{8}')],
  ['leftovers', 'worker/vllm', createNamePattern(`${KEY_PATTERN}(\\.draft-\\w+)?`)],
  ['leftovers', 'scratch', createNamePattern(`${KEY_PATTERN}(\\.\\w+)?`)],
  ['leftovers', RUNS_DIRECTORY, createNamePattern('\\d+-[0-9a-f-]{36}\\.lock')],
]

/** A concurrent run can remove any file during the scan. */
const ignoreMissingFile = ignoreErrorCodes('ENOENT', 'ENOTDIR')

/** Returns the total size and latest mtime under `path`. Symbolic links are not followed. */
async function readDiskUsage(path: string): Promise<Pick<StoreEntry, 'bytes' | 'usedAt'>> {
  const stats = await lstat(path).catch(ignoreMissingFile)
  if (!stats?.isDirectory()) return { bytes: stats?.size ?? 0, usedAt: stats?.mtimeMs ?? 0 }
  const children = await Promise.all(
    ((await readdir(path).catch(ignoreMissingFile)) ?? []).map((name) => readDiskUsage(join(path, name))),
  )
  return {
    bytes: computeSum(children.map(({ bytes }) => bytes)),
    usedAt: children.reduce((latest, { usedAt }) => Math.max(latest, usedAt), stats.mtimeMs),
  }
}

/** Lists the store's entries. A directory without format.json is not a store, so it has none. */
export async function listStoreEntries({ directory }: Store): Promise<StoreEntry[]> {
  if (!existsSync(join(directory, 'format.json'))) return []
  const root = await realpath(directory)
  const entries: StoreEntry[] = []
  for (const [kind, subdirectory, pattern] of ENTRY_LOCATIONS) {
    const path = join(root, subdirectory)
    if ((await realpath(path).catch(ignoreMissingFile)) !== path) continue
    for (const name of ((await readdir(path).catch(ignoreMissingFile)) ?? []).filter((fileName) =>
      pattern.test(fileName),
    ))
      entries.push({ kind, path: `${subdirectory}/${name}`, ...(await readDiskUsage(join(path, name))) })
  }
  return entries
}

/** The maximum lag of a file's mtime behind the clock, due to file system timestamp resolution. */
const MAX_MTIME_LAG_MS = 2000

/**
 * Removes temporary files, and entries that were last used before the time `before`. If a run is active, this keeps
 * its working directories and every entry that was used after it started.
 */
export async function pruneStore(
  store: Store,
  before: number,
): Promise<{ removed: StoreEntry[]; runs: number }> {
  const entries = await listStoreEntries(store)
  const runStartTimes = entries
    .filter(
      ({ path, usedAt }) => path.startsWith(`${RUNS_DIRECTORY}/`) && usedAt > Date.now() - STALE_LOCK_MS.run,
    )
    .map(({ path }) => Number.parseInt(path.slice(RUNS_DIRECTORY.length + 1)) - MAX_MTIME_LAG_MS)
  const cutoffTime = Math.min(before, Date.now(), ...runStartTimes)
  const isExpired = ({ kind, usedAt }: StoreEntry): boolean => {
    if (kind === 'leftovers') return runStartTimes.length === 0
    return usedAt < cutoffTime && (kind !== 'checkpoints' || runStartTimes.length === 0)
  }

  // A cached run reads the training record without opening the adapter, so the adapter's mtime can be stale.
  const referencedAdapters = new Set<string>()
  for (const { path } of entries.filter((entry) => entry.kind === 'trainings' && !isExpired(entry)))
    referencedAdapters.add(`adapters/${(await store.peek<{ digest: string }>(path))?.digest}`)

  const removed: StoreEntry[] = []
  for (const entry of entries.filter(
    (candidate) => isExpired(candidate) && !referencedAdapters.has(candidate.path),
  )) {
    const path = join(store.directory, entry.path)
    if ((await readDiskUsage(path)).usedAt > entry.usedAt) continue
    await rm(path, { recursive: true, force: true })
    removed.push(entry)
  }
  return { removed, runs: runStartTimes.length }
}
