import { hash } from 'node:crypto'
import { join } from 'node:path'
import { computeFileDigest } from './digest.ts'

/** The files of a PEFT directory that affect its scores. */
export const ADAPTER_FILES = ['adapter_config.json', 'adapter_model.safetensors'] as const

/** Returns the SHA-256 of the concatenated hexadecimal SHA-256 digests of `ADAPTER_FILES`. */
export async function computeAdapterDigest(directory: string): Promise<string> {
  const digests = await Promise.all(ADAPTER_FILES.map((file) => computeFileDigest(join(directory, file))))
  return hash('sha256', digests.join(''))
}
