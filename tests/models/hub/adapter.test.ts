import { readdirSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test, vi } from 'vitest'
import { computeAdapterDigest } from '../../../harness/util/adapter-digest.ts'
import { resolveAdapter } from '../../../harness/models/hub/adapter.ts'
import { getCommitHash, startFakeHub, createRepository, writeFiles } from './fake-hub.ts'
import { matchError } from '../../support/match-error.ts'

const CONFIG = {
  peft_type: 'LORA',
  task_type: 'CAUSAL_LM',
  base_model_name_or_path: 'lab/chat',
  revision: null,
}
const createAdapterFiles = (config = {}, weights = 'adapter_model.safetensors') => ({
  'adapter_config.json': JSON.stringify({ ...CONFIG, ...config }),
  [weights]: 'lora',
})

describe('an adapter', () => {
  test('has one digest on disk and on the Hub, and a new one when overwritten', async () => {
    const nestedFiles = Object.fromEntries(
      Object.entries(createAdapterFiles()).map(([file, text]) => [`runs/a b/${file}`, text]),
    )
    const { root } = await startFakeHub({ 'lab/lora': { refs: { v1: 'first' }, first: nestedFiles } })
    const directory = writeFiles(join(root, 'out'), createAdapterFiles())
    const local = await resolveAdapter({ source: 'out' }, root)
    expect(local).toEqual({
      directory,
      digest: await computeAdapterDigest(directory),
      baseModel: 'lab/chat',
      config: CONFIG,
      read: expect.any(Function),
    })
    const remote = await resolveAdapter(
      { source: 'lab/lora', revision: 'v1', subfolder: './runs/a b/' },
      root,
    )
    expect(remote).toEqual({
      ...local,
      read: expect.any(Function),
      directory: expect.stringContaining(join(getCommitHash('first'), 'runs/a b')),
    })
    writeFiles(directory, { 'adapter_model.safetensors': 'LORA' })
    expect((await resolveAdapter({ source: 'out' }, root)).digest).not.toBe(local.digest)
  })

  test.each([
    [createAdapterFiles({}, 'adapter_model.bin'), matchError('PICKLED_ADAPTER', 'adapter_model.bin')],
    [createAdapterFiles({}, 'README.md'), matchError('MISSING_ADAPTER_WEIGHTS', 'adapter_model.safetensors')],
    [
      createAdapterFiles({ peft_type: 'PROMPT_TUNING' }),
      matchError('UNSUPPORTED_ADAPTER_TYPE', 'PROMPT_TUNING'),
    ],
    [createAdapterFiles({ task_type: 'SEQ_CLS' }), matchError('UNSUPPORTED_ADAPTER_TYPE', 'SEQ_CLS')],
    [{ 'adapter_config.json': '{' }, matchError('UNREADABLE_MODEL_FILE', 'adapter_config.json')],
    [{ 'adapter_config.json': 'null' }, matchError('UNSUPPORTED_ADAPTER_TYPE', /peft_type .* missing/)],
    [{ 'config.json': '{}' }, matchError('NOT_AN_ADAPTER')],
  ])('is rejected before any weights are downloaded: %j', async (files, expectedError) => {
    const { root, storage } = await startFakeHub({ 'lab/lora': createRepository(files) })
    writeFiles(join(root, 'out'), files)
    for (const source of ['out', 'lab/lora'])
      await expect(resolveAdapter({ source }, root)).rejects.toThrow(expectedError)
    expect(storage.filter(({ method }) => method === 'GET')).toEqual([])
  })

  test('is resolved from `subfolder`, which must be inside the source', async () => {
    const { root } = await startFakeHub()
    writeFiles(join(root, 'out/checkpoint-9'), createAdapterFiles())
    const resolveWithOptions = (options) => resolveAdapter({ source: 'out', ...options }, root)
    await expect(resolveWithOptions()).rejects.toThrow(matchError('NOT_AN_ADAPTER', 'checkpoint-9'))
    await expect(resolveWithOptions({ subfolder: '../out' })).rejects.toThrow(
      matchError('INVALID_SUBFOLDER', '"../out"'),
    )
    await expect(resolveWithOptions({ revision: 'main' })).rejects.toThrow(
      matchError('INVALID_REVISION', '"main"'),
    )
    expect((await resolveWithOptions({ subfolder: 'checkpoint-9' })).baseModel).toBe('lab/chat')
  })

  test('with a corrupt download is not cached', async () => {
    const hub = await startFakeHub({ 'lab/lora': createRepository(createAdapterFiles()) })
    hub.corruptSuffix = '!'
    await expect(resolveAdapter({ source: 'lab/lora' }, hub.root)).rejects.toThrow(
      matchError('CORRUPT_DOWNLOAD', 'adapter_model.safetensors'),
    )
    expect(readdirSync(join(hub.cache, 'models--lab--lora/blobs'))).toHaveLength(1)
    hub.corruptSuffix = ''
    expect((await resolveAdapter({ source: 'lab/lora' }, hub.root)).baseModel).toBe('lab/chat')
  })
})

