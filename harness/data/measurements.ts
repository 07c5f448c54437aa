import type { SlotMeasureName } from '../schema/measures.ts'
import { ClaimcheckError, formatTruncatedList } from '../util/errors.ts'
import {
  assertNotSummaryRow,
  isBlank,
  parseSeed,
  toBoolean,
  toNumber,
  toTrimmedString,
  unescapeFormula,
} from './cell-values.ts'
import { CELL_COLUMNS, COLUMNS } from './export.ts'
import { mapColumnsToFields, parseLabel } from './fields.ts'
import { readEntries } from './formats.ts'
import { computeMeasureValue, listScoreColumns, type ScoreColumn } from './score-columns.ts'
import {
  type FileEntry,
  type ThrowLineError,
  createLineErrorThrower,
  formatValuePreview,
} from './data-file.ts'
import { normalizeColumnName } from './table.ts'

/** The per-probe values of one seed. A file may hold several seeds. */
export interface Measurements<Value = number> {
  path: string
  seed: number | undefined
  /** A label made of the arm and the probe set, or empty if the file names neither. */
  cell: string
  /** The probe ids, or undefined if the file has none. */
  probes: string[] | undefined
  /** The cluster of each probe, by probe id. */
  clusters: Map<string, string>
  values: Value[]
}

/** The array that holds each column in the demo-gating study's files. */
const ARRAY_NAMES: Record<string, string> = {
  emitted: 'g_argmax_marker_per_q',
  logProb: 'g_logps_per_q',
  baseLogProb: 'b_logps_per_q',
}
const TABLE_FIELDS: Record<string, string[]> = {
  ...Object.fromEntries(COLUMNS.map((column) => [column, []])),
  probe: ['id'],
}

/** Reads `measure` from a file of per-probe results: a JSON object of arrays, or a tidy table. */
export function readMeasurements(path: string, measure: SlotMeasureName): Measurements[] {
  const entries = readEntries(path, { required: ['probe', 'id'] })
  const hasArrays = ({ value }: FileEntry): boolean =>
    Object.values(ARRAY_NAMES).some((name) => name in Object(value))
  if (!entries.some(hasArrays)) return parseTidyTable(entries, path, measure)
  if (entries.length > 1)
    throw new ClaimcheckError(
      'MULTIPLE_CELLS_IN_FILE',
      `${path} contains ${entries.length} results. Pass one file per seed.`,
    )
  return [parseArrays(entries[0]!.value as Record<string, unknown>, path, measure)]
}

function parseArrays(file: Record<string, unknown>, path: string, measure: SlotMeasureName): Measurements {
  const throwError: ThrowLineError = (code, cause) => {
    throw new ClaimcheckError(code, `${path}: ${cause}`)
  }
  const columns = listScoreColumns(measure)
  const getArrayName = ({ name }: ScoreColumn): string =>
    ARRAY_NAMES[name] ??
    throwError('MISSING_FIELD', `${measure} requires a tidy table with the column ${name}.`)
  const names = [...columns.map(getArrayName), ...(file.q_used ? ['q_used'] : [])]
  const arrays = names.map((name) => {
    const array = file[name]
    return Array.isArray(array) && array.length > 0
      ? array
      : throwError('MISSING_FIELD', `${measure} requires ${name}, an array with one value per probe.`)
  })
  if (arrays.some(({ length }) => length !== arrays[0]!.length)) {
    throwError(
      'MISMATCHED_PROBES',
      `the arrays differ in length: ${names.map((name, index) => `${name} has ${arrays[index]!.length}`).join(', ')}.`,
    )
  }
  const indicesById = new Map<string, number>()
  const probes = (file.q_used as unknown[] | null | undefined)?.map((rawId, index) => {
    const id =
      parseLabel(rawId ?? '', `q_used[${index}]`, throwError) ??
      throwError('MISSING_FIELD', `q_used[${index}] is missing.`)
    if (indicesById.has(id))
      throwError(
        'DUPLICATE_PROBE',
        `q_used[${index}] repeats ${formatValuePreview(id)}, which is q_used[${indicesById.get(id)}].`,
      )
    indicesById.set(id, index)
    return id
  })
  const values = arrays[0]!.map((_, index) =>
    computeMeasureValue(measure, columns, (column) => {
      const name = getArrayName(column)
      const location = `${name}[${index}]${probes ? ` (probe ${formatValuePreview(probes[index])})` : ''}`
      return parseScore((file[name] as unknown[])[index], column, (code, cause) =>
        throwError(code, `${location} ${cause}`),
      )
    }),
  )
  const seeds = new Set(
    Object.entries(file)
      .filter(([name, value]) => normalizeColumnName(name) === 'seed' && !isBlank(value))
      .map(([, value]) => parseSeed(value, throwError)),
  )
  if (seeds.size > 1) throwError('INCONSISTENT_SEEDS', `seed is given as both ${[...seeds].join(' and ')}.`)
  const [seed] = seeds
  const cell = [file.condition, file.eval_shape]
    .flatMap((name) => (isBlank(name) ? [] : toTrimmedString(name) || []))
    .join(', ')
  return { path, seed, cell, probes, clusters: new Map(), values }
}

