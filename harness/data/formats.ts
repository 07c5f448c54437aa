import { extname } from 'node:path'
import { ClaimcheckError } from '../util/errors.ts'
import { decodeText, type FileEntry, readBytes } from './data-file.ts'
import { parseJsonEntries } from './json.ts'
import { parseParquetEntries } from './parquet.ts'
import { type ColumnOptions, parseTableEntries } from './table.ts'
import { parseTextEntries } from './text-lines.ts'
import { parseYamlEntries } from './yaml.ts'

/** Converts a file's content to one entry per row. `path` is for error messages. */
type Parser<Content> = (content: Content, path: string, columns: ColumnOptions) => FileEntry[]

/** A Markdown code fence around a whole file, as in text copied from a chat. */
const CODE_FENCE = /^```\w*(\n[^]*\n)```\s*$/

const withTextDecoding =
  (parse: Parser<string>): Parser<Buffer> =>
  (bytes, path, columns) => {
    const text = decodeText(bytes, path).replace(CODE_FENCE, '$1')
    return text.trim() === '' ? [] : parse(text, path, columns)
  }

/** The parser for each file extension. Probes, training rows and `claimcheck estimate` all use this table. */
const PARSERS: Record<`.${string}`, Parser<Buffer>> = {
  '.jsonl': withTextDecoding(parseJsonEntries),
  '.ndjson': withTextDecoding(parseJsonEntries),
  '.json': withTextDecoding(parseJsonEntries),
  '.csv': withTextDecoding(parseTableEntries),
  '.tsv': withTextDecoding(parseTableEntries),
  '.txt': withTextDecoding(parseTextEntries),
  '.yaml': withTextDecoding(parseYamlEntries),
  '.yml': withTextDecoding(parseYamlEntries),
  '.parquet': parseParquetEntries,
}

/** Reads a file with the parser for its extension. Throws if the file has no entries. */
export function readEntries(path: string, columns: ColumnOptions): FileEntry[] {
  const parse = PARSERS[extname(path).toLowerCase() as `.${string}`]
  if (!parse) {
    throw new ClaimcheckError(
      'UNSUPPORTED_DATA_FORMAT',
      `${path} has an unsupported extension. Use one of ${Object.keys(PARSERS).join(', ')}.`,
    )
  }
  const entries = parse(readBytes(path), path, columns)
  if (entries.length === 0) throw new ClaimcheckError('EMPTY_DATA_FILE', `${path} has no rows.`)
  return entries
}
