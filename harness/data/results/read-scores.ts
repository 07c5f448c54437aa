import * as z from 'zod'
import type { DroppedRows, ImportedScores } from '../../schema/imported.ts'
import { SLOT_MEASURES, type SlotMeasureName } from '../../schema/measures.ts'
import { computeSum, groupBy } from '../../util/collections.ts'
import { ClaimcheckError, parseWithSchema } from '../../util/errors.ts'
import { alignMeasurements, readSamples } from '../samples.ts'
import { normalizeColumnName } from '../table.ts'
import { parseConditions } from './conditions.ts'
import type { Run } from './read-runs.ts'

export interface ScoreOptions {
  /** The column, scorer or metric to average. */
  value: string
  /**
   * The column that identifies a probe. Rows with one id are samples of that probe.
   * @defaultValue a log's own ids; in a table, the column `probe` or `id`, or else one probe per row
   */
  probe?: string
  /**
   * Conditions that a row must meet, such as `'coherent>=50'`.
   * @defaultValue []
   */
  where?: readonly string[]
  /**
   * The minimum and maximum score. With it, the interval bounds the exact mean.
   * @defaultValue [0, 1] if every score is 0 or 1; otherwise unbounded, and the interval bounds a winsorised mean
   */
  range?: readonly [low: number, high: number]
  /**
   * The column with the true labels of a random sample of rows. `value` is then a judge's label, and is corrected.
   * @defaultValue no correction
   */
  gold?: string
}

const scoreOptionsSchema = z.strictObject({
  value: z.string().min(1),
  probe: z.string().min(1).optional(),
  where: z.array(z.string()).readonly().default([]),
  range: z
    .tuple([z.number(), z.number()])
    .readonly()
    .refine(([low, high]) => low < high, 'expected low < high')
    .optional(),
  gold: z.string().min(1).optional(),
}) satisfies z.ZodType<unknown, ScoreOptions>

type Scale = Pick<ImportedScores, 'unit' | 'support' | 'range'>

function inferScale(runs: readonly Run[], { range, gold }: ScoreOptions): Scale {
  const hasOnly = (run: Run, allowed: readonly number[]): boolean =>
    run.values.every(({ values }) => values.every((value) => allowed.includes(value)))
  const isFraction = range
    ? range[0] === 0 && range[1] === 1
    : runs.every((run) => hasOnly(run, run.grades ?? [0, 1]))
  if (!isFraction) return { unit: '', support: 'real', range }
  // A corrected rate is not a count of rows, so never() and always() do not apply to it.
  const isBinary = gold === undefined && runs.every((run) => hasOnly(run, [0, 1]))
  return { unit: 'rate', support: isBinary ? 'binary' : 'unit', range: [0, 1] }
}

const sumDroppedRows = (dropped: readonly DroppedRows[]): DroppedRows[] =>
  groupBy(dropped, ({ condition }) => condition).map((group) => ({
    condition: group[0].condition,
    count: computeSum(group.map(({ count }) => count)),
    total: computeSum(group.map(({ total }) => total)),
  }))

/** Reads each list of files into one arm's scores. All have the same probes and scale. */
export async function readScoreSides(
  sides: readonly (readonly string[])[],
  rawOptions: ScoreOptions,
): Promise<ImportedScores[]> {
  const { where, ...options } = parseWithSchema(scoreOptionsSchema, rawOptions, 'The selection of scores')
  if (options.gold !== undefined && normalizeColumnName(options.gold) === normalizeColumnName(options.value))
    throw new ClaimcheckError(
      'CONFLICTING_OPTIONS',
      `The gold column must differ from the value column, ${options.value}.`,
    )
  const columns = { ...options, conditions: parseConditions(where) }
  // Every spec imports this module, and few read result files.
  const { readRuns } = await import('./read-runs.ts')
  const filesBySide = await Array.fromAsync(sides, (paths) =>
    Array.fromAsync(paths, (path) => readRuns(path, columns)),
  )
  const runsBySide = filesBySide.map((files) => files.flatMap(({ runs }) => runs))
  const { probes, clusters, seeds, values, notes } = alignMeasurements(sides, runsBySide)
  const scale = inferScale(runsBySide.flat(), options)
  return filesBySide.map((files, side) => ({
    name: options.value,
    ...scale,
    probes,
    clusters,
    runs: runsBySide[side]!.map(({ path, format, model }, s) => ({
      path,
      format,
      model,
      seed: seeds[side]![s] ?? null,
      observations: values[side]![s]!.map((samples, i) => ({ kind: 'score', probe: probes[i]!, ...samples })),
    })),
    dropped: sumDroppedRows(files.flatMap(({ dropped }) => dropped)),
    notes: [...files.flatMap((file) => file.notes), ...notes],
  }))
}

/**
 * Reads one arm's scores from tables, or from logs of Inspect, lm-evaluation-harness or promptfoo, one file per seed.
 *
 * @example const tuned = evals.imported('tuned', await readScores('logs/tuned.eval', { value: 'match' }))
 */
export async function readScores(
  files: string | readonly string[],
  options: ScoreOptions,
): Promise<ImportedScores> {
  const paths = parseWithSchema(z.array(z.string()).min(1), [files].flat(), 'The list of result files')
  return (await readScoreSides([paths], options))[0]!
}

/** Like `readScoreSides`, for a built-in slot measure in the columns that claimcheck exports. */
export function readSlotScoreSides(
  sides: readonly (readonly string[])[],
  measure: SlotMeasureName,
): ImportedScores[] {
  const { samples, paths, notes } = readSamples(sides, measure)
  const logProbSamples = measure === 'gain' ? readSamples(sides, 'logProb').samples : undefined
  const { unit, support, range } = SLOT_MEASURES[measure]
  return samples.map(({ probes, clusters, seeds, values }, side) => ({
    name: measure,
    builtIn: measure,
    unit,
    support,
    range: range.some(Number.isFinite) ? range : undefined,
    probes,
    clusters,
    runs: values.map((row, s) => ({
      path: paths[side]![s]!,
      format: 'table',
      seed: seeds[s] ?? null,
      observations: probes.map((probe, i) => ({
        kind: 'score',
        probe,
        values: [row[i]!],
        logProb: logProbSamples?.[side]!.values[s]![i],
      })),
    })),
    dropped: [],
    notes,
  }))
}
