import { randomUUID } from 'node:crypto'
import { createWriteStream, existsSync } from 'node:fs'
import { copyFile, mkdir, readFile, readlink, rename, rm, symlink, writeFile } from 'node:fs/promises'
import { basename, dirname, join, relative } from 'node:path'
import { pipeline } from 'node:stream/promises'
import { computeFileDigest } from '../../util/digest.ts'
import { ClaimcheckError } from '../../util/errors.ts'
import { getHubCacheDirectory, isOffline } from './environment.ts'
import { requestHubFile, HubUnreachableError } from './request.ts'

export const isCommit = (text: string): boolean => /^[0-9a-f]{40}$/.test(text)
const isSha256 = (text: string): boolean => /^[0-9a-f]{64}$/.test(text)
const getRepositoryCacheDirectory = (repository: string): string =>
  join(getHubCacheDirectory(), `models--${repository.replace('/', '--')}`)

/** One commit of a Hub repository, in the cache layout of Python's huggingface_hub. */
export class Snapshot {
  readonly repository: string
  readonly commit: string
  readonly directory: string

  constructor(repository: string, commit: string) {
    this.repository = repository
    this.commit = commit
    this.directory = join(getRepositoryCacheDirectory(repository), 'snapshots', commit)
  }

  /**
   * Resolves a branch or tag to a commit by requesting the metadata of `file`. The cached commit is used if
   * HF_HUB_OFFLINE is set or, with `allowStale` and a warning, if the Hub is unreachable.
   */
  static async resolve(
    repository: string,
    revision: string,
    file: string,
    { allowStale = false }: { allowStale?: boolean } = {},
  ): Promise<Snapshot> {
    if (isCommit(revision)) return new Snapshot(repository, revision)
    if (!isContainedPath(revision))
      throw new ClaimcheckError(
        'INVALID_REVISION',
        `revision must be a branch, a tag or a commit, but is "${revision}".`,
      )
    const refPath = join(getRepositoryCacheDirectory(repository), 'refs', revision)
    const cachedCommit = (await readFile(refPath, 'utf8').catch(() => '')).trim()
    try {
      const { commit = '' } = await requestHubFile({ repository, revision, file })
      if (!isCommit(commit)) {
        throw new ClaimcheckError(
          'MODEL_NOT_FOUND',
          `"${repository}" is not a local directory, and the Hub has no ${file} for it at revision "${revision}".`,
        )
      }
      if (commit !== cachedCommit) await writeCacheFile(refPath, commit)
      return new Snapshot(repository, commit)
    } catch (error) {
      if (!(error instanceof HubUnreachableError && isCommit(cachedCommit))) throw error
      if (!isOffline()) {
        if (!allowStale) {
          throw new HubUnreachableError(
            error.code,
            `${error.message} The cached commit ${cachedCommit} may be stale. To use it, pass it as the revision or set HF_HUB_OFFLINE=1.`,
          )
        }
        console.warn(`${error.message} Using the cached commit ${cachedCommit}, which may be stale.`)
      }
      return new Snapshot(repository, cachedCommit)
    }
  }

  hasFile(file: string): boolean {
    return existsSync(join(this.directory, file))
  }

  /** Returns the file list that `hf download` caches for a commit, or undefined if there is none. */
  async readFileList(): Promise<Set<string> | undefined> {
    const path = join(getRepositoryCacheDirectory(this.repository), 'trees', `${this.commit}.json`)
    try {
      const { format_version: version, files } = JSON.parse(await readFile(path, 'utf8'))
      return version === 1 ? new Set(Object.keys(files)) : undefined
    } catch {
      return undefined
    }
  }

  /** Whether the cache proves that this commit has no such file. */
  async #isKnownAbsent(file: string): Promise<boolean> {
    const fileList = await this.readFileList()
    // Older clients cache no listing. Only a download of the whole repository fetches .gitattributes.
    return fileList ? !fileList.has(file) : isOffline() && this.hasFile('.gitattributes')
  }

  /** Returns the file's path, downloading the file unless it is cached, or undefined if this commit lacks it. */
  async fetchFile(file: string): Promise<string | undefined> {
    const cacheDirectory = getRepositoryCacheDirectory(this.repository)
    const pointerPath = join(this.directory, file)
    const absenceMarkerPath = join(cacheDirectory, '.no_exist', this.commit, file)
    if (this.hasFile(file)) return pointerPath
    if (existsSync(absenceMarkerPath) || (await this.#isKnownAbsent(file))) return undefined

    const downloadPath = join(cacheDirectory, 'blobs', `${randomUUID()}.incomplete`)
    try {
      const hubFile = { repository: this.repository, revision: this.commit, file }
      const {
        found,
        commit,
        etag = '',
      } = await requestHubFile(hubFile, async (body) => {
        await mkdir(dirname(downloadPath), { recursive: true })
        await pipeline(body, createWriteStream(downloadPath))
      })
      if (!found) {
        // A mirror's 404 with no commit header may indicate an unknown commit, so it is not cached as a missing
        // file.
        if (commit || existsSync(this.directory)) await writeCacheFile(absenceMarkerPath, '')
        return undefined
      }
      const sha256 = await computeFileDigest(downloadPath)
      if (isSha256(etag) && etag !== sha256) {
        throw new ClaimcheckError(
          'CORRUPT_DOWNLOAD',
          `The download of ${file} from ${this.repository} has SHA-256 ${sha256}, but ${etag} was expected. Run the command again.`,
        )
      }
      const blobPath = join(cacheDirectory, 'blobs', isCommit(etag) ? etag : sha256)
      await rename(downloadPath, blobPath)
      await linkBlob(blobPath, pointerPath)
      return pointerPath
    } finally {
      await rm(downloadPath, { force: true })
    }
  }

  /** Returns the SHA-256 of a large file without downloading it. */
  async getSha256(file: string): Promise<string | undefined> {
    const etag = await readlink(join(this.directory, file)).then(
      (blobPath) => basename(blobPath),
      async () =>
        (await requestHubFile({ repository: this.repository, revision: this.commit, file })).etag ?? '',
    )
    return isSha256(etag) ? etag : undefined
  }
}

/** Returns true if a relative path cannot escape the directory that it is joined to. */
export const isContainedPath = (path: string): boolean =>
  path.split(/[/\\]/).every((part) => !/^\.{0,2}$/.test(part))

/** Ignores write errors: with a read-only cache, the request is repeated on the next run. */
async function writeCacheFile(path: string, text: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true })
    .then(() => writeFile(path, text))
    .catch(() => {})
}

async function linkBlob(blobPath: string, pointerPath: string): Promise<void> {
  await mkdir(dirname(pointerPath), { recursive: true })
  await symlink(relative(dirname(pointerPath), blobPath), pointerPath).catch(async () => {
    // Another process created the link first, or the file system does not support symbolic links.
    if (!existsSync(pointerPath)) await copyFile(blobPath, pointerPath)
  })
}
