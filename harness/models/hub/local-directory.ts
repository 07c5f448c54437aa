import { lstatSync, statSync } from 'node:fs'
import { mkdir, readdir, readFile, stat, writeFile } from 'node:fs/promises'
import { dirname, join, resolve } from 'node:path'
import { computeDigest, computeFileDigest } from '../../util/digest.ts'
import { ClaimcheckError, getErrorMessage } from '../../util/errors.ts'
import { getUserCacheDirectory } from '../../util/paths.ts'
import { expandHome } from './environment.ts'

/** Exceeds the coarsest timestamp resolution of a file system. Two writes within one tick have equal timestamps. */
const MIN_CACHEABLE_AGE_MS = 2500

export const isHubId = (name: string): boolean => /^(\w[\w.-]*\/)?\w[\w.-]*$/.test(name)

/** Returns the directory that `name` resolves to, if it exists. As in Python, it takes precedence over a Hub id. */
export function findDirectory(name: string, root: string): string | undefined {
  const path = resolve(root, expandHome(name))
  return name !== '' && statSync(path, { throwIfNoEntry: false })?.isDirectory() ? path : undefined
}

/** Returns the directory that `name` resolves to, or undefined if `name` is a Hub id. */
export function resolveLocalDirectory(name: string, root: string): string | undefined {
  const directory = findDirectory(name, root)
  if (directory !== undefined) return directory
  const path = resolve(root, expandHome(name))
  if (statSync(path, { throwIfNoEntry: false })?.isFile()) {
    throw new ClaimcheckError(
      'MODEL_NOT_FOUND',
      `${path} is a file. Pass the directory that contains it and its config file.`,
    )
  }
  if (isHubId(name)) return undefined
  throw new ClaimcheckError(
    'MODEL_NOT_FOUND',
    `"${name}" is neither a directory (resolved to ${path}) nor a Hub id such as owner/name.`,
  )
}

/** Returns a file's text, or undefined if there is no such directory entry. Throws on a broken symbolic link. */
export async function readOptionalFile(path: string): Promise<string | undefined> {
  try {
    return lstatSync(path, { throwIfNoEntry: false }) && (await readFile(path, 'utf8'))
  } catch (error) {
    throw new ClaimcheckError('UNREADABLE_MODEL_FILE', `Cannot read ${path}: ${getErrorMessage(error)}`)
  }
}

/** Returns the name and SHA-256 of each file in `directory` that matches `namePattern`, sorted by name. */
export async function computeFileDigests(
  directory: string,
  namePattern: RegExp,
): Promise<[string, string][]> {
  const files = (await readdir(directory)).filter((file) => namePattern.test(file)).sort()
  return Promise.all(files.map(async (file) => [file, await getCachedFileDigest(join(directory, file))]))
}

/** Returns a file's SHA-256, cached until the file is written. The key includes ctime, which cannot be reset. */
export async function getCachedFileDigest(path: string): Promise<string> {
  const { ino, size, mtimeNs, ctimeNs, ctimeMs } = await stat(path, { bigint: true })
  const key = computeDigest([path, ino, size, mtimeNs, ctimeNs].map(String))
  const cachePath = join(getUserCacheDirectory(), 'claimcheck', 'digests', key)
  const cachedDigest = await readFile(cachePath, 'utf8').catch(() => '')
  if (cachedDigest.length === 64) return cachedDigest

  const isCacheable = Date.now() - Number(ctimeMs) > MIN_CACHEABLE_AGE_MS
  const digest = await computeFileDigest(path)
  if (isCacheable) {
    await mkdir(dirname(cachePath), { recursive: true })
      .then(() => writeFile(cachePath, digest))
      .catch(() => {})
  }
  return digest
}
