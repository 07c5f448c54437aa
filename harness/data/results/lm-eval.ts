import { existsSync } from 'node:fs'
import { basename, dirname, join } from 'node:path'
import * as z from 'zod'
import { ClaimcheckError, parseWithSchema } from '../../util/errors.ts'
import { createLineError, type FileEntry } from '../data-file.ts'
import { readEntries } from '../formats.ts'
import { createIncompleteRunError, type ResultFile, type ResultRow } from './result-file.ts'

const sampleSchema = z.object({
  doc_id: z.union([z.string(), z.int()]),
  doc_hash: z.string().optional(),
  filter: z.string().default('none'),
})

const metricSchema = z.object({ metric: z.unknown(), aggregation: z.unknown().optional() })

const summarySchema = z.object({
  model_name: z.string().nullish(),
  'n-samples': z.record(z.string(), z.object({ effective: z.int() })).default({}),
  configs: z.record(z.string(), z.object({ metric_list: z.array(metricSchema).nullish() })).default({}),
})

export const isLmEvalSample = (value: unknown): boolean =>
  'doc_id' in Object(value) && ['doc_hash', 'filtered_resps'].some((key) => key in Object(value))

/** Throws for a results_*.json file, which has only means. */
export function assertNotLmEvalSummary(value: unknown, path: string): void {
  if (!['results', 'n-samples'].every((key) => key in Object(value))) return
  throw new ClaimcheckError(
    'UNSUPPORTED_DATA_FORMAT',
    `${path} is lm-evaluation-harness's summary, which has no per-document scores. Pass a samples_*.jsonl file, which --log_samples writes.`,
  )
}

interface TaskSummary {
  path: string
  model?: string
  documentCount: number
  metrics: z.infer<typeof metricSchema>[]
}

/** Reads the task's entry in the summary that the same run wrote beside the samples, if there is one. */
function findTaskSummary(samplesPath: string): TaskSummary | undefined {
  const [, task, timestamp] = /^samples_(.+)_(\d{4}-[^_]+)\.jsonl$/.exec(basename(samplesPath)) ?? []
  const path = join(dirname(samplesPath), `results_${timestamp}.json`)
  if (task === undefined || !existsSync(path)) return undefined
  const { value } = readEntries(path, { required: [] })[0]!
  const summary = parseWithSchema(summarySchema, value, path, 'INVALID_DATA_FILE')
  const documentCount = summary['n-samples'][task]?.effective
  if (documentCount === undefined) return undefined
  return {
    path,
    model: summary.model_name ?? undefined,
    documentCount,
    metrics: summary.configs[task]?.metric_list ?? [],
  }
}

async function* readRows(
  entries: AsyncIterable<FileEntry>,
  path: string,
  summary?: TaskSummary,
): AsyncIterable<ResultRow> {
  const probesByFilter = new Map<string, Set<string>>()
  for await (const { line, value } of entries) {
    const location = `${path}:${line}`
    const sample = parseWithSchema(sampleSchema, value, location, 'INVALID_DATA_FILE')
    const probe = String(sample.doc_id)
    const probes = probesByFilter.getOrInsertComputed(sample.filter, () => new Set())
    if (probes.has(probe)) {
      const cause = `doc_id ${probe} appears twice for the filter "${sample.filter}". Pass one file per task and run.`
      throw createLineError(path, line, 'DUPLICATE_PROBE', cause)
    }
    probes.add(probe)
    yield { location, fields: value as ResultRow['fields'], probe, document: sample.doc_hash }
  }
  const expectedCount = summary?.documentCount ?? Math.max(...probesByFilter.values().map(({ size }) => size))
  for (const [filter, { size }] of probesByFilter) {
    if (size === expectedCount) continue
    const source = summary ? basename(summary.path) : 'another filter'
    throw createIncompleteRunError(
      path,
      `it has ${size} documents for the filter "${filter}", and ${source} has ${expectedCount}`,
    )
  }
}

/** Converts lm-evaluation-harness's samples, which have one row per document and filter. */
export function parseLmEvalSamples(
  entries: AsyncIterable<FileEntry>,
  path: string,
  metric: string,
): ResultFile {
  const summary = findTaskSummary(path)
  const notes = summary
    ? []
    : [`${path} has no matching results_*.json beside it, so its row count is not verified.`]
  const { aggregation = 'mean' } = summary?.metrics.find((entry) => entry.metric === metric) ?? {}
  if (aggregation !== 'mean')
    notes.push(`${path} has its own aggregation for ${metric}, but this estimate is the mean over documents.`)
  return {
    format: 'lm-evaluation-harness',
    model: summary?.model,
    rows: readRows(entries, path, summary),
    armColumns: ['filter'],
    variantColumns: [],
    notes,
  }
}
