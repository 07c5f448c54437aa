import { createInterface } from 'node:readline'
import type { Readable } from 'node:stream'

/** Serialises one value per line, since a large study exceeds the maximum string length. readline also splits at U+2028 and U+2029. */
export const toJsonLine = (value: unknown): string =>
  `${JSON.stringify(value).replaceAll('\u2028', '\\u2028').replaceAll('\u2029', '\\u2029')}\n`

export async function* readJsonLines<Value>(input: Readable): AsyncGenerator<Value> {
  for await (const line of createInterface({ input })) yield JSON.parse(line) as Value
}
