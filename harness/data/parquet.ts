import { spawnSync } from 'node:child_process'
import type * as Hyparquet from 'hyparquet'
import { ClaimcheckError, getErrorMessage } from '../util/errors.ts'
import { assertRowCount, type FileEntry, requireModule } from './data-file.ts'

const MAX_DECODED_MEGABYTES = 200

/**
 * Converts Parquet on standard input to JSON Lines. hyparquet decodes asynchronously and the readers are
 * synchronous, so this runs in a child process. A struct has the fields of all rows, so its nulls are omitted.
 */
const DECODER_SCRIPT = `
const [{ parquetReadObjects }, { compressors }] = process.argv.slice(1).map((path) => require(path))
const { once } = require('node:events')
async function writeRows() {
  const file = await require('node:stream/consumers').arrayBuffer(process.stdin)
  for (const row of await parquetReadObjects({ file, compressors })) {
    const line = JSON.stringify(row, function (_, value) {
      if (typeof value === 'bigint') return Number.isSafeInteger(Number(value)) ? Number(value) : String(value)
      return value ?? (this === row ? null : undefined)
    })
    if (!process.stdout.write(line + '\\n')) await once(process.stdout, 'drain')
  }
}
writeRows().catch((error) => {
  console.error(error.message)
  process.exitCode = 1
})`

/** Parses a Parquet file. The `line` of an entry is its row number. */
export function parseParquetEntries(bytes: Buffer, path: string): FileEntry[] {
  const createFormatError = (cause: string): ClaimcheckError =>
    new ClaimcheckError('INVALID_DATA_FILE', `${path} cannot be read as Parquet: ${cause}.`)
  const sizeError = new ClaimcheckError(
    'DATA_LIMIT_EXCEEDED',
    `${path} exceeds the limit of ${MAX_DECODED_MEGABYTES} MB of decompressed data.`,
  )
  const maxBuffer = MAX_DECODED_MEGABYTES * 1e6
  let metadata: Hyparquet.FileMetaData
  try {
    metadata = (requireModule('hyparquet') as typeof Hyparquet).parquetMetadata(new Uint8Array(bytes).buffer)
  } catch (error) {
    throw createFormatError(getErrorMessage(error))
  }
  assertRowCount(Number(metadata.num_rows), path)
  if (metadata.row_groups.reduce((sum, group) => sum + Number(group.total_byte_size), 0) > maxBuffer)
    throw sizeError

  const libraryPaths = ['hyparquet', 'hyparquet-compressors'].map((name) => requireModule.resolve(name))
  const { status, stdout, stderr, error } = spawnSync(
    process.execPath,
    ['--input-type=commonjs', '--eval', DECODER_SCRIPT, ...libraryPaths],
    { input: bytes, encoding: 'utf8', maxBuffer },
  )
  if ((error as NodeJS.ErrnoException | undefined)?.code === 'ENOBUFS') throw sizeError
  if (status !== 0) throw createFormatError(error?.message ?? stderr.trim().slice(0, 200))
  return stdout
    .split('\n')
    .slice(0, -1)
    .map((line, index) => ({ line: index + 1, value: JSON.parse(line) as unknown }))
}
