import { readFileSync } from 'node:fs'
import { mkdir } from 'node:fs/promises'
import { dirname } from 'node:path'
import { ClaimcheckError, getErrorMessage } from './errors.ts'

export function readJson(path: string): unknown {
  try {
    return JSON.parse(new TextDecoder().decode(readFileSync(path)))
  } catch (error) {
    throw new ClaimcheckError('UNREADABLE_JSON_FILE', `Cannot read ${path}: ${getErrorMessage(error)}`)
  }
}

/** Replaces the file atomically, so that a failed write leaves the previous content. */
export async function writeFileAtomically(path: string, text: string): Promise<void> {
  const { default: writeAtomically } = await import('write-file-atomic')
  await mkdir(dirname(path), { recursive: true })
  await writeAtomically(path, text)
}
