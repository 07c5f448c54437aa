import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { afterAll } from 'vitest'

/** Returns a function that writes a file into a temporary directory and returns its path. */
export function createTempFileWriter() {
  const directory = mkdtempSync(join(tmpdir(), 'claimcheck-data-'))
  afterAll(() => rmSync(directory, { recursive: true }))
  return (name, content) => {
    writeFileSync(join(directory, name), content)
    return join(directory, name)
  }
}

export const toJsonLines = (...values) => values.map((value) => `${JSON.stringify(value)}\n`).join('')

export const encodeUtf16 = (text) => Buffer.from(`\ufeff${text}`, 'utf16le')
