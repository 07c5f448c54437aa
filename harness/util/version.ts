import * as z from 'zod'
import manifest from '../../package.json' with { type: 'json' }
import { parseWithSchema, ClaimcheckError } from './errors.ts'

export const VERSION: string = manifest.version

/** Throws if `data` has another format, or a version above `maxVersion`. */
export function assertFormatVersion(data: unknown, format: string, maxVersion: number, path: string): void {
  const { version } = parseWithSchema(
    z.object({ format: z.literal(format), version: z.int() }),
    data,
    path,
    'INVALID_FILE_FORMAT',
  )
  if (version > maxVersion) {
    throw new ClaimcheckError(
      'UNSUPPORTED_FORMAT_VERSION',
      `${path} has format version ${version}, and claimcheck ${VERSION} reads up to ${maxVersion}. Upgrade claimcheck to open it.`,
    )
  }
}
