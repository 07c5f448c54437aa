import * as z from 'zod'
import { parseWithSchema } from '../../util/errors.ts'
import { formatValuePreview } from '../data-file.ts'
import {
  createIncompleteRunError,
  getDocumentDigest,
  type ResultFile,
  type ResultRow,
} from './result-file.ts'

const GRADES = new Map<unknown, number>(Object.entries({ C: 1, P: 0.5, I: 0, N: 0 }))

/** A .eval file's summaries shorten long inputs, so only this many characters of a message are compared. */
const COMPARED_LENGTH = 400

const idSchema = z.union([z.string(), z.number()])

const headerSchema = z.object({
  status: z.string(),
  error: z.object({ message: z.string() }).nullish(),
  eval: z.object({
    model: z.string().optional(),
    dataset: z.object({ sample_ids: z.array(idSchema).nullish() }).optional(),
    config: z
      .object({ epochs: z.int().nullish(), epochs_reducer: z.array(z.string()).nullish() })
      .default({}),
  }),
  results: z.object({ total_samples: z.int().optional(), completed_samples: z.int().optional() }).nullish(),
})

const contentSchema = z.union([z.string(), z.array(z.object({ text: z.string().optional() }))])

const sampleSchema = z.object({
  id: idSchema,
  epoch: z.int(),
  input: z.union([z.string(), z.array(z.object({ content: contentSchema }))]).default(''),
  target: z.unknown().optional(),
  metadata: z.unknown().optional(),
  scores: z.record(z.string(), z.object({ value: z.unknown().optional() })).nullish(),
  error: z
    .union([z.string(), z.object({ message: z.string() }).transform(({ message }) => message)])
    .nullish(),
  invalidation: z.unknown().optional(),
})

type InspectSample = z.infer<typeof sampleSchema>

export const isInspectLog = (value: unknown): boolean =>
  typeof Object(value).status === 'string' && typeof Object(value).eval === 'object'

/** Converts letter grades to numbers. Any other text is left for the caller to reject, where Inspect would score 0. */
function convertGrades(value: unknown): unknown {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return GRADES.get(value) ?? value
  return Object.fromEntries(Object.entries(value).map(([key, field]) => [key, convertGrades(field)]))
}

function listInputTexts({ input }: InspectSample): string[] {
  const contents = typeof input === 'string' ? [input] : input.map(({ content }) => content)
  return contents.map((content) =>
    (typeof content === 'string' ? content : content.map(({ text }) => text).join(''))
      .replace(/\s+/g, '')
      .slice(0, COMPARED_LENGTH),
  )
}

function toRow(sample: InspectSample, path: string): ResultRow {
  const { id, epoch, target, metadata, scores, error, invalidation } = sample
  const values = Object.entries(scores ?? {}).map(([scorer, { value }]) => [scorer, convertGrades(value)])
  return {
    location: `${path}, sample ${formatValuePreview(id)}, epoch ${epoch}`,
    fields: { id, epoch, target, metadata, ...Object.fromEntries(values) },
    probe: String(id),
    document: getDocumentDigest(listInputTexts(sample)),
    error: error ?? (invalidation ? 'it was invalidated' : undefined),
  }
}

/** Converts an Inspect log. `samples` are the full samples of a .json log, or the summaries of a .eval log. */
export function parseInspectLog(header: unknown, samples: unknown, path: string): ResultFile {
  const parse = <Schema extends z.ZodType>(schema: Schema, value: unknown): z.output<Schema> =>
    parseWithSchema(schema, value, `The Inspect log ${path}`, 'INVALID_DATA_FILE')
  const { status, error, eval: task, results } = parse(headerSchema, header)
  // A run that is cancelled after its last sample loses nothing, and the sample count below verifies that.
  const isCancelledAtEnd = status === 'cancelled' && results?.total_samples !== undefined
  if (status !== 'success' && !isCancelledAtEnd) {
    const cause = error ? ` (${formatValuePreview(error.message)})` : ''
    throw createIncompleteRunError(path, `its status is ${formatValuePreview(status)}${cause}`)
  }

  // A sample that is logged again replaces its earlier record.
  const rowsByLocation = new Map<string, ResultRow>()
  for (const rawSample of parse(z.array(z.unknown()), samples ?? [])) {
    const sample = parse(sampleSchema, rawSample)
    rowsByLocation.set(`${sample.epoch} ${sample.id}`, toRow(sample, path))
  }
  const rows = [...rowsByLocation.values()]
  const { epochs, epochs_reducer: reducers } = task.config
  const plannedCount = (task.dataset?.sample_ids?.length ?? 0) * (epochs ?? 1)
  const expectedCount = Math.max(plannedCount, results?.total_samples ?? 0)
  const completedCount = Math.min(rows.length, results?.completed_samples ?? Infinity)
  if (completedCount < expectedCount && !rows.some((row) => row.error !== undefined))
    throw createIncompleteRunError(
      path,
      `its status is "${status}", with ${completedCount} of ${expectedCount} samples logged`,
    )

  const notes = []
  if (isCancelledAtEnd) notes.push(`${path} has the status "cancelled", but every planned sample is scored.`)
  if (reducers?.length && !reducers.includes('mean'))
    notes.push(`${path} reduces its epochs with ${reducers.join(', ')}, but this estimate is their mean.`)
  const grades = [...GRADES.values()]
  return { format: 'Inspect', model: task.model, rows, armColumns: [], variantColumns: [], grades, notes }
}
