import { setTimeout as sleep } from 'node:timers/promises'
import { Agent, type Dispatcher } from 'undici'
import * as z from 'zod'
import { parseWithSchema, ClaimcheckError, getErrorMessage } from '../util/errors.ts'

export interface EndpointOptions {
  /** The server's name in error messages, such as "The worker". */
  name: string
  url: string
  token?: string
  /** Seconds without data after which an attempt fails. CLAIMCHECK_TIMEOUT overrides it. */
  timeout?: number
  maxAttempts?: number
}

export interface HttpRequest {
  method: 'GET' | 'PUT' | 'POST' | 'DELETE'
  path: string
  /** JSON text, or form data that can be read again for each attempt. */
  body?: Dispatcher.DispatchOptions['body']
  signal?: AbortSignal
  maxAttempts?: number
}

/** The server returned an HTTP status of 300 or above. */
export class HttpError extends ClaimcheckError {
  readonly status: number

  constructor(message: string, status: number) {
    super('HTTP_ERROR', message)
    this.status = status
  }
}

/** No attempt received a response. */
export class ConnectionError extends ClaimcheckError {
  constructor(message: string) {
    super('CONNECTION_FAILED', message)
  }
}

const RETRYABLE_STATUSES = new Set([408, 429, 500, 502, 503, 504])
const CONNECTION_ERROR_CODE_PATTERN =
  /^(UND_ERR_(?!INVALID)|HPE_|ECONN|EPIPE|ETIMEDOUT|EHOST|ENET|ENOTFOUND|EAI_)/
const MAX_RETRY_DELAY_MS = 120_000

/** An HTTP client for a server whose requests are idempotent. Errors name the server and redact its token. */
export class Endpoint {
  /** The server's name and URL for error messages, such as "The worker at http://gpu-box:8377". */
  readonly label: string
  readonly #options: EndpointOptions
  readonly #agent: Agent
  /** The time that the latest Retry-After header allows. It delays every request to this server. */
  #busyUntil = 0

  constructor(options: EndpointOptions) {
    const { origin, pathname } = new URL(options.url)
    const timeoutSeconds = process.env.CLAIMCHECK_TIMEOUT || (options.timeout ?? 20)
    const timeout = Math.ceil(
      1000 *
        parseWithSchema(z.coerce.number().positive(), timeoutSeconds, 'CLAIMCHECK_TIMEOUT', 'INVALID_OPTION'),
    )
    this.#options = { ...options, url: origin + pathname.replace(/\/$/, '') }
    this.label = `${options.name} at ${this.#options.url}`
    this.#agent = new Agent({ connectTimeout: timeout, headersTimeout: timeout, bodyTimeout: timeout })
  }

  /** Returns the JSON response body, validated against `schema`. */
  async requestJson<Schema extends z.ZodType>(
    schema: Schema,
    request: HttpRequest,
  ): Promise<z.output<Schema>> {
    const response = await this.send(request, (body) => body.json())
    return parseWithSchema(schema, response, `${this.label} sent a response that`, 'INVALID_RESPONSE')
  }

  /** Passes a successful response's body to `readBody`. If the connection drops during it, both are retried. */
  async send<T>(
    request: HttpRequest,
    readBody: (body: Dispatcher.ResponseData['body']) => Promise<T>,
  ): Promise<T> {
    const { signal, maxAttempts = this.#options.maxAttempts ?? 6 } = request
    for (let attempt = 1; ; attempt++) {
      let delayMs = 250 * 2 ** attempt
      while (Date.now() < this.#busyUntil) await sleepUnlessAborted(this.#busyUntil - Date.now(), signal)
      try {
        const { statusCode, headers, body } = await this.#dispatchRequest(request)
        if (statusCode < 300) return await readBody(body)
        const reason = this.#redactToken(await body.text()).slice(0, 2000)
        const retryAfterMs = parseRetryAfter(headers['retry-after'])
        delayMs = retryAfterMs ?? delayMs
        if (!RETRYABLE_STATUSES.has(statusCode) || attempt >= maxAttempts || delayMs > MAX_RETRY_DELAY_MS) {
          throw new HttpError(`${this.label} returned HTTP ${statusCode}: ${reason}`, statusCode)
        }
        this.#busyUntil = Math.max(this.#busyUntil, Date.now() + (retryAfterMs ?? 0))
      } catch (error) {
        signal?.throwIfAborted()
        if (error instanceof ClaimcheckError) throw error
        const { code = '' } = error as NodeJS.ErrnoException
        const cause = this.#redactToken(getErrorMessage(error) || code)
        if (!CONNECTION_ERROR_CODE_PATTERN.test(code)) {
          throw new ClaimcheckError(
            'REQUEST_FAILED',
            `${this.label}: ${request.method} ${request.path} failed: ${cause}`,
          )
        }
        if (attempt >= maxAttempts || code === 'UND_ERR_DESTROYED')
          throw new ConnectionError(`${this.label} did not respond (attempts: ${attempt}): ${cause}`)
      }
      await sleepUnlessAborted(delayMs, signal)
    }
  }

  close(): Promise<void> {
    return this.#agent.destroy()
  }

  #dispatchRequest({ method, path, body, signal }: HttpRequest): Promise<Dispatcher.ResponseData> {
    const { url, token } = this.#options
    const { origin, pathname, search } = new URL(url + path)
    const headers = {
      authorization: token ? `Bearer ${token}` : undefined,
      'content-type': typeof body === 'string' ? 'application/json' : undefined,
    }
    return this.#agent.request({ origin, path: pathname + search, method, headers, body, signal })
  }

  #redactToken(text: string): string {
    const { token } = this.#options
    return token ? text.replaceAll(token, '[token]') : text
  }
}

const sleepUnlessAborted = (milliseconds: number, signal?: AbortSignal): Promise<void> =>
  sleep(milliseconds, undefined, { signal }).catch(() => signal?.throwIfAborted())

/** Returns the delay in milliseconds. The header is either a number of seconds or a date. */
function parseRetryAfter(header: string | string[] | undefined): number | undefined {
  if (typeof header !== 'string') return undefined
  const delayMs = /^\d+$/.test(header) ? 1000 * Number(header) : Date.parse(header) - Date.now()
  return Number.isNaN(delayMs) ? undefined : Math.max(0, delayMs)
}
