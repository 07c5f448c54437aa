// Decides which column of a file of probes or training rows holds which field.
import { ClaimcheckError, formatTruncatedList } from '../util/errors.ts'
import { createLineErrorThrower, type FileEntry, formatValuePreview } from './data-file.ts'
import { type Fields, isBlank, isRecord, mapColumnsToFields } from './fields.ts'
import { readEntries } from './formats.ts'
import { normalizeColumnName } from './table-header.ts'
import { throwMediaError } from './turns.ts'

/** For each field, the columns that hold it if no column has the field's own name, in order of precedence. */
const FALLBACK_COLUMNS = {
  prompt: ['instruction', 'question', 'input'],
  messages: ['conversations', 'conversation'],
  paraphrases: [],
  text: [],
  input: [],
  system: ['system prompt'],
  response: [],
  target: [],
  completion: ['output', 'answer'],
  choices: ['options'],
  answer: ['answer index', 'answer key', 'correct answer', 'correct', 'gold', 'label'],
  tools: [],
  functions: [],
  id: [],
  cluster: [],
} satisfies Record<string, string[]>

export type Field = keyof typeof FALLBACK_COLUMNS
export type ColumnMapping = Partial<Record<Field, string>>

const FIELDS = Object.keys(FALLBACK_COLUMNS) as Field[]
/** A file has one of these, except that `prompt` may repeat a turn of `messages`. */
const CONVERSATION_FIELDS: Field[] = ['messages', 'prompt', 'paraphrases', 'text']
const TARGET_FIELDS: Field[] = ['target', 'completion']

/** Unless they hold a field, these are an error, because skipping them would change the meaning of a row. */
const CONTENT_COLUMNS = [
  'instruction',
  'input',
  'context',
  'history',
  'output',
  'answer',
  'chat_template_kwargs',
]
const MAPPING_HINT = 'To read another column, pass { columns: { prompt: NAME } } or --column prompt=NAME.'
const MEDIA_COLUMN = /^(image|video|audio)s?(url|path|file)?s?$/
const CHOICE_COLUMN = /^(?:choice|option)?([a-z])$|^(?:choice|option)(\d+)$/

export interface ReadOptions {
  /**
   * The names of columns to skip without a warning or an error.
   * @defaultValue []
   */
  ignore?: readonly string[]
  /**
   * The column that holds each field, such as `{ prompt: 'query', target: 'gold' }`.
   * @defaultValue the column with the field's name, or with its name in a known format
   */
  columns?: ColumnMapping
}

export interface MappedEntry extends FileEntry {
  fields: Fields<Field>
  /** The columns that hold no field and are not ignored. */
  otherColumns: Record<string, unknown>
}

function validateMapping(columns: ColumnMapping): [Field, string][] {
  const pairs = Object.entries(columns).filter(([, column]) => column !== undefined) as [Field, string][]
  for (const [field, column] of pairs) {
    const isShared = pairs.some(([otherField, otherColumn]) => otherField !== field && otherColumn === column)
    if (FIELDS.includes(field) && typeof column === 'string' && column !== '' && !isShared) continue
    throw new ClaimcheckError(
      'INVALID_ARGUMENT',
      `Cannot map the field ${formatValuePreview(field)} to the column ${formatValuePreview(column)}. ` +
        `Give each field its own column. The fields are ${FIELDS.join(', ')}.`,
    )
  }
  return pairs
}

/** Returns the columns A, B, C… or choice1, choice2… in order, if there are at least two. */
function findChoiceColumns(columns: Iterable<string>): string[] {
  const indexedColumns = [...columns]
    .flatMap((column) => {
      const [match, letter, digits] = CHOICE_COLUMN.exec(column) ?? []
      return match ? { column, index: letter ? letter.charCodeAt(0) - 96 : Number(digits) } : []
    })
    .sort((left, right) => left.index - right.index)
  const firstIndex = Math.min(indexedColumns[0]?.index ?? 1, 1)
  const choiceColumns = indexedColumns.filter(({ index }, position) => index === firstIndex + position)
  return choiceColumns.length > 1 ? choiceColumns.map(({ column }) => column) : []
}

/** Assigns columns to the fields that `layout` lacks, and removes them from `unusedColumns`. Returns the choice columns. */
function completeLayout(layout: Map<Field, string>, unusedColumns: Set<string>): string[] {
  const mappedFields = new Set(layout.keys())
  const hasAny = (fields: Field[]): boolean => fields.some((field) => layout.has(field))
  const assignColumn = (field: Field, candidates: string[]): void => {
    if (layout.has(field)) return
    const column = candidates.map(normalizeColumnName).find((name) => unusedColumns.delete(name))
    if (column !== undefined) layout.set(field, column)
  }
  // A mapped field replaces the fields that would conflict with it.
  const isReplaced = (field: Field): boolean =>
    [CONVERSATION_FIELDS, TARGET_FIELDS].some(
      (group) => group.includes(field) && group.some((member) => mappedFields.has(member)),
    )
  for (const field of ['messages', 'prompt'] as const) if (!isReplaced(field)) assignColumn(field, [field])
  for (const field of ['messages', 'paraphrases', 'prompt', 'text'] as const)
    if (!hasAny(CONVERSATION_FIELDS)) assignColumn(field, [field, ...FALLBACK_COLUMNS[field]])
  if (layout.get('prompt') === 'instruction') assignColumn('input', ['input', 'context'])

  // Beside `prompt` or `messages`, a `target` is the text at the slot, and the prompt may already list its choices.
  const hasOwnNames = layout.get('prompt') === 'prompt' || layout.get('messages') === 'messages'
  const answerColumns = ['answer', ...FALLBACK_COLUMNS.answer, ...(hasOwnNames ? [] : ['target'])]
  const mayHaveChoices =
    !hasOwnNames ||
    hasAny(['choices', 'answer']) ||
    answerColumns.some((name) => unusedColumns.has(normalizeColumnName(name)))
  if (mayHaveChoices) assignColumn('choices', ['choices', ...FALLBACK_COLUMNS.choices])
  const choiceColumns = mayHaveChoices && !layout.has('choices') ? findChoiceColumns(unusedColumns) : []
  for (const column of choiceColumns) unusedColumns.delete(column)
  if (layout.has('choices') || choiceColumns.length > 0) assignColumn('answer', answerColumns)

  for (const field of ['system', 'response', 'tools', 'functions', 'id', 'cluster'] as const)
    assignColumn(field, [field, ...FALLBACK_COLUMNS[field]])
  for (const field of TARGET_FIELDS) if (!isReplaced(field)) assignColumn(field, [field])
  if (!hasAny([...TARGET_FIELDS, 'response', 'answer']))
    assignColumn('completion', FALLBACK_COLUMNS.completion)
  return choiceColumns
}

