import { closeSync, createReadStream, openSync, readSync } from 'node:fs'
import type { Readable } from 'node:stream'
import { buffer } from 'node:stream/consumers'
import { crc32, inflateRawSync, zstdDecompressSync } from 'node:zlib'
import yauzl, { type Entry, type ZipFile } from 'yauzl'
import { ClaimcheckError, getErrorMessage } from '../../util/errors.ts'
import { assertRowCount, statDataFile } from '../data-file.ts'
import { MAX_DOCUMENT_MEGABYTES, MAX_LOG_MEGABYTES, parseStrictJson } from './large-json.ts'

/** Reads the archive's directory synchronously. yauzl's own reader makes two thread-pool calls per entry. */
class SyncFileReader extends yauzl.RandomAccessReader {
  readonly #path: string
  readonly #descriptor: number

  constructor(path: string) {
    super()
    this.#path = path
    this.#descriptor = openSync(path, 'r')
  }

  override _readStreamForRange(start: number, end: number): Readable {
    return createReadStream(this.#path, { start, end: end - 1 })
  }

  override read(
    target: Buffer,
    offset: number,
    length: number,
    position: number,
    callback: (error: Error | null, byteCount?: number) => void,
  ): void {
    process.nextTick(callback, null, readSync(this.#descriptor, target, offset, length, position))
  }

  [Symbol.dispose](): void {
    closeSync(this.#descriptor)
  }
}

/** Node stops after one zstd frame, and a large entry has several. */
function decompressZstdFrames(data: Buffer, size: number): Buffer {
  const frames: Buffer[] = []
  for (let [offset, length] = [0, 0]; offset < data.length && length < size;) {
    const options = { info: true, maxOutputLength: size - length }
    const { buffer: frame, engine } = zstdDecompressSync(data.subarray(offset), options) as unknown as {
      buffer: Buffer
      engine: { bytesWritten: number }
    }
    frames.push(frame)
    offset += engine.bytesWritten
    length += frame.length
  }
  return Buffer.concat(frames)
}

/** By zip compression method. None produces more than the entry's declared `size`. */
const DECOMPRESSORS: Record<number, (data: Buffer, size: number) => Buffer> = {
  0: (data) => data,
  8: (data, size) => inflateRawSync(data, { maxOutputLength: size }),
  93: decompressZstdFrames,
}

async function readEntryText(archive: ZipFile, entry: Entry, location: string): Promise<string> {
  const { compressionMethod, compressedSize, uncompressedSize } = entry
  if (Math.max(compressedSize, uncompressedSize) > MAX_DOCUMENT_MEGABYTES * 1e6)
    throw new ClaimcheckError(
      'DATA_LIMIT_EXCEEDED',
      `${location} exceeds the limit of ${MAX_DOCUMENT_MEGABYTES} MB when decompressed.`,
    )
  const decompress = DECOMPRESSORS[compressionMethod]
  if (!decompress)
    throw new ClaimcheckError(
      'UNSUPPORTED_DATA_FORMAT',
      `${location} uses zip compression method ${compressionMethod}. Expected deflate or zstd.`,
    )
  const data = decompress(
    await buffer(await archive.openReadStreamPromise(entry, { decodeFileData: false })),
    uncompressedSize,
  )
  if (crc32(data) !== entry.crc32)
    throw new ClaimcheckError('INVALID_DATA_FILE', `${location} is corrupt: its checksum differs.`)
  return data.toString()
}

/** Returns the parsed content of each of `names` in a zip archive, or undefined for one that is absent. */
export async function readArchivedJson(path: string, names: readonly string[]): Promise<unknown[]> {
  const { size } = statDataFile(path, MAX_LOG_MEGABYTES)
  using reader = new SyncFileReader(path)
  try {
    // Names are not decoded, because that rejects those of samples whose ids contain "..". Nothing is extracted.
    const archive = await yauzl.fromRandomAccessReaderPromise(reader, size, {
      autoClose: false,
      decodeStrings: false,
    })
    assertRowCount(archive.entryCount, path)
    // An entry that is appended later replaces one of the same name.
    const entries = new Map<string, Entry>()
    for await (const entry of archive.eachEntry())
      if (names.includes(String(entry.fileName))) entries.set(String(entry.fileName), entry)
    return await Array.fromAsync(names, async (name) => {
      const [entry, location] = [entries.get(name), `${name} in ${path}`]
      return entry && parseStrictJson(await readEntryText(archive, entry, location), location)
    })
  } catch (error) {
    if (error instanceof ClaimcheckError) throw error
    throw new ClaimcheckError(
      'INVALID_DATA_FILE',
      `${path} is not a complete zip archive: ${getErrorMessage(error)}`,
    )
  }
}
