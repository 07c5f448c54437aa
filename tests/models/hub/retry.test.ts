import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { resolveAdapter } from '../../../harness/models/hub/adapter.ts'
import { resolveModel } from '../../../harness/models/hub/model.ts'
import { getRetryDelayMs } from '../../../harness/models/hub/retry-delay.ts'
import { getCommitHash, startFakeHub } from './fake-hub.ts'
import { matchError } from '../../support/match-error.ts'

const createFiles = (weights) => ({
  'config.json': '{}',
  'adapter_config.json': '{"peft_type": "LORA"}',
  'adapter_model.safetensors': weights,
})

/** Creates a repository whose cached commit is no longer the head of main. */
async function createStaleCache() {
  const repository = { refs: { main: 'old' }, old: createFiles('old'), new: createFiles('new') }
  const hub = await startFakeHub({ 'lab/repository': repository })
  const getAdapterCommit = async (revision) =>
    (await resolveAdapter({ source: 'lab/repository', revision }, hub.root)).directory.slice(-40)
  const getModelCommit = async () => (await resolveModel({ name: 'lab/repository' }, hub.root)).ref.revision
  await getAdapterCommit()
  repository.refs.main = 'new'
  hub.requests.length = 0
  return { hub, getAdapterCommit, getModelCommit }
}

describe('with a stale commit in the cache', () => {
  test.each([
    [429, 'getAdapterCommit'],
    [520, 'getAdapterCommit'],
    [503, 'getModelCommit'],
  ])('a persistent HTTP %i is an error in %s', async (status, resolver) => {
    const cache = await createStaleCache()
    cache.hub.failures.push(status, status, status)
    await expect(cache[resolver]()).rejects.toThrow(
      matchError('HUB_HTTP_ERROR', new RegExp(`HTTP ${status}.* 3 attempts`)),
    )
  })

  test('the retry waits for the RateLimit reset, and gets the new commit', async () => {
    const { hub, getAdapterCommit } = await createStaleCache()
    hub.failures.push([429, { ratelimit: '"resolvers";r=0;t=1' }])
    const startMs = performance.now()
    expect(await getAdapterCommit()).toBe(getCommitHash('new'))
    expect(performance.now() - startMs).toBeGreaterThan(990)
  })

  test('a delay above the limit is an error, with no retry', async () => {
    const { hub, getAdapterCommit } = await createStaleCache()
    hub.failures.push([429, { 'retry-after': '3600' }])
    await expect(getAdapterCommit()).rejects.toThrow(matchError('HUB_HTTP_ERROR', '3600 s'))
    expect(hub.requests).toHaveLength(1)
  })

  test('an unreachable Hub is an error for an adapter, unless it is pinned or HF_HUB_OFFLINE is set', async () => {
    const { hub, getAdapterCommit } = await createStaleCache()
    await hub.close()
    await expect(getAdapterCommit()).rejects.toThrow(
      matchError('HUB_UNREACHABLE', new RegExp(`ECONNREFUSED.*${getCommitHash('old')}`)),
    )
    expect(await getAdapterCommit(getCommitHash('old'))).toBe(getCommitHash('old'))
    vi.stubEnv('HF_HUB_OFFLINE', '1')
    expect(await getAdapterCommit()).toBe(getCommitHash('old'))
  })

  test('an unreachable Hub gives the cached commit of a model, with a warning', async () => {
    const { hub, getModelCommit } = await createStaleCache()
    const warn = vi.spyOn(console, 'warn').mockImplementation(() => {})
    onTestFinished(() => warn.mockRestore())
    await hub.close()
    expect(await getModelCommit()).toBe(getCommitHash('old'))
    expect(warn).toHaveBeenCalledExactlyOnceWith(expect.stringContaining(getCommitHash('old')))
  })
})

test.each([
  [429, { ratelimit: '"api";r=0;t=55' }, 0, 55_000],
  [429, { ratelimit: '"day";r=900;t=80000, "burst"; r=0; t=7' }, 0, 7000],
  [429, { ratelimit: '"api";r=0;t=2', 'retry-after': '9' }, 0, 9000],
  [503, { ratelimit: '"api";r=499;t=290' }, 0, 250],
  [503, { 'retry-after': 'Thu, 01 Jan 1970 00:00:30 GMT' }, 0, 30_000],
  [429, { ratelimit: 'malformed', 'retry-after': 'soon' }, 1, 500],
])('the delay for HTTP %i with %j at retry %i is %i ms', (status, headers, retryCount, expectedMs) => {
  vi.setSystemTime(0)
  onTestFinished(() => void vi.useRealTimers())
  expect(getRetryDelayMs(status, (name) => headers[name], retryCount)).toBe(expectedMs)
})
