import { extname } from 'node:path'
import { ClaimcheckError } from '../../util/errors.ts'
import { createLineError, type FileEntry, formatValuePreview, statDataFile } from '../data-file.ts'
import { readEntries } from '../formats.ts'
import { isInspectLog, parseInspectLog } from './inspect.ts'
import { MAX_LOG_MEGABYTES, readLargeJson, readLargeJsonLines } from './large-json.ts'
import { assertNotLmEvalSummary, isLmEvalSample, parseLmEvalSamples } from './lm-eval.ts'
import {
  isPromptfooOutput,
  isPromptfooSample,
  parsePromptfooOutput,
  parsePromptfooSamples,
} from './promptfoo.ts'
import { createIncompleteRunError, type ResultFile, type ResultRow } from './result-file.ts'

/** Above this size, a JSON file is taken to be a program's output. */
const MAX_HAND_WRITTEN_BYTES = 10e6

/** `columns` starts with the value column. A table's header is the first line that names one of them. */
async function* readAnyEntries(path: string, columns: readonly string[]): AsyncGenerator<FileEntry> {
  const isLarge = statDataFile(path, MAX_LOG_MEGABYTES).size > MAX_HAND_WRITTEN_BYTES
  const extension = extname(path).toLowerCase()
  if (isLarge && extension === '.json') yield* readLargeJson(path)
  else if (isLarge && ['.jsonl', '.ndjson'].includes(extension)) yield* readLargeJsonLines(path)
  else yield* readEntries(path, { required: columns })
}

async function readInspectArchive(path: string): Promise<ResultFile> {
  const { readArchivedJson } = await import('./archive.ts')
  const [header, summaries] = await readArchivedJson(path, ['header.json', 'summaries.json'])
  // Inspect writes the header when the run ends.
  if (header === undefined) throw createIncompleteRunError(path, 'it has no header.json')
  return parseInspectLog(header, summaries, path)
}

function parseTable(entries: AsyncIterable<FileEntry>, path: string): ResultFile {
  async function* readRows(): AsyncIterable<ResultRow> {
    for await (const { line, value, delimiter } of entries) {
      if (typeof value !== 'object' || value === null || Array.isArray(value)) {
        const cause = `expected an object with named fields, but found ${formatValuePreview(value)}.`
        throw createLineError(path, line, 'INVALID_DATA_FILE', cause)
      }
      yield { location: `${path}:${line}`, fields: value as ResultRow['fields'], delimiter }
    }
  }
  return {
    format: 'table',
    rows: readRows(),
    armColumns: ['arm', 'model'],
    variantColumns: ['study', 'step', 'probeSet', 'reading', 'temperature'],
    notes: [],
  }
}

/** Opens a table or another tool's log. The format of a JSON file is detected from its first value. */
export async function openResultFile(
  path: string,
  columns: readonly [string, ...string[]],
): Promise<ResultFile> {
  if (extname(path).toLowerCase() === '.eval') return readInspectArchive(path)
  const remainingEntries = readAnyEntries(path, columns)
  const { value: first, done } = await remainingEntries.next()
  if (done) throw new ClaimcheckError('EMPTY_DATA_FILE', `${path} has no rows.`)
  async function* readAllEntries(): AsyncIterable<FileEntry> {
    yield first
    yield* remainingEntries
  }
  const { value, delimiter } = first
  if (delimiter !== undefined) return parseTable(readAllEntries(), path)
  if (isInspectLog(value) || isPromptfooOutput(value)) {
    if (!(await remainingEntries.next()).done)
      throw new ClaimcheckError(
        'MULTIPLE_CELLS_IN_FILE',
        `${path} contains several logs. Pass one file per seed.`,
      )
    return isInspectLog(value)
      ? parseInspectLog(value, Object(value).samples, path)
      : parsePromptfooOutput(value, path)
  }
  assertNotLmEvalSummary(value, path)
  if (isLmEvalSample(value)) return parseLmEvalSamples(readAllEntries(), path, columns[0])
  return (isPromptfooSample(value) ? parsePromptfooSamples : parseTable)(readAllEntries(), path)
}