function parseTidyTable(entries: FileEntry[], path: string, measure: SlotMeasureName): Measurements[] {
  const rows = mapColumnsToFields(entries, path, { fields: TABLE_FIELDS })
  const cells = new Set(
    rows.map((row) =>
      CELL_COLUMNS.flatMap((name) =>
        isBlank(row[name]) ? [] : `${name} ${toTrimmedString(row[name])}`,
      ).join(', '),
    ),
  )
  if (cells.size > 1) {
    throw new ClaimcheckError(
      'MULTIPLE_CELLS_IN_FILE',
      `${path} contains ${cells.size} arms, probe sets or readings, but an estimate requires exactly one. ` +
        `Keep the rows of one of these: ${formatTruncatedList(
          [...cells].map((cell) => `(${cell})`),
          4,
        )}.`,
    )
  }
  const [cell = ''] = cells
  const columns = listScoreColumns(measure)
  type MeasurementsWithLines = Measurements & { lines: Map<string, number> }
  const measurementsBySeed = new Map<number | undefined, MeasurementsWithLines>()
  rows.forEach((row, index) => {
    const { line, delimiter } = entries[index]!
    const throwError = createLineErrorThrower(path, line)
    const rawId =
      parseLabel(row.probe, 'probe', throwError) ?? throwError('MISSING_FIELD', 'the row has no probe id.')
    const probe = delimiter ? unescapeFormula(rawId) : rawId
    if (delimiter && index === rows.length - 1) assertNotSummaryRow(probe, throwError)
    if (isBlank(row.seed) !== isBlank(rows[0]!.seed))
      throwError('INCONSISTENT_SEEDS', 'seed must be set in every row or in none.')
    const seed = isBlank(row.seed) ? undefined : parseSeed(row.seed, throwError)
    const measurements: MeasurementsWithLines = measurementsBySeed.get(seed) ?? {
      path,
      seed,
      cell,
      probes: [],
      clusters: new Map(),
      values: [],
      lines: new Map(),
    }
    measurementsBySeed.set(seed, measurements)
    if (measurements.lines.has(probe)) {
      const advice = seed === undefined ? ' If these are different seeds, add a seed column.' : ''
      throwError(
        'DUPLICATE_PROBE',
        `probe ${formatValuePreview(probe)} is already on line ${measurements.lines.get(probe)}.${advice}`,
      )
    }
    measurements.lines.set(probe, line)
    measurements.probes!.push(probe)
    const cluster = parseLabel(row.cluster, 'cluster', throwError)
    if (cluster !== undefined) measurements.clusters.set(probe, cluster)
    const readScore = (column: ScoreColumn): number | boolean =>
      parseScore(
        row[column.name],
        column,
        (code, cause) => throwError(code, `${column.name} of probe ${formatValuePreview(probe)} ${cause}`),
        delimiter,
      )
    measurements.values.push(computeMeasureValue(measure, columns, readScore))
  })
  return [...measurementsBySeed.values()]
}

/** Rounding can make a log-probability slightly positive. */
const MAX_LOG_PROB = 1e-3

function parseScore(
  value: unknown,
  { field }: ScoreColumn,
  throwError: ThrowLineError,
  delimiter?: string,
): number | boolean {
  if (isBlank(value)) throwError('MISSING_FIELD', 'is missing, NaN or infinite.')
  if (field === 'emitted') {
    const digit = /^([01])([.,]0+)?$/.exec(toTrimmedString(value))?.[1]
    if (digit) return digit === '1'
    return (
      toBoolean(value) ??
      throwError('INVALID_FIELD_VALUE', `must be true, false, 1 or 0, but is ${formatValuePreview(value)}.`)
    )
  }
  const number = toNumber(value, delimiter)
  if (!Number.isFinite(number))
    throwError(
      'INVALID_FIELD_VALUE',
      `must be a finite number such as -1.25, but is ${formatValuePreview(value)}.`,
    )
  return field !== 'logProb' || number <= MAX_LOG_PROB
    ? number
    : throwError('INVALID_FIELD_VALUE', `is ${number}, but a log-probability is at most 0.`)
}
