import { openAsBlob } from 'node:fs'
import { isAbsolute, join } from 'node:path'
import { buffer } from 'node:stream/consumers'
import * as z from 'zod'
import { listWeightFiles, resolveModel } from './model.ts'
import { requestHubFile } from './request.ts'
import { Snapshot } from './snapshot.ts'
import { parseWithSchema, ClaimcheckError, getErrorMessage } from '../../util/errors.ts'
import type { ModelRef } from '../../schema/backend.ts'

/** A tensor in a weights file. Only its first row is ever read. */
export interface Tensor {
  name: string
  /** The last dimension is the length of a row. */
  shape: number[]
  /** Undefined if the dtype cannot be decoded. */
  readFirstRow?: () => Promise<number[]>
  /** The relative rounding error of the dtype. */
  roundingError: number
  /** Whether its values were also rounded to 8-bit integers, with a scale for each block. */
  isQ8?: true
}

type ByteReader = (start: number, length: number) => Promise<Buffer>

const readFloat16 = (bytes: Buffer): number =>
  new DataView(bytes.buffer, bytes.byteOffset).getFloat16(0, true)

const FLOAT_TYPES: Record<
  string,
  { byteSize: number; roundingError: number; readValue: (bytes: Buffer) => number }
> = {
  F32: { byteSize: 4, roundingError: 2 ** -23, readValue: (bytes) => bytes.readFloatLE() },
  F16: { byteSize: 2, roundingError: 2 ** -10, readValue: readFloat16 },
  BF16: {
    byteSize: 2,
    roundingError: 2 ** -7,
    readValue: (bytes) => Buffer.of(0, 0, bytes[0]!, bytes[1]!).readFloatLE(),
  },
}

export function createTensor(
  readBytes: ByteReader,
  start: number,
  name: string,
  dtype: string,
  shape: number[],
): Tensor {
  if (dtype === 'Q8_0') return createQ8Tensor(readBytes, start, name, shape)
  if (!Object.hasOwn(FLOAT_TYPES, dtype)) return { name, shape, roundingError: Infinity }
  const { byteSize, roundingError, readValue } = FLOAT_TYPES[dtype]!
  const length = shape.at(-1) ?? 1
  const readRow = async (): Promise<number[]> => {
    const row = await readBytes(start, byteSize * length)
    return Array.from({ length }, (_, index) => readValue(row.subarray(byteSize * index)))
  }
  let row: Promise<number[]> | undefined
  return { name, shape, roundingError, readFirstRow: () => (row ??= readRow()) }
}

/** The number of values in a block of GGUF's Q8_0, which stores a float16 scale and one signed byte per value. */
export const Q8_BLOCK_SIZE = 32

function createQ8Tensor(readBytes: ByteReader, start: number, name: string, shape: number[]): Tensor {
  const [length, blockBytes] = [shape.at(-1)!, 2 + Q8_BLOCK_SIZE]
  const readRow = async (): Promise<number[]> => {
    const row = await readBytes(start, (length / Q8_BLOCK_SIZE) * blockBytes)
    return Array.from({ length }, (_, index) => {
      const block = row.subarray(Math.floor(index / Q8_BLOCK_SIZE) * blockBytes)
      return readFloat16(block) * block.readInt8(2 + (index % Q8_BLOCK_SIZE))
    })
  }
  let row: Promise<number[]> | undefined
  // Float16 rounds the scale, and may have rounded the values before they were quantised.
  return { name, shape, roundingError: 2 ** -9, isQ8: true, readFirstRow: () => (row ??= readRow()) }
}

export const createByteReader =
  (path: string): ByteReader =>
  async (start, length) => {
    const bytes = Buffer.from(await (await openAsBlob(path)).slice(start, start + length).arrayBuffer())
    if (bytes.length < length)
      throw new ClaimcheckError(
        'UNREADABLE_MODEL_FILE',
        `${path} is truncated: expected at least ${start + length} bytes.`,
      )
    return bytes
  }

export const getLayerIndex = ({ name }: Tensor): string | undefined => /\.(\d+)\./.exec(`.${name}`)?.[1]

const headerSchema = z.record(
  z.string(),
  z.object({ dtype: z.string(), shape: z.array(z.int()), data_offsets: z.tuple([z.int(), z.int()]) }),
)
const MAX_HEADER_BYTES = 100_000_000

export async function readSafetensors(
  file: string,
  readBytes: ByteReader = createByteReader(file),
): Promise<Tensor[]> {
  try {
    const length = Number((await readBytes(0, 8)).readBigUInt64LE())
    if (length > MAX_HEADER_BYTES) throw new Error(`it is not a safetensors file (header length ${length})`)
    const { __metadata__: _, ...entries } = JSON.parse((await readBytes(8, length)).toString())
    return Object.entries(parseWithSchema(headerSchema, entries, 'its header', 'UNREADABLE_MODEL_FILE')).map(
      ([name, { dtype, shape, data_offsets }]) =>
        createTensor(readBytes, 8 + length + data_offsets[0], name, dtype, shape),
    )
  } catch (error) {
    const code = error instanceof ClaimcheckError ? error.code : 'UNREADABLE_MODEL_FILE'
    throw new ClaimcheckError(code, `Cannot read ${file}: ${getErrorMessage(error)}`)
  }
}

/** Lists the tensors of a local or Hub model. Uncached Hub weights are read by range requests, not downloaded. */
export async function readModelTensors({ name, revision }: ModelRef): Promise<Tensor[]> {
  const files = await listWeightFiles(await resolveModel({ name, revision }, '/'))
  const snapshot = isAbsolute(name) ? undefined : new Snapshot(name, revision)
  const shards = files.map((file) =>
    snapshot && !snapshot.hasFile(file)
      ? readSafetensors(`${file} of ${name}`, createHubByteReader(snapshot, file))
      : readSafetensors(join(snapshot?.directory ?? name, file)),
  )
  return (await Promise.all(shards)).flat()
}

const createHubByteReader =
  ({ repository, commit }: Snapshot, file: string): ByteReader =>
  async (start, length) => {
    let bytes: Buffer | undefined
    await requestHubFile(
      { repository, revision: commit, file, range: [start, start + length - 1] },
      async (body) => {
        bytes = await buffer(body)
      },
    )
    if (bytes?.length !== length)
      throw new ClaimcheckError(
        'CORRUPT_DOWNLOAD',
        `The Hub returned ${bytes?.length ?? 0} of ${length} requested bytes of ${file} in ${repository}.`,
      )
    return bytes
  }
