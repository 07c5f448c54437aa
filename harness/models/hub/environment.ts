import { readFile } from 'node:fs/promises'
import { homedir } from 'node:os'
import { join } from 'node:path'
import { getUserCacheDirectory } from '../../util/paths.ts'

// The environment variables of Python's huggingface_hub, with its defaults. They are read on every call.

const isEnabled = (value = ''): boolean => /^(1|on|yes|true)$/i.test(value)
const getHubHome = (): string =>
  expandHome(process.env.HF_HOME || join(getUserCacheDirectory(), 'huggingface'))

export const expandHome = (path: string): string => path.replace(/^~(?=$|[/\\])/, homedir)

export const getHubEndpoint = (): string =>
  (process.env.HF_ENDPOINT || 'https://huggingface.co').replace(/\/+$/, '')

export const getHubCacheDirectory = (): string =>
  expandHome(process.env.HF_HUB_CACHE || process.env.HUGGINGFACE_HUB_CACHE || join(getHubHome(), 'hub'))

export const isOffline = (): boolean =>
  isEnabled(process.env.HF_HUB_OFFLINE || process.env.TRANSFORMERS_OFFLINE)

const MAX_TIMER_MS = 2 ** 31 - 1
const TIMEOUT_VARIABLES = ['HF_HUB_ETAG_TIMEOUT', 'HF_HUB_DOWNLOAD_TIMEOUT'] as const

export function getTimeoutMs(variable: (typeof TIMEOUT_VARIABLES)[number]): number {
  return Math.min(1000 * (Number(process.env[variable]) || 10), MAX_TIMER_MS)
}

/** Returns the timeouts for Python's Hub client, which requires whole seconds and overflows above `MAX_TIMER_MS`. */
export const getPythonTimeoutVariables = (): Record<string, string> =>
  Object.fromEntries(
    TIMEOUT_VARIABLES.map((name) => [name, String(Math.floor(getTimeoutMs(name) / 1000) || 1)]),
  )

export async function readHubToken(): Promise<string | undefined> {
  const { HF_TOKEN, HUGGING_FACE_HUB_TOKEN, HF_TOKEN_PATH, HF_HUB_DISABLE_IMPLICIT_TOKEN } = process.env
  if (isEnabled(HF_HUB_DISABLE_IMPLICIT_TOKEN)) return undefined
  const tokenPath = expandHome(HF_TOKEN_PATH || join(getHubHome(), 'token'))
  const token = HF_TOKEN || HUGGING_FACE_HUB_TOKEN || (await readFile(tokenPath, 'utf8').catch(() => ''))
  return token.trim() || undefined
}
