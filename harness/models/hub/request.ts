import type { Readable } from 'node:stream'
import { setTimeout } from 'node:timers/promises'
import { ClaimcheckError, getErrorMessage } from '../../util/errors.ts'
import { getHubEndpoint, isOffline, getTimeoutMs, readHubToken } from './environment.ts'
import { getRetryDelayMs, MAX_RETRIES, MAX_TOTAL_DELAY_MS } from './retry-delay.ts'

export interface HubFile {
  repository: string
  revision: string
  file: string
  /** The inclusive byte range to request. By default, the whole file is requested. */
  range?: [number, number]
}

export interface HubResponse {
  /** False when the Hub has no such file. */
  found: boolean
  commit: string | undefined
  /** The file's git hash or, for a large file, its SHA-256. */
  etag: string | undefined
}

/** A request failure that does not indicate whether the repository or the file exists. */
export class HubUnavailableError extends ClaimcheckError {}

/** There was no HTTP response: the connection failed or timed out, or HF_HUB_OFFLINE is set. */
export class HubUnreachableError extends HubUnavailableError {}

const MAX_REDIRECTS = 10
/** A longer retry delay logs a warning, so that the process does not appear to hang. */
const MAX_SILENT_DELAY_MS = 5000

/** Requests a file's metadata from the Hub. If `saveBody` is given, also downloads the file and passes it the body. */
export async function requestHubFile(
  hubFile: HubFile,
  saveBody?: (body: Readable) => Promise<void>,
): Promise<HubResponse> {
  const { repository, revision, file, range } = hubFile
  const successStatus = range ? 206 : 200
  const description = `${saveBody ? `${file} of ${repository}` : repository} at ${revision}`
  if (isOffline()) {
    throw new HubUnreachableError(
      'HUB_OFFLINE',
      `${description} is not in the Hub cache, and HF_HUB_OFFLINE disables requests to the Hub. Run once with it unset.`,
    )
  }
  const describeFailure = (cause: unknown): string =>
    `${description} could not be fetched from ${getRedactedEndpoint()}: ${cause}.`
  if (!/^https?:\/\//.test(getHubEndpoint()))
    throw new ClaimcheckError('INVALID_HUB_ENDPOINT', 'HF_ENDPOINT must start with https:// or http://.')

  const { EnvHttpProxyAgent, interceptors, request } = await import('undici')
  const timeout = getTimeoutMs(saveBody ? 'HF_HUB_DOWNLOAD_TIMEOUT' : 'HF_HUB_ETAG_TIMEOUT')
  const agent = new EnvHttpProxyAgent({ headersTimeout: timeout, bodyTimeout: timeout })
  const retryOptions = {
    maxRetries: MAX_RETRIES,
    minTimeout: 250,
    maxTimeout: 5000,
    // undici does not read the RateLimit header, so statuses are retried below.
    statusCodes: [],
    errorCodes: ['ECONNRESET', 'UND_ERR_SOCKET'],
  }
  const dispatcher = agent.compose(interceptors.retry(retryOptions))
  const token = await readHubToken()
  const pathSegments = [
    repository,
    'resolve',
    encodeURIComponent(revision),
    ...file.split('/').map(encodeURIComponent),
  ]
  let commit: string | undefined
  let etag: string | undefined
  let retryCount = 0
  let totalDelayMs = 0
  try {
    let url = new URL(`${getHubEndpoint()}/${pathSegments.join('/')}`)
    const hubOrigin = url.origin
    for (let requestCount = 0; requestCount <= MAX_REDIRECTS + retryCount; requestCount++) {
      // Large files are served from other hosts, which must not receive the token.
      const requestHeaders = {
        ...(token && url.origin === hubOrigin && { authorization: `Bearer ${token}` }),
        ...(range && { range: `bytes=${range.join('-')}` }),
      }
      const method = saveBody ? 'GET' : 'HEAD'
      const { statusCode, headers, body } = await request(url, {
        dispatcher,
        method,
        headers: requestHeaders,
      })
      const getHeader = (name: string): string | undefined => headers[name]?.toString()
      if (statusCode === 429 || statusCode >= 500) {
        await body.dump()
        const delayMs = getRetryDelayMs(statusCode, getHeader, retryCount)
        const cause = `HTTP ${statusCode}`
        const seconds = Math.ceil(delayMs / 1000)
        totalDelayMs += delayMs
        if (totalDelayMs > MAX_TOTAL_DELAY_MS)
          throw new HubUnavailableError(
            'HUB_HTTP_ERROR',
            describeFailure(
              `${cause} with a retry delay of ${seconds} s, which exceeds the total delay limit (${MAX_TOTAL_DELAY_MS / 1000} s)`,
            ),
          )
        if (retryCount++ === MAX_RETRIES)
          throw new HubUnavailableError(
            'HUB_HTTP_ERROR',
            describeFailure(`${cause} on the last of ${retryCount} attempts`),
          )
        if (delayMs > MAX_SILENT_DELAY_MS) console.warn(`${describeFailure(cause)} Retrying in ${seconds} s.`)
        await setTimeout(delayMs)
        continue
      }
      commit ??= getHeader('x-repo-commit')
      etag ??= getHeader('x-linked-etag') ?? (statusCode === 200 ? getHeader('etag') : undefined)
      await (statusCode === successStatus && saveBody ? saveBody(body) : body.dump())

      const location = getHeader('location')
      if (statusCode >= 300 && statusCode < 400 && location) {
        url = new URL(location, url)
        continue
      }
      const hubErrorCode = getHeader('x-error-code')
      const isAbsent =
        statusCode === 404 && (hubErrorCode ? hubErrorCode === 'EntryNotFound' : url.origin === hubOrigin)
      if (statusCode !== successStatus && !isAbsent)
        throw createResponseError(hubFile, statusCode, hubErrorCode, token !== undefined)
      return { found: !isAbsent, commit, etag: etag?.replace(/^W\/|"/g, '') }
    }
    throw new Error(`more than ${MAX_REDIRECTS} redirects`)
  } catch (error) {
    if (error instanceof ClaimcheckError) throw error
    throw new HubUnreachableError(
      'HUB_UNREACHABLE',
      describeFailure(getErrorMessage(error) || (error as NodeJS.ErrnoException).code),
    )
  } finally {
    await agent.destroy()
  }
}

const getRedactedEndpoint = (): string => getHubEndpoint().replace(/\/\/[^/]*@/, '//')

function createResponseError(
  hubFile: HubFile,
  status: number,
  hubErrorCode: string | undefined,
  hasToken: boolean,
): Error {
  const { repository, revision, file } = hubFile
  const authenticationHint = hasToken
    ? 'check that your token (HF_TOKEN, or the one saved by `hf auth login`) is valid and has read access'
    : 'set HF_TOKEN or run `hf auth login`'
  if (hubErrorCode === 'RevisionNotFound')
    return new ClaimcheckError('REVISION_NOT_FOUND', `${repository} has no revision "${revision}".`)
  if (hubErrorCode === 'GatedRepo') {
    const pageUrl = `${getRedactedEndpoint()}/${repository}`
    return new ClaimcheckError(
      'GATED_REPOSITORY',
      `${repository} is gated. Request access at ${pageUrl}, then ${authenticationHint}.`,
    )
  }
  if (![401, 403, 404].includes(status))
    return new HubUnavailableError(
      'HUB_HTTP_ERROR',
      `${getRedactedEndpoint()} responded with HTTP ${status} for ${file} of ${repository}.`,
    )
  return new ClaimcheckError(
    'MODEL_NOT_FOUND',
    `"${repository}" is not a local directory, and ${getRedactedEndpoint()} does not serve it (HTTP ${status}). ` +
      `Check the spelling. If the repository is private, ${authenticationHint}.`,
  )
}
