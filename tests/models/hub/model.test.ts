import { hash } from 'node:crypto'
import {
  existsSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  statSync,
  utimesSync,
  writeFileSync,
} from 'node:fs'
import { request } from 'node:http'
import { join } from 'node:path'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { resolveModel } from '../../../harness/models/hub/model.ts'
import { getCommitHash, startFakeHub, startHttpServer, createRepository, writeFiles } from './fake-hub.ts'
import { matchError } from '../../support/match-error.ts'

const FILES = { 'config.json': '{"v":1}', 'tokenizer.json': '{}', 'model.safetensors': 'weights' }
const firstCommit = getCommitHash('first')

describe('a Hub model', () => {
  const name = 'lab/model'

  test('is pinned to the commit that its branch or tag has now', async () => {
    const repository = createRepository(FILES, { second: { 'config.json': '{"v":2}' } })
    const { root } = await startFakeHub({ [name]: repository, old: { movedTo: name } })
    expect((await resolveModel({ name }, root)).ref).toEqual({ name, revision: firstCommit })
    expect((await resolveModel({ name: 'old' }, root)).ref.revision).toBe(firstCommit)
    repository.refs = { main: 'second', 'refs/pr/1': 'first' }
    expect(await (await resolveModel({ name }, root)).read('config.json')).toBe('{"v":2}')
    const pullRequest = await resolveModel({ name, revision: 'refs/pr/1' }, root)
    expect(await pullRequest.read('config.json')).toBe('{"v":1}')
  })

  test("is cached in Python's layout, and then needs no request, even for an absent file", async () => {
    const { root, cache, requests } = await startFakeHub({ [name]: createRepository(FILES) })
    const readFiles = async (revision) => {
      const model = await resolveModel({ name, revision }, root)
      return Promise.all(['config.json', 'config.json', 'absent.json'].map(model.read))
    }
    const texts = await readFiles()
    expect(texts).toEqual(['{"v":1}', '{"v":1}', undefined])
    const getCachePath = (...path) => join(cache, 'models--lab--model', ...path)
    expect(readFileSync(getCachePath('refs/main'), 'utf8')).toBe(firstCommit)
    expect(readdirSync(getCachePath('blobs'))).toEqual([hash('sha1', '{"v":1}')])
    expect(readlinkSync(getCachePath('snapshots', firstCommit, 'config.json'))).toBe(
      `../../blobs/${hash('sha1', '{"v":1}')}`,
    )
    expect(existsSync(getCachePath('.no_exist', firstCommit, 'absent.json'))).toBe(true)
    requests.length = 0
    expect(await readFiles(firstCommit)).toEqual(texts)
    expect(requests).toEqual([])
  })

  test.each([
    ['HF_HUB_OFFLINE is set', () => vi.stubEnv('HF_HUB_OFFLINE', 'true'), matchError('HUB_OFFLINE')],
    ['the Hub is down', (hub) => hub.close(), matchError('HUB_UNREACHABLE', 'ECONNREFUSED')],
  ])('comes from the cache when %s', async (_, disconnect, expectedError) => {
    const hub = await startFakeHub({ [name]: createRepository(FILES) })
    await (await resolveModel({ name }, hub.root)).read('config.json')
    await disconnect(hub)
    hub.requests.length = 0
    const model = await resolveModel({ name }, hub.root)
    expect(await model.read('config.json')).toBe('{"v":1}')
    await expect(model.read('chat_template.jinja')).rejects.toThrow(expectedError)
    await expect(resolveModel({ name: 'lab/other' }, hub.root)).rejects.toThrow(expectedError)
    // An interrupted run may have cached only the tokenizer, so other files must not count as absent.
    const snapshotDirectory = join(hub.cache, 'models--lab--model/snapshots', firstCommit)
    writeFiles(snapshotDirectory, { 'tokenizer.json': '{}' })
    await expect(model.read('generation_config.json')).rejects.toThrow(expectedError)
    writeFiles(snapshotDirectory, { 'model.safetensors': 'weights' })
    vi.stubEnv('HF_HUB_OFFLINE', '1')
    expect(await model.read('chat_template.jinja')).toBeUndefined()
    expect(hub.requests).toEqual([])
  })

  test('is retried after a transient failure, and a persistent failure is not treated as a missing file', async () => {
    const hub = await startFakeHub({ [name]: createRepository(FILES) })
    const model = await resolveModel({ name, revision: firstCommit }, hub.root)
    hub.failures.push(503, 503, 503, 429)
    await expect(model.read('config.json')).rejects.toThrow(matchError('HUB_HTTP_ERROR', 'HTTP 503'))
    expect(await model.read('config.json')).toBe('{"v":1}')
  })

  test.each([
    ['HF_HOME', 'hub'],
    ['HF_HUB_CACHE', ''],
  ])('is cached under %s', async (variable, subdirectory) => {
    const { root } = await startFakeHub({ [name]: createRepository(FILES) })
    vi.stubEnv(variable, join(root, 'elsewhere'))
    await resolveModel({ name }, root)
    expect(readdirSync(join(root, 'elsewhere', subdirectory))).toEqual(['models--lab--model'])
  })

  test('that is gated uses the token file or HF_TOKEN, and sends the token to no other host', async () => {
    const { root, storage } = await startFakeHub({ [name]: createRepository(FILES, { token: 'hf_right' }) })
    await expect(resolveModel({ name }, root)).rejects.toThrow(matchError('GATED_REPOSITORY', 'set HF_TOKEN'))
    writeFiles(root, { 'cache/huggingface/token': 'hf_right\n' })
    expect(await (await resolveModel({ name }, root)).read('model.safetensors')).toBe('weights')
    expect(storage.map(({ headers }) => headers.authorization)).toEqual([undefined])
    vi.stubEnv('HF_TOKEN', 'hf_wrong')
    await expect(resolveModel({ name }, root)).rejects.toThrow(
      matchError('GATED_REPOSITORY', 'check that your token'),
    )
  })

  test('is fetched through HTTP_PROXY', async () => {
    const { root, url } = await startFakeHub({ [name]: createRepository(FILES) })
    const forwarded = []
    const proxy = await startHttpServer(({ url: requested, method, headers }, response) => {
      forwarded.push(new URL(requested).origin)
      request(requested, { method, headers }, (upstreamResponse) =>
        upstreamResponse.pipe(response.writeHead(upstreamResponse.statusCode, upstreamResponse.headers)),
      ).end()
    })
    vi.stubEnv('HTTP_PROXY', proxy.url)
    expect((await resolveModel({ name }, root)).ref.revision).toBe(firstCommit)
    expect(forwarded).toContain(url)
  })

  test.each([
    [{ name: 'lab/typo' }, matchError('MODEL_NOT_FOUND', /"lab\/typo".*HTTP 401/)],
    [{ name, revision: 'v9' }, matchError('REVISION_NOT_FOUND', '"v9"')],
    [{ name, revision: '../main' }, matchError('INVALID_REVISION', '"../main"')],
    [{ name: './missing' }, matchError('MODEL_NOT_FOUND', /"\.\/missing".*claimcheck-hub-.*missing/)],
  ])('that does not exist is an error: %j', async (requested, expectedError) => {
    const { root } = await startFakeHub({ [name]: createRepository(FILES) })
    await expect(resolveModel(requested, root)).rejects.toThrow(expectedError)
  })
})

