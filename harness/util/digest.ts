import { createHash, hash } from 'node:crypto'
import { createReadStream } from 'node:fs'
import { pipeline } from 'node:stream/promises'
import { isDeepStrictEqual } from 'node:util'

/** Returns the SHA-256 of a value's JSON. It depends on key order, so hash values that a schema has parsed. */
export const computeDigest = (value: unknown): string => hash('sha256', JSON.stringify(value))

/** Returns a copy whose keys are sorted at every depth, for hashing an object whose key order has no meaning. */
export function sortKeys<Value>(value: Value): Value {
  if (Array.isArray(value)) return value.map(sortKeys) as Value
  if (typeof value !== 'object' || value === null) return value
  const entries = Object.entries(value).sort(([first], [second]) => (first < second ? -1 : 1))
  return Object.fromEntries(entries.map(([key, field]) => [key, sortKeys(field)])) as Value
}

/** Returns the `options` that differ from their `defaults`. Hashing only these lets an option be added without changing a key. */
export function getChangedOptions(options: object, defaults: Record<string, unknown> = {}): object {
  const changed = Object.entries(options).filter(
    ([name, value]) => value !== undefined && !isDeepStrictEqual(value, defaults[name]),
  )
  return sortKeys(Object.fromEntries(changed))
}

/** Hashing a weight file takes about 50% longer with Node's default buffer size. */
export const LARGE_FILE_STREAM_OPTIONS = { highWaterMark: 4 << 20 }

export async function computeFileDigest(path: string): Promise<string> {
  const sha256 = createHash('sha256')
  await pipeline(createReadStream(path, LARGE_FILE_STREAM_OPTIONS), sha256)
  return sha256.digest('hex')
}