/** Throws if a column that holds no field shows that the row is not a plain text example. */
function assertSupportedRow(
  { otherColumns, line }: Pick<MappedEntry, 'otherColumns' | 'line'>,
  path: string,
): void {
  for (const [column, value] of Object.entries(otherColumns)) {
    if (isBlank(value)) continue
    const [name, throwError] = [normalizeColumnName(column), createLineErrorThrower(path, line)]
    if (MEDIA_COLUMN.test(name)) throwMediaError(`the column ${formatValuePreview(column)}`, throwError)
    if (!/^(chosen(response)?|(non)?preferredoutput)$/.test(name)) continue
    throwError(
      'UNSUPPORTED_PREFERENCE_PAIRS',
      `the column ${formatValuePreview(column)} shows that the file holds preference pairs, which are not supported. ` +
        `To use the preferred answers alone, map the field completion to that column.`,
    )
  }
}

/** Reads a file, and maps the columns of each row to fields. */
export function readMappedEntries(path: string, { ignore = [], columns = {} }: ReadOptions): MappedEntry[] {
  const mapping = validateMapping(columns)
  const listColumns = (fields: Field[]): string[] =>
    fields.flatMap((field) => columns[field] ?? [field, ...FALLBACK_COLUMNS[field]])
  const entries = readEntries(path, {
    required: [...listColumns(['prompt', 'messages', 'paraphrases', 'text']), 'chosen'],
    headerHint: MAPPING_HINT,
    spaceSensitive: [
      ...listColumns(['response']),
      columns.target ?? 'target',
      columns.completion ?? 'completion',
    ],
  }).map((entry) => (typeof entry.value === 'string' ? { ...entry, value: { prompt: entry.value } } : entry))

  const columnNames = new Set<string>()
  for (const { value } of entries) if (isRecord(value)) for (const column in value) columnNames.add(column)
  const keysByColumn = new Map([...columnNames].map((column) => [column, normalizeColumnName(column)]))
  const unusedColumns = new Set(keysByColumn.values()).difference(new Set(ignore.map(normalizeColumnName)))
  const layout = new Map(mapping.map(([field, column]) => [field, normalizeColumnName(column)]))
  const listFileColumns = (): string => formatTruncatedList([...columnNames].map(formatValuePreview))
  for (const [field, column] of mapping) {
    if (unusedColumns.delete(normalizeColumnName(column))) continue
    throw new ClaimcheckError(
      'MISSING_FIELD',
      `${path} has no column ${formatValuePreview(column)} for the field ${field}. Its columns are ${listFileColumns()}.`,
    )
  }
  const choiceColumns = completeLayout(layout, unusedColumns)

  const rows = entries.map((entry) => {
    const cells = Object.entries(isRecord(entry.value) ? entry.value : {})
    const otherColumns = Object.fromEntries(
      cells.filter(([column]) => unusedColumns.has(keysByColumn.get(column)!)),
    )
    const choices = choiceColumns.map(
      (key) => cells.find(([column]) => keysByColumn.get(column) === key)?.[1],
    )
    assertSupportedRow({ otherColumns, line: entry.line }, path)
    return { otherColumns, choices: choices.slice(0, choices.findLastIndex((cell) => !isBlank(cell)) + 1) }
  })
  if (columnNames.size > 0 && !CONVERSATION_FIELDS.some((field) => layout.has(field))) {
    createLineErrorThrower(path, entries[0]!.line)(
      'MISSING_FIELD',
      `none of the columns ${listFileColumns()} is known to hold a prompt or messages. ` + MAPPING_HINT,
    )
  }
  return mapColumnsToFields(entries, path, {
    fields: Object.fromEntries(FIELDS.map((field) => [field, []])) as Record<Field, never[]>,
    layout,
    spellCheckedFields: ['prompt', 'messages', 'system', 'response', 'target', 'completion', 'cluster'],
    rejectedColumns: CONTENT_COLUMNS,
    ignore: [...ignore, ...choiceColumns, 'parallel_tool_calls'],
  }).map((fields, index) => {
    const { otherColumns, choices } = rows[index]!
    return { ...entries[index]!, otherColumns, fields: choices.length > 0 ? { ...fields, choices } : fields }
  })
}
