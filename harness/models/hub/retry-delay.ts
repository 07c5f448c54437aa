export const MAX_RETRIES = 2

/** The Hub's rate-limit window is five minutes, so this covers any one window. */
export const MAX_TOTAL_DELAY_MS = 310_000

const INITIAL_BACKOFF_MS = 250

/** Returns the maximum of the delays given by RateLimit, Retry-After and exponential backoff. */
export function getRetryDelayMs(
  statusCode: number,
  getHeader: (name: string) => string | undefined,
  retryCount: number,
): number {
  // Every response may carry RateLimit, such as `"resolvers";r=0;t=55`. Its reset time applies only to a 429.
  const policies = statusCode === 429 ? (getHeader('ratelimit')?.split(',') ?? []) : []
  const exhausted = policies.filter((policy) => /;\s*r\s*=\s*0\b/.test(policy))
  const resetDelays = (exhausted.length > 0 ? exhausted : policies).map(
    (policy) => 1000 * Number(/;\s*t\s*=\s*(\d+)/.exec(policy)?.[1]),
  )
  const retryAfter = getHeader('retry-after')?.trim() ?? ''
  const retryAfterMs = /^\d+(\.\d+)?$/.test(retryAfter)
    ? 1000 * Number(retryAfter)
    : Date.parse(retryAfter) - Date.now()
  return Math.max(
    INITIAL_BACKOFF_MS * 2 ** retryCount,
    ...[...resetDelays, retryAfterMs].filter((delayMs) => !Number.isNaN(delayMs)),
  )
}
