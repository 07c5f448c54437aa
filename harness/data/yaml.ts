import type * as Yaml from 'yaml'
import { ClaimcheckError, getErrorMessage } from '../util/errors.ts'
import { addEntry, createLineError, type FileEntry, requireModule } from './data-file.ts'
import type { ColumnOptions } from './table.ts'
import { normalizeColumnName } from './table-header.ts'

/** The parser is far slower than those of the other formats. */
const MAX_MEGABYTES = 5

/** Parses each YAML document as a list of rows, as such a list under one key, or as one row. */
export function parseYamlEntries(text: string, path: string, { required }: ColumnOptions): FileEntry[] {
  if (Buffer.byteLength(text) > MAX_MEGABYTES * 1e6) {
    throw new ClaimcheckError(
      'DATA_LIMIT_EXCEEDED',
      `${path} exceeds the limit of ${MAX_MEGABYTES} MB per YAML file. Convert it to JSON Lines.`,
    )
  }
  const { isMap, isScalar, isSeq, LineCounter, parseAllDocuments } = requireModule('yaml') as typeof Yaml
  const lineCounter = new LineCounter()
  const createError = (offset: number, cause: string): ClaimcheckError =>
    createLineError(path, lineCounter.linePos(offset).line, 'INVALID_DATA_FILE', `not valid YAML: ${cause}.`)
  const columnKeys = new Set(required.map(normalizeColumnName))

  function listRowNodes(root: Yaml.ParsedNode | null): Yaml.ParsedNode[] {
    if (isSeq(root)) return root.items
    if (root === null || (isScalar(root) && root.value === null)) return []
    const pair = isMap(root) && root.items.length === 1 ? root.items[0] : undefined
    // The parser joins the lines of plain text into one string, which would become one prompt.
    if (isScalar(root)) throw createError(root.range[0], 'expected a list, with "- " before each item')
    return pair && isSeq(pair.value) && !columnKeys.has(normalizeColumnName(pair.key.toString()))
      ? pair.value.items
      : [root]
  }

  const entries: FileEntry[] = []
  for (const document of parseAllDocuments(text, { lineCounter, merge: true, prettyErrors: false })) {
    // An unknown tag, such as "!important", is only a warning, but it removes text from its value.
    const [problem] = [...document.errors, ...document.warnings]
    if (problem) {
      // The parser reports only the effects of these characters.
      const index = text.search(/^ *(\t|-?\u00a0)|:\u00a0/m)
      if (index >= 0) throw createError(index, 'a tab or a no-break space stands where a space is required')
      throw createError(problem.pos[0], problem.message)
    }
    const nodes = listRowNodes(document.contents)
    for (const node of nodes) {
      const [offset] = node.range
      let value: unknown
      try {
        // An alias can form a cycle, which serialization rejects.
        value = JSON.parse(JSON.stringify(node.toJS(document)))
      } catch (error) {
        throw createError(offset, getErrorMessage(error))
      }
      if (value !== null) addEntry(entries, { line: lineCounter.linePos(offset).line, value }, path)
    }
  }
  return entries
}
