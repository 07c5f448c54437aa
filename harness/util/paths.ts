import { createRequire } from 'node:module'
import { homedir } from 'node:os'
import { dirname, join } from 'node:path'

/** The directory that contains claimcheck's package.json, both in the source tree and in the build. */
export const packageRoot: string = dirname(createRequire(import.meta.url).resolve('claimcheck/package.json'))

export const getUserCacheDirectory = (): string => process.env.XDG_CACHE_HOME || join(homedir(), '.cache')
