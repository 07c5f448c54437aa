// write_parquet.py writes the samples with pyarrow.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { readProbes } from '../../harness/data/conversations.ts'
import { matchError } from '../support/match-error.ts'
import { createTempFileWriter } from './files.ts'

const writeFile = createTempFileWriter()
const getSamplePath = (name) => join(import.meta.dirname, 'samples', name)

test.each(['snappy', 'zstd'])(
  'a file compressed with %s gives the probes of its JSON Lines source',
  (codec) => {
    expect(readProbes(getSamplePath(`chats-${codec}.parquet`))).toEqual(
      readProbes(getSamplePath('chats.jsonl')),
    )
  },
)

test('rejects a truncated file, and one with too many rows', () => {
  const bytes = readFileSync(getSamplePath('chats-snappy.parquet'))
  for (const content of [bytes.subarray(0, -9), Buffer.from(bytes).fill(255, 4, 60)])
    expect(() => readProbes(writeFile('broken.parquet', content))).toThrow(
      matchError('INVALID_DATA_FILE', 'Parquet'),
    )
  expect(() => readProbes(getSamplePath('long.parquet'))).toThrow(matchError('DATA_LIMIT_EXCEEDED', 'rows'))
})
