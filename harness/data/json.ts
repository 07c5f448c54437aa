import type * as Jsonc from 'jsonc-parser'
import { addEntry, type FileEntry, createLineError, requireModule, formatValuePreview } from './data-file.ts'

const MAX_DEPTH = 64
const MAX_VALUES = 10_000_000

const SYNTAX_ERROR_MESSAGES: Record<string, string> = {
  InvalidSymbol: 'a string must be enclosed in straight double quotes',
  UnexpectedEndOfString: 'a string is not closed; write a line break inside one as \\n',
  InvalidCharacter: 'a string contains a raw tab or control character; write a tab as \\t',
  InvalidEscapeCharacter: 'a string contains an unknown escape; write a backslash as \\\\',
}

/**
 * Parses a JSON array or JSON Lines into entries with line numbers. Comments and trailing commas are allowed.
 * A duplicate key is an error, because one of its values would be lost.
 */
export function parseJsonEntries(source: string, path: string): FileEntry[] {
  const { visit, printParseErrorCode } = requireModule('jsonc-parser') as typeof Jsonc
  // Wrapped in brackets, JSON Lines parses as an array with missing commas.
  const text = `[${replaceNonFiniteNumbers(source)}\n]`
  const entries: FileEntry[] = []
  const containerStack: (unknown[] | Record<string, unknown>)[] = []
  let key = ''
  let valueCount = 0
  let isArrayFile = false
  const isAtEntryLevel = (): boolean =>
    containerStack.length <= 1 || (containerStack.length === 2 && Array.isArray(containerStack[1]))

  function addValue(value: unknown, lineIndex: number): void {
    const parent = containerStack.at(-1)
    if (parent === undefined) return
    if (++valueCount > MAX_VALUES)
      throw createLineError(
        path,
        lineIndex + 1,
        'DATA_LIMIT_EXCEEDED',
        `the file exceeds the limit of ${MAX_VALUES.toLocaleString('en-US')} JSON values.`,
      )
    if (containerStack.length === 1 && (isArrayFile || Array.isArray(value))) {
      if (valueCount > 1)
        throw createLineError(
          path,
          lineIndex + 1,
          'INVALID_DATA_FILE',
          'expected a single JSON array, or one object per line.',
        )
      isArrayFile = true
    } else if (isAtEntryLevel()) addEntry(entries, { line: lineIndex + 1, value }, path)
    else if (Array.isArray(parent)) parent.push(value)
    else parent[key] = value
  }
  function beginContainer(container: (typeof containerStack)[number], lineIndex: number): void {
    if (containerStack.length > MAX_DEPTH)
      throw createLineError(
        path,
        lineIndex + 1,
        'DATA_LIMIT_EXCEEDED',
        `the JSON exceeds the maximum nesting depth of ${MAX_DEPTH}.`,
      )
    addValue(container, lineIndex)
    containerStack.push(container)
  }

  const visitor: Jsonc.JSONVisitor = {
    onObjectBegin: (_offset, _length, lineIndex) =>
      beginContainer(Object.create(null) as Record<string, unknown>, lineIndex),
    onArrayBegin: (_offset, _length, lineIndex) => beginContainer([], lineIndex),
    onObjectEnd: () => containerStack.pop(),
    onArrayEnd: () => containerStack.pop(),
    onLiteralValue: (value, _offset, _length, lineIndex) => addValue(value, lineIndex),
    onObjectProperty(name, _offset, _length, lineIndex) {
      if (name in containerStack.at(-1)!)
        throw createLineError(
          path,
          lineIndex + 1,
          'DUPLICATE_COLUMN',
          `the key ${formatValuePreview(name)} appears twice.`,
        )
      key = name
    },
    onError(code, offset, length, lineIndex) {
      const errorName = printParseErrorCode(code)
      if (errorName === 'CommaExpected' && containerStack.length === 1) return
      const isAtEnd = offset >= text.length - 1
      const cause = isAtEnd
        ? 'the file ends before a bracket is closed'
        : `at ${formatValuePreview(text.slice(offset, offset + length))}, ${SYNTAX_ERROR_MESSAGES[errorName] ?? errorName.replace(/\B[A-Z]/g, ' $&').toLowerCase()}`
      const startLine = (isAtEntryLevel() ? undefined : entries.at(-1)?.line) ?? lineIndex + 1
      const valueLocation = startLine <= lineIndex ? `, in the value that starts on line ${startLine}` : ''
      const line = isAtEnd ? source.trimEnd().split('\n').length : lineIndex + 1
      throw createLineError(path, line, 'INVALID_JSON_SYNTAX', `not valid JSON${valueLocation}: ${cause}.`)
    },
  }
  visit(text, visitor, { allowTrailingComma: true })
  return entries
}

/** Replaces Python's NaN and Infinity, which JSON lacks, with null, which is an error only in a required field. */
export const replaceNonFiniteNumbers = (text: string): string =>
  /NaN|Infinity/.test(text)
    ? text.replace(/"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|(-?Infinity|NaN)/g, (match, nonFiniteLiteral) =>
        nonFiniteLiteral ? 'null' : match,
      )
    : text