describe('a local model directory', () => {
  const resolveRevision = async (name, root) => (await resolveModel({ name }, root)).ref.revision

  test('takes precedence over a Hub id, and has the same revision as its copy', async () => {
    const { root, requests } = await startFakeHub()
    writeFiles(join(root, 'lab/model'), FILES)
    writeFiles(join(root, 'copy'), { ...FILES, 'README.md': 'Notes', 'optimizer.pt': 'state' })
    const model = await resolveModel({ name: 'lab/model' }, root)
    expect(model.ref).toEqual({
      name: join(root, 'lab/model'),
      revision: await resolveRevision('copy', root),
    })
    expect([await model.read('config.json'), await model.read('absent')]).toEqual(['{"v":1}', undefined])
    expect((await resolveModel(model.ref, root)).ref).toEqual(model.ref)
    await expect(resolveModel({ name: 'copy', revision: 'main' }, root)).rejects.toThrow(
      matchError('INVALID_REVISION', '"main"'),
    )
    expect(requests).toEqual([])
  })

  test.each([
    ...Object.keys(FILES),
    'chat_template.jinja',
    'tokenizer_config.json',
    'generation_config.json',
  ])('has a new revision when %s is overwritten with its size and time kept', async (file) => {
    const { root } = await startFakeHub()
    const path = join(writeFiles(join(root, 'model'), { ...FILES, [file]: 'one' }), file)
    utimesSync(path, 1, 1)
    vi.setSystemTime(Date.now() + 60_000)
    onTestFinished(() => void vi.useRealTimers())
    const [before, { ctimeMs }] = [await resolveRevision('model', root), statSync(path)]
    do {
      writeFileSync(path, 'two')
      utimesSync(path, 1, 1)
    } while (statSync(path).ctimeMs === ctimeMs)
    expect(await resolveRevision('model', root)).not.toBe(before)
  })

  test('caches file digests, unless the timestamps are too recent to detect a later write', async () => {
    const { root } = await startFakeHub()
    const digestCacheDirectory = join(root, 'cache/claimcheck/digests')
    writeFiles(join(root, 'model'), FILES)
    onTestFinished(() => void vi.useRealTimers())
    vi.setSystemTime(statSync(join(root, 'model/config.json')).ctimeMs)
    const revision = await resolveRevision('model', root)
    expect(existsSync(digestCacheDirectory)).toBe(false)
    vi.setSystemTime(Date.now() + 60_000)
    expect(await resolveRevision('model', root)).toBe(revision)
    for (const entry of readdirSync(digestCacheDirectory))
      writeFileSync(join(digestCacheDirectory, entry), '0'.repeat(64))
    expect(await resolveRevision('model', root)).not.toBe(revision)
  })

  test('that is not a model is an error that names the cause', async () => {
    const { root } = await startFakeHub()
    writeFiles(root, { 'lora/adapter_config.json': '{}' })
    await expect(resolveRevision('lora', root)).rejects.toThrow(
      matchError('NOT_A_MODEL', 'contains an adapter'),
    )
    await expect(resolveRevision('lora/adapter_config.json', root)).rejects.toThrow(
      matchError('MODEL_NOT_FOUND', 'adapter_config.json is a file'),
    )
  })
})
