// Reads logs that are too large for the tolerant parser of hand-written files, with the native one.
import { createReadStream, readFileSync } from 'node:fs'
import { ClaimcheckError, getErrorMessage } from '../../util/errors.ts'
import { assertRowCount, type FileEntry, statDataFile } from '../data-file.ts'
import { replaceNonFiniteNumbers } from '../json.ts'

/** The limit on one JSON document, which is parsed in memory. */
export const MAX_DOCUMENT_MEGABYTES = 400
/** The limit on an archive or a JSON Lines file, which are read in parts. */
export const MAX_LOG_MEGABYTES = 4000

export function parseStrictJson(text: string, location: string): unknown {
  try {
    return JSON.parse(replaceNonFiniteNumbers(text.trimStart()))
  } catch (error) {
    throw new ClaimcheckError(
      'INVALID_JSON_SYNTAX',
      `${location}: not valid JSON: ${getErrorMessage(error)}.`,
    )
  }
}

/** Yields each item of an array, or else the whole document. `line` is an item's position. */
export function* readLargeJson(path: string): Iterable<FileEntry> {
  statDataFile(path, MAX_DOCUMENT_MEGABYTES)
  const values = [parseStrictJson(readFileSync(path, 'utf8'), path)].flat()
  assertRowCount(values.length, path)
  for (const [index, value] of values.entries()) yield { line: index + 1, value }
}

/** Splits only at "\n". node:readline also splits at U+2028, which a JSON string may contain. */
async function* readLines(path: string): AsyncIterable<string> {
  let pending = ''
  for await (const chunk of createReadStream(path, { encoding: 'utf8', highWaterMark: 1 << 18 })) {
    const lines = (chunk as string).split('\n')
    lines[0] = pending + lines[0]
    pending = lines.pop()!
    if (pending.length > MAX_DOCUMENT_MEGABYTES * 1e6)
      throw new ClaimcheckError(
        'DATA_LIMIT_EXCEEDED',
        `${path} has a line of over ${MAX_DOCUMENT_MEGABYTES} MB.`,
      )
    yield* lines
  }
  yield pending
}

export async function* readLargeJsonLines(path: string): AsyncIterable<FileEntry> {
  let line = 0
  for await (const text of readLines(path)) {
    line++
    if (text.trim() === '') continue
    assertRowCount(line, path)
    yield { line, value: parseStrictJson(text, `${path}:${line}`) }
  }
}
