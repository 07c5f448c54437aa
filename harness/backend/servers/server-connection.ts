import { posix, resolve } from 'node:path'
import type * as z from 'zod'
import { Endpoint } from '../http.ts'

export interface ServerAddress {
  url: string
  token?: string
  /** The path of one shared directory on this machine (`here`) and on the server (`there`). */
  shared: { here: string; there: string }
}

/** Converts a path on the server to the same file's path on this machine. */
export function toLocalPath({ shared }: ServerAddress, path: string): string {
  const relativePath = posix.relative(shared.there, posix.resolve(shared.there, path))
  return posix.isAbsolute(path) && relativePath.startsWith('../') ? path : resolve(shared.here, relativePath)
}

export interface ServerConnection {
  label: string
  fetchJson<Schema extends z.ZodType>(path: string, schema: Schema): Promise<z.output<Schema>>
  /** For requests whose response arrives only when the computation has finished. */
  longRunningEndpoint: Endpoint
  close(): Promise<void>
}

export function createServerConnection(name: string, { url, token }: ServerAddress): ServerConnection {
  const metadataEndpoint = new Endpoint({ name, url, token })
  const longRunningEndpoint = new Endpoint({ name, url, token, timeout: 600, maxAttempts: 3 })
  return {
    label: metadataEndpoint.label,
    fetchJson: (path, schema) => metadataEndpoint.requestJson(schema, { method: 'GET', path }),
    longRunningEndpoint,
    close: async () => void (await Promise.all([metadataEndpoint.close(), longRunningEndpoint.close()])),
  }
}
