import { join } from 'node:path'
import { expect, test } from 'vitest'
import { assertSameBase } from '../../../harness/models/hub/adapter.ts'
import { resolveModel } from '../../../harness/models/hub/model.ts'
import { getCommitHash, startFakeHub, createRepository, writeFiles } from './fake-hub.ts'
import { matchError } from '../../support/match-error.ts'

const ARRAY_TYPES = { F32: Float32Array, F16: Float16Array, U8: Uint8Array }
const QUERY = 'model.layers.0.self_attn.q_proj.weight'
const NORM = 'model.norm.weight'
const WEIGHTS = { [QUERY]: [0.11, -0.52, 0.33], [NORM]: [1.01, 0.97, 1.2] }

/** Returns the files of a model. Each tensor is an array of values, or `{ dtype, values }`. */
function createModel(tensors, { dtype: defaultDtype = 'F32', ...config } = {}) {
  const [header, chunks] = [{}, []]
  let offset = 0
  for (const [name, tensor] of Object.entries(tensors)) {
    const { dtype, values } = Array.isArray(tensor) ? { dtype: defaultDtype, values: tensor } : tensor
    const bytes = Buffer.from(ARRAY_TYPES[dtype].from(values).buffer)
    header[name] = { dtype, shape: [values.length], data_offsets: [offset, (offset += bytes.length)] }
    chunks.push(bytes)
  }
  const headerBytes = Buffer.from(JSON.stringify(header))
  const headerLength = Buffer.from(BigUint64Array.of(BigInt(headerBytes.length)).buffer)
  return {
    'config.json': JSON.stringify({ model_type: 'llama', ...config }),
    'model.safetensors': Buffer.concat([headerLength, headerBytes, ...chunks]),
  }
}

const ORIGINAL = createModel(WEIGHTS)
// The change is smaller than float16's rounding error.
const MERGED = createModel({ ...WEIGHTS, [QUERY]: [0.11, -0.52001, 0.33] })
const QUANTIZED_QUERY = { [QUERY]: { dtype: 'U8', values: [7, 9] }, [`${QUERY}.absmax`]: [0.52] }

async function createHub() {
  const hub = await startFakeHub({
    'lab/chat-1B': createRepository(ORIGINAL, { retrained: MERGED, reworded: ORIGINAL }),
    'mirror/same': createRepository(ORIGINAL),
    'rival/chat-1B': createRepository(MERGED),
    'packer/chat-1B-bnb-4bit': createRepository(createModel({ ...WEIGHTS, ...QUANTIZED_QUERY })),
    'rival/chat-1B-bnb-4bit': createRepository(createModel({ [NORM]: [1, 1, 1], ...QUANTIZED_QUERY })),
  })
  const directories = {
    copy: ORIGINAL,
    'a/final': ORIGINAL,
    'b/final': MERGED,
    resaved: createModel({ ...WEIGHTS, 'lm_head.weight': [1] }, { dtype: 'F16' }),
    renamed: createModel({ [QUERY.slice(6)]: WEIGHTS[QUERY], [NORM.slice(6)]: WEIGHTS[NORM] }),
    pruned: createModel({ [NORM]: WEIGHTS[NORM] }),
    'tuned/chat-1B': MERGED,
    'tuned/half': createModel({ ...WEIGHTS, [QUERY]: [0.11, -0.53, 0.33] }, { dtype: 'F16' }),
    'tuned/records-origin': { ...MERGED, 'config.json': '{"_name_or_path": "lab/chat-1B"}' },
    'tiny-llama': ORIGINAL,
  }
  for (const [directory, files] of Object.entries(directories)) writeFiles(join(hub.root, directory), files)
  const matchBase = async (baseModel, name, { baseRevision, assumeBase } = {}) =>
    assertSameBase({ baseModel, baseRevision }, await resolveModel({ name }, hub.root), hub.root, {
      assumeBase,
    })
  return { hub, matchBase }
}

test.each([
  [undefined, 'lab/chat-1B'],
  ['Lab/Chat-1B', 'lab/chat-1B'],
  ['lab/chat-1B', 'lab/chat-1B', getCommitHash('reworded')],
  ['mirror/same', 'lab/chat-1B'],
  [`/elsewhere/hub/models--lab--chat-1B/snapshots/${getCommitHash('first')}`, 'lab/chat-1B'],
  ['lab/chat-1B', 'copy'],
  ['./copy', 'lab/chat-1B'],
  ['a/final', 'copy'],
  ['lab/chat-1B', 'resaved'],
  ['resaved', 'lab/chat-1B'],
  ['lab/chat-1B', 'renamed'],
])('%s is verified to be %s, with no download of weights', async (baseModel, name, baseRevision) => {
  const { hub, matchBase } = await createHub()
  expect(await matchBase(baseModel, name, { baseRevision })).toEqual({})
  expect(hub.storage.filter(({ method, headers }) => method === 'GET' && !headers.range)).toEqual([])
})

