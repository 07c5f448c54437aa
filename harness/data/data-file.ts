import { isUtf8 } from 'node:buffer'
import { accessSync, constants, readFileSync, type Stats, statSync } from 'node:fs'
import { createRequire } from 'node:module'
import { resolve } from 'node:path'
import type * as Encoding from '@exodus/bytes/encoding-lite.js'
import type { ErrorCode } from '../util/error-codes.ts'
import { ClaimcheckError, getErrorMessage } from '../util/errors.ts'
import { escapeForLog } from '../util/text.ts'

const MAX_MEGABYTES = 100
const MAX_ROWS = 1_000_000

/** Loads a parser library on first use, because every spec imports the readers and few call them. */
export const requireModule: NodeJS.Require = createRequire(import.meta.url)

/** One row of a data file: a JSON value, a table row or a line of text. */
export interface FileEntry {
  line: number
  value: unknown
  /** Set for a table row, whose cells are all strings. */
  delimiter?: string
}

export const createLineError = (
  path: string,
  line: number,
  code: ErrorCode,
  cause: string,
): ClaimcheckError => new ClaimcheckError(code, `${path}:${line}: ${cause}`)

export type ThrowLineError = (code: ErrorCode, cause: string) => never

export const createLineErrorThrower =
  (path: string, line: number): ThrowLineError =>
  (code, cause) => {
    throw createLineError(path, line, code, cause)
  }

export const warnAboutFile = (path: string, message: string): void =>
  console.warn(escapeForLog(`${path}: ${message}`))

export const addEntry = (entries: FileEntry[], entry: FileEntry, path: string): void =>
  assertRowCount(entries.push(entry), path)

export function assertRowCount(rowCount: number, path: string): void {
  if (rowCount <= MAX_ROWS) return
  throw new ClaimcheckError(
    'DATA_LIMIT_EXCEEDED',
    `${path} exceeds the limit of ${MAX_ROWS.toLocaleString('en-US')} rows per file.`,
  )
}

/** Formats a value for an error message, as JSON of at most 60 characters. */
export function formatValuePreview(value: unknown): string {
  const text = JSON.stringify(value) ?? 'nothing'
  return text.length > 60 ? `${text.slice(0, 59)}…` : text
}

export function countNewlines(text: string, start: number, end: number): number {
  let count = 0
  for (let index = start; index < end; index++) if (text.charCodeAt(index) === 10) count++
  return count
}

const readListeners = new Set<(absolutePath: string) => void>()

/** Calls `listener` before each attempt to read a data file. */
export const addFileReadListener = (listener: (absolutePath: string) => void): void =>
  void readListeners.add(listener)

/** Decodes the content of the file at `path`, and normalizes its line endings to `\n`. */
export function decodeText(bytes: Buffer, path: string): string {
  const text = (requireModule('@exodus/bytes/encoding-lite.js') as typeof Encoding)
    .legacyHookDecode(bytes)
    .replace(/\r\n?/g, '\n')
    // Concatenated files keep their byte-order marks.
    .replace(/(?<=^|\n)\ufeff/g, '')
  // oxlint-disable-next-line no-control-regex -- A NUL indicates a binary file, or UTF-16 with no byte-order mark.
  const invalidIndex = text.search(isUtf8(bytes) ? /\0/ : /[\0\ufffd]/)
  if (invalidIndex < 0) return text
  const cause = text[invalidIndex] === '\0' ? 'contains a NUL byte' : 'is not valid UTF-8'
  const advice = 'Save the file as UTF-8 (in Excel, "CSV UTF-8").'
  const line = 1 + countNewlines(text, 0, invalidIndex)
  throw createLineError(path, line, 'INVALID_TEXT_ENCODING', `the line ${cause}. ${advice}`)
}

export const readText = (path: string): string => decodeText(readBytes(path), path)

export function readBytes(path: string): Buffer {
  statDataFile(path, MAX_MEGABYTES)
  return readFileSync(path)
}

/** Throws unless `path` is a readable file of at most `maxMegabytes`. */
export function statDataFile(path: string, maxMegabytes: number): Stats {
  for (const listener of readListeners) listener(resolve(path))
  const throwReadError = (cause: string, code: ErrorCode = 'UNREADABLE_DATA_FILE'): never => {
    throw new ClaimcheckError(code, `${path} ${cause}.`)
  }
  try {
    const stats =
      statSync(path, { throwIfNoEntry: false }) ??
      throwReadError(`does not exist (resolved to ${resolve(path)})`)
    if (!stats.isFile()) throwReadError('is not a file')
    if (stats.size > maxMegabytes * 1e6)
      throwReadError(`exceeds the limit of ${maxMegabytes} MB per file`, 'DATA_LIMIT_EXCEEDED')
    accessSync(path, constants.R_OK)
    return stats
  } catch (error) {
    if (error instanceof ClaimcheckError) throw error
    return throwReadError(`cannot be read: ${getErrorMessage(error)}`)
  }
}
