import { openAsBlob } from 'node:fs'
import { join } from 'node:path'
import { ClaimcheckError, formatTruncatedList, getErrorMessage } from '../../util/errors.ts'
import { getHubEndpoint, isOffline, readHubToken } from './environment.ts'
import { isHubId } from './local-directory.ts'

export interface UploadTarget {
  /** The model repository, as `owner/name`. */
  repository: string
  /** The visibility that the repository must have. An existing repository's is never changed. */
  isPublic: boolean
  /** Whether the repository may already have files. */
  update: boolean
}

interface UploadContents {
  directory: string
  files: string[]
  /** The commit's title. */
  title: string
}

type HubClient = typeof import('@huggingface/hub')
type ClientOptions = { accessToken: string; hubUrl: string; fetch: typeof fetch }

/** If an earlier upload left one of these, it would override the new tokenizer or chat template. */
const TOKENIZER_OVERRIDE_FILES = ['chat_template.jinja', 'special_tokens_map.json', 'added_tokens.json']

/** Validates the target without writing to it. Returns a function that uploads one commit and returns the URL. */
export async function prepareUpload(
  target: UploadTarget,
): Promise<(contents: UploadContents) => Promise<string>> {
  const { repository, isPublic } = target
  if (!isHubId(repository) || !repository.includes('/'))
    throw new ClaimcheckError(
      'INVALID_OPTION',
      `--push must be a Hub id such as owner/name, but is "${repository}".`,
    )
  await callHub(repository, (hub, options) => findRepository(hub, options, target))

  return ({ directory, files, title }) =>
    callHub(repository, async (hub, options) => {
      const repo = { type: 'model', name: repository } as const
      let existing = await findRepository(hub, options, target)
      if (!existing) {
        await hub.createRepo({ ...options, repo, visibility: isPublic ? 'public' : 'private' })
        // The visibility is read back before any upload, because a server may ignore the requested one.
        existing = await findRepository(hub, options, target)
        if (!existing) throw new Error('the repository was created, but cannot be read')
      }
      const deletions = existing.filePaths
        .filter((path) => TOKENIZER_OVERRIDE_FILES.includes(path) && !files.includes(path))
        .map((path) => ({ operation: 'delete', path }) as const)
      const additions = await Promise.all(
        files.map(async (path) => ({
          operation: 'addOrUpdate' as const,
          path,
          content: await openAsBlob(join(directory, path)),
        })),
      )
      const operations = [...additions, ...deletions]
      await hub.commit({ ...options, repo, title, operations, parentCommit: existing.sha, useXet: false })
      return `${options.hubUrl}/${repository}`
    })
}

/** Returns the repository, or undefined if it does not exist. Throws if `target` does not allow writing to it. */
async function findRepository(
  hub: HubClient,
  options: ClientOptions,
  { repository, isPublic, update }: UploadTarget,
): Promise<{ sha: string; filePaths: string[] } | undefined> {
  const info = await hub
    .modelInfo({ ...options, name: repository, additionalFields: ['sha', 'filePaths'] })
    .catch((error: unknown) => {
      if (error instanceof hub.HubApiError && error.statusCode === 404) return undefined
      throw error
    })
  if (!info) return undefined
  const isPrivate = info.private === true
  if (isPrivate === isPublic) {
    throw new ClaimcheckError(
      'REPOSITORY_VISIBILITY_MISMATCH',
      `${repository} is ${isPrivate ? 'private' : 'public'}, so nothing was uploaded. ` +
        `${isPrivate ? 'Remove' : 'Add'} --public to push to it, or change its visibility on the Hub.`,
    )
  }
  const files = info.filePaths.filter((path) => path !== '.gitattributes')
  if (files.length > 0 && !update) {
    throw new ClaimcheckError(
      'REPOSITORY_NOT_EMPTY',
      `${repository} already contains ${formatTruncatedList(files, 3)}. Add --update to replace its adapter and README.md.`,
    )
  }
  return info
}

/** Calls `request` with the official client, and the endpoint, token and proxy that downloads use. */
async function callHub<Result>(
  repository: string,
  request: (hub: HubClient, options: ClientOptions) => Promise<Result>,
): Promise<Result> {
  if (isOffline())
    throw new ClaimcheckError(
      'HUB_OFFLINE',
      '--push requires the Hub, but HF_HUB_OFFLINE disables requests to it.',
    )
  const hubUrl = getHubEndpoint()
  if (!/^https?:\/\/[^/@]+(\/|$)/.test(hubUrl)) {
    throw new ClaimcheckError(
      'INVALID_HUB_ENDPOINT',
      'For --push, HF_ENDPOINT must start with https:// or http://, and must not contain credentials.',
    )
  }
  const accessToken = await readHubToken()
  if (!accessToken)
    throw new ClaimcheckError(
      'MISSING_HUB_TOKEN',
      '--push requires a write token. Set HF_TOKEN, or run `hf auth login`.',
    )

  const [hub, undici] = await Promise.all([import('@huggingface/hub'), import('undici')])
  const dispatcher = new undici.EnvHttpProxyAgent()
  const fetchWithProxy = ((url: string, init: object) =>
    undici.fetch(url, { ...init, dispatcher })) as unknown
  try {
    return await request(hub, { accessToken, hubUrl, fetch: fetchWithProxy as typeof fetch })
  } catch (error) {
    if (error instanceof ClaimcheckError) throw error
    const isDenied = error instanceof hub.HubApiError && [401, 403].includes(error.statusCode)
    // An upload URL's query string is a temporary credential.
    const cause = getErrorMessage((error as Error).cause ?? error)
      .replaceAll(accessToken, '[redacted]')
      .replace(/(https?:\/\/[^\s?]+)\?\S*/g, '$1')
    throw new ClaimcheckError(
      'HUB_UPLOAD_FAILED',
      `Cannot push to ${repository} at ${hubUrl}: ${cause}${isDenied ? '\nCheck that the token is valid and has write access.' : ''}`,
    )
  } finally {
    await dispatcher.destroy()
  }
}