test.each([
  ['rival/chat-1B', 'lab/chat-1B', matchError('BASE_MODEL_MISMATCH', 'layers.0')],
  ['lab/chat-1B', 'lab/chat-1B', matchError('BASE_MODEL_MISMATCH', 'layers.0'), getCommitHash('retrained')],
  ['lab/chat-1B', 'tuned/chat-1B', matchError('BASE_MODEL_MISMATCH', 'layers.0')],
  ['tuned/chat-1B', 'lab/chat-1B', matchError('BASE_MODEL_MISMATCH', 'layers.0')],
  ['lab/chat-1B', 'tuned/half', matchError('BASE_MODEL_MISMATCH', 'layers.0')],
  ['lab/chat-1B', 'tuned/records-origin', matchError('BASE_MODEL_MISMATCH', 'layers.0')],
  ['lab/chat-1B', 'pruned', matchError('BASE_MODEL_MISMATCH', 'layers.0')],
  ['a/final', 'b/final', matchError('BASE_MODEL_MISMATCH', 'layers.0')],
  ['private/chat-1B', 'lab/chat-1B', matchError('BASE_MODEL_UNVERIFIED')],
  ['private/chat-1B', 'tuned/chat-1B', matchError('BASE_MODEL_UNVERIFIED')],
  ['/elsewhere/run-3/final', 'a/final', matchError('BASE_MODEL_UNVERIFIED')],
  ['/elsewhere/base-1B', 'lab/chat-1B', matchError('BASE_MODEL_UNVERIFIED')],
  ['rival/chat-1B-bnb-4bit', 'lab/chat-1B', matchError('BASE_MODEL_MISMATCH', 'norm.weight')],
  ['packer/chat-1B-bnb-4bit', 'b/final', matchError('BASE_MODEL_MISMATCH', 'named chat-1b')],
])(
  '%s is rejected as %s, unless assumeBase names it',
  async (baseModel, name, expectedError, baseRevision) => {
    const { matchBase } = await createHub()
    for (const assumeBase of [undefined, 'another/name'])
      await expect(matchBase(baseModel, name, { baseRevision, assumeBase })).rejects.toThrow(expectedError)
    expect(await matchBase(baseModel, name, { baseRevision, assumeBase: baseModel })).toMatchObject({
      assumedBase: baseModel,
    })
  },
)

test.runIf(process.platform === 'linux')('directories whose names differ in case are compared', async () => {
  const { hub, matchBase } = await createHub()
  writeFiles(join(hub.root, 'Copy'), MERGED)
  await expect(matchBase('Copy', 'copy')).rejects.toThrow(matchError('BASE_MODEL_MISMATCH', 'layers.0'))
})

test.each([
  ['/elsewhere/models/chat-1B/', 'lab/chat-1B'],
  ['D:\\models\\tiny-llama', 'tiny-llama'],
])('%s, on another machine, is reported as assumed to be %s', async (baseModel, name) => {
  const { matchBase } = await createHub()
  expect(await matchBase(baseModel, name)).toEqual({ assumedBase: baseModel })
})

test('a quantised base is reported, and as assumed if it cannot be read', async () => {
  const { matchBase } = await createHub()
  const [readable, unreadable] = ['packer/chat-1B-bnb-4bit', 'private/chat-1B-unsloth-bnb-4bit']
  expect(await matchBase(readable, 'lab/chat-1B')).toEqual({ quantizedBase: readable })
  expect(await matchBase(readable, readable)).toEqual({})
  expect(await matchBase(unreadable, 'lab/chat-1B')).toEqual({
    quantizedBase: unreadable,
    assumedBase: unreadable,
  })
})

test('a Hub outage is an error, not an assumed base', async () => {
  const { hub, matchBase } = await createHub()
  hub.failures.push(503, 503, 503)
  await expect(matchBase('rival/chat-1B-bnb-4bit', 'tuned/chat-1B')).rejects.toThrow(
    matchError('BASE_MODEL_UNVERIFIED', 'HTTP 503'),
  )
})

test('a match is cached until the weights change', async () => {
  const { hub, matchBase } = await createHub()
  await matchBase('lab/chat-1B', 'resaved')
  hub.storage.length = 0
  await matchBase('lab/chat-1B', 'resaved')
  expect(hub.storage).toEqual([])
  writeFiles(join(hub.root, 'resaved'), MERGED)
  await expect(matchBase('lab/chat-1B', 'resaved')).rejects.toThrow(
    matchError('BASE_MODEL_MISMATCH', 'layers.0'),
  )
})
