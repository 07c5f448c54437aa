import Papa from 'papaparse'
import { getTemperature, handleObservation } from '../schema/observation.ts'
import type { ResultCell } from '../schema/result.ts'
import { createScoreColumn, listAllScoreColumns } from './score-columns.ts'

/** The columns that, together with the seed, identify a cell. */
export const CELL_COLUMNS = ['study', 'arm', 'step', 'probeSet', 'reading', 'temperature'] as const

/** Every field that a slot measure reads, plus the base model's `emitted` and `margin`. */
const SCORE_COLUMNS = new Map(
  [
    ...listAllScoreColumns().filter(({ isBase }) => !isBase),
    createScoreColumn('emitted', true),
    ...listAllScoreColumns().filter(({ isBase }) => isBase),
    createScoreColumn('margin', true),
  ].map((column) => [column.name, column]),
)

export const COLUMNS = [
  ...CELL_COLUMNS,
  'seed',
  'probe',
  'target',
  ...SCORE_COLUMNS.keys(),
  'text',
  'capped',
  'source',
  'cluster',
  'score',
  'gold',
  'prompt',
  'messages',
  'tools',
  'model',
  'adapterDigest',
  'recipe',
]

/** Matches text that a spreadsheet evaluates as a formula, with or without leading escape apostrophes. */
export const FORMULA_PATTERN = /^'*(\s*[=+\-@＝＋－＠]|[\t\r\n])/

type Row = Record<string, unknown>

function toRows(cells: readonly ResultCell[]): Row[] {
  return cells.flatMap(({ study, arm, step, probes, reading, seed, source, provenance, ...cell }) => {
    const { model, adapterDigest, recipe } = provenance
    const [kind, temperature] = [reading.kind, getTemperature(reading)]
    const cellFields = { study, arm, step, probeSet: probes, reading: kind, temperature, seed, source }
    return cell.observations.flatMap((observation, index) => {
      const { target = cell.target?.text, ...conversation } = cell.conversations?.[index] ?? {}
      const probeFields = {
        ...conversation,
        ...cellFields,
        model,
        adapterDigest,
        recipe,
        probe: observation.probe,
        cluster: cell.clusters?.[index] ?? observation.probe,
        prompt: cell.conversations?.[index]?.messages.findLast(({ role }) => role === 'user')?.content,
      }
      return handleObservation<Row[]>(observation, {
        slot(slot) {
          const row: Row = { target }
          for (const { name, field, isBase } of SCORE_COLUMNS.values())
            row[name] = (isBase ? slot.base : slot)?.[field]
          return [row]
        },
        text: ({ text, capped }) => [{ text, capped }],
        score: ({ values, gold }) => values.map((score, k) => ({ score, gold: gold?.[k] })),
      }).map((row) => ({ ...probeFields, ...row }))
    })
  })
}

const toCsvField = (value: unknown): unknown =>
  typeof value === 'object' && value !== null ? JSON.stringify(value) : value

/**
 * Returns one row per observation. Lists and objects are JSON. Strings that match `FORMULA_PATTERN` are escaped with
 * a leading apostrophe.
 */
export function formatObservationsAsCsv(cells: readonly ResultCell[]): string {
  const rows = toRows(cells).map((row) => COLUMNS.map((column) => toCsvField(row[column])))
  const options = {
    escapeFormulae: FORMULA_PATTERN,
    quotes: (value: unknown) => typeof value === 'string',
    newline: '\n',
  }
  return [COLUMNS.join(), ...(rows.length > 0 ? [Papa.unparse(rows, options)] : []), ''].join('\n')
}

/** Returns one line per observation, with the CSV's columns as keys. Undefined values are omitted. */
export function formatObservationsAsJsonLines(cells: readonly ResultCell[]): string {
  const lines = toRows(cells).map(
    (row) => `${JSON.stringify(Object.fromEntries(COLUMNS.map((column) => [column, row[column]])))}\n`,
  )
  // Python's splitlines() treats these characters as line breaks.
  const escapeCharacter = (character: string): string =>
    `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`
  return lines.join('').replace(/[\u0085\u2028\u2029]/g, escapeCharacter)
}
