import * as z from 'zod'
import { computeSum } from '../../util/collections.ts'
import { sortKeys } from '../../util/digest.ts'
import { parseWithSchema } from '../../util/errors.ts'
import { type FileEntry, formatValuePreview } from '../data-file.ts'
import {
  createIncompleteRunError,
  getDocumentDigest,
  type ResultFile,
  type ResultRow,
} from './result-file.ts'

/** The `failureReason` of a sample whose provider or assertion threw. A failed assertion is 1. */
const ERROR_REASON = 2

const recordSchema = z.record(z.string(), z.unknown())

const gradeSchema = z.object({
  reason: z.string().optional(),
  metadata: z.object({ graderError: z.unknown().optional() }).nullish(),
})

const sampleSchema = z.object({
  testIdx: z.int(),
  promptIdx: z.int(),
  provider: z.object({ id: z.string(), label: z.string().nullish() }),
  prompt: z.object({ label: z.string().optional() }).optional(),
  vars: recordSchema.default({}),
  testCase: z.object({ vars: recordSchema.optional(), metadata: recordSchema.optional() }).default({}),
  success: z.boolean(),
  score: z.number().nullish(),
  namedScores: recordSchema.default({}),
  failureReason: z.int().optional(),
  error: z.string().nullish(),
  gradingResult: z.object({ componentResults: z.array(gradeSchema).optional() }).nullish(),
})

const outputSchema = z.object({
  results: z.object({
    version: z.literal(3),
    results: z.array(z.unknown()),
    stats: z.object({ successes: z.int(), failures: z.int(), errors: z.int().default(0) }),
  }),
  config: z.object({ tests: z.unknown().optional() }).optional(),
})

export const isPromptfooOutput = (value: unknown): boolean =>
  'version' in Object(Object(value).results) && 'stats' in Object(Object(value).results)

export const isPromptfooSample = (value: unknown): boolean =>
  ['testIdx', 'promptIdx', 'success'].every((key) => key in Object(value))

function findSampleError({
  failureReason,
  error,
  gradingResult,
}: z.infer<typeof sampleSchema>): string | undefined {
  if (failureReason === ERROR_REASON || (error && !gradingResult)) return error ?? 'promptfoo gives no reason'
  // A grader that fails is reported as a failed assertion.
  const failedGrade = gradingResult?.componentResults?.find(({ metadata }) => metadata?.graderError)
  return failedGrade && (failedGrade.reason ?? 'its grader failed')
}

function toRow(value: unknown, location: string): ResultRow {
  const sample = parseWithSchema(sampleSchema, value, location, 'INVALID_DATA_FILE')
  const { testIdx, promptIdx, provider, prompt, testCase, success, score, namedScores } = sample
  // Each repeat of a test has its own testIdx, so the variables identify the probe.
  const vars = sortKeys(testCase.vars ?? sample.vars)
  return {
    location,
    fields: {
      ...namedScores,
      success,
      score,
      provider: provider.label || provider.id,
      prompt: prompt?.label,
      promptIdx,
      testIdx,
      vars,
      metadata: testCase.metadata,
    },
    probe: `${formatValuePreview(Object.values(vars))} ${getDocumentDigest(vars).slice(0, 12)}`,
    error: findSampleError(sample),
  }
}

const createResultFile = (rows: ResultFile['rows'], notes: string[]): ResultFile => ({
  format: 'promptfoo',
  rows,
  armColumns: ['provider'],
  variantColumns: ['promptIdx'],
  notes,
})

export function parsePromptfooOutput(value: unknown, path: string): ResultFile {
  const { results: output, config } = parseWithSchema(
    outputSchema,
    value,
    `The promptfoo output ${path}`,
    'INVALID_DATA_FILE',
  )
  const rows = output.results.map((sample, index) => toRow(sample, `${path}, result ${index + 1}`))
  const expectedCount = computeSum(Object.values(output.stats))
  if (rows.length !== expectedCount)
    throw createIncompleteRunError(
      path,
      `it has ${rows.length} results, and its stats count ${expectedCount}`,
    )
  const testCount = new Set(rows.map(({ fields }) => fields.testIdx)).size
  if (Array.isArray(config?.tests) && testCount < config.tests.length)
    throw createIncompleteRunError(
      path,
      `it has results for ${testCount} of its ${config.tests.length} tests`,
    )
  return createResultFile(rows, [])
}

/** Converts promptfoo's JSON Lines output, which has the results and nothing else. */
export function parsePromptfooSamples(entries: AsyncIterable<FileEntry>, path: string): ResultFile {
  async function* readRows(): AsyncIterable<ResultRow> {
    for await (const { line, value } of entries) yield toRow(value, `${path}:${line}`)
  }
  return createResultFile(readRows(), [`${path} has no totals, so its row count is not verified.`])
}