describe("an adapter's optional file", () => {
  const TEMPLATE = 'chat_template.jinja'
  const FILES = { ...createAdapterFiles(), 'tokenizer.json': '{}', [TEMPLATE]: 'template' }

  test.each(['out', 'lab/lora'])('is read from %s, or is absent', async (source) => {
    const { root } = await startFakeHub({ 'lab/lora': createRepository(FILES) })
    writeFiles(join(root, 'out'), FILES)
    const { read } = await resolveAdapter({ source }, root)
    expect([await read(TEMPLATE), await read('absent.json')]).toEqual(['template', undefined])
  })

  test.each([
    ['HTTP 503', 'HUB_HTTP_ERROR', (hub) => hub.failures.push(503, 503, 503)],
    ['HTTP 400', 'HUB_HTTP_ERROR', (hub) => hub.failures.push(400)],
    ['ECONNREFUSED', 'HUB_UNREACHABLE', (hub) => hub.close()],
    ['HF_HUB_OFFLINE', 'HUB_OFFLINE', () => vi.stubEnv('HF_HUB_OFFLINE', '1')],
  ])('is an error, not absent, after %s', async (cause, code, injectFault) => {
    const hub = await startFakeHub({ 'lab/lora': createRepository(FILES) })
    const { read } = await resolveAdapter({ source: 'lab/lora' }, hub.root)
    await read('tokenizer.json')
    await injectFault(hub)
    await expect(read(TEMPLATE)).rejects.toThrow(matchError(code, cause))
  })

  test('is absent offline if the cached file list omits it', async () => {
    const hub = await startFakeHub({ 'lab/lora': createRepository(FILES) })
    const { read } = await resolveAdapter({ source: 'lab/lora' }, hub.root)
    writeFiles(join(hub.cache, 'models--lab--lora'), {
      [`trees/${getCommitHash('first')}.json`]: JSON.stringify({ format_version: 1, files: FILES }),
      [`snapshots/${getCommitHash('first')}/.gitattributes`]: '',
    })
    vi.stubEnv('HF_HUB_OFFLINE', '1')
    expect(await read('absent.json')).toBeUndefined()
    await expect(read(TEMPLATE)).rejects.toThrow(matchError('HUB_OFFLINE', TEMPLATE))
  })

  test('is absent offline if the whole repository was downloaded without it', async () => {
    const hub = await startFakeHub({ 'lab/lora': createRepository(createAdapterFiles()) })
    const { read, directory } = await resolveAdapter({ source: 'lab/lora' }, hub.root)
    writeFiles(directory, { '.gitattributes': '' })
    vi.stubEnv('HF_HUB_OFFLINE', '1')
    expect(await read(TEMPLATE)).toBeUndefined()
  })

  test('that is a broken symbolic link is an error', async () => {
    const { root } = await startFakeHub()
    symlinkSync('deleted-blob', join(writeFiles(join(root, 'out'), createAdapterFiles()), TEMPLATE))
    const { read } = await resolveAdapter({ source: 'out' }, root)
    await expect(read(TEMPLATE)).rejects.toThrow(matchError('UNREADABLE_MODEL_FILE', TEMPLATE))
  })
})
