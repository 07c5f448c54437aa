import * as z from 'zod'
import { SUMMARIZED_MEASURE_NAMES } from './measures.ts'
import { cellSchema, observationSchema, shownProbeSchema } from './observation.ts'

export const RESULT_VERSION = 1

/** A null end is unbounded. */
const intervalSchema = z.tuple([z.number().nullable(), z.number().nullable()])
const verdictSchema = z.enum(['holds', 'refuted', 'inconclusive'])

/** "rate" and "points" (a difference of rates) are fractions shown as percentages. Users add their own. */
const unitSchema = z.string().describe('rate, points, nats, ratio, probes, or the unit of a custom measure')

/** The values at which each probe's (or cluster's) value is clipped. Every observed value is between them. */
const limitsSchema = z.tuple([z.number(), z.number()])

/** The population quantity that an interval bounds. */
const quantitySchema = z.object({
  statistic: z.enum(['mean', 'count', 'custom']),
  /** The unit that has equal weight. */
  weighting: z.enum(['probe', 'cluster']),
  clipping: z.enum(['none', 'floored', 'winsorised']),
  /** Absent if they differ between seeds or probe sets, or for a ratio. */
  limits: limitsSchema.optional(),
})

const estimateSchema = z.object({
  /** The label, such as "emission(k3, demoFree)". */
  measure: z.string(),
  /** Set if the measure was built by `retention()`, whatever its name. */
  kind: z.literal('retention').optional(),
  unit: unitSchema,
  estimate: z.number().nullable(),
  interval: intervalSchema,
  level: z.number(),
  method: z.string(),
  quantity: quantitySchema.optional(),
  effect: z.object({ name: z.string(), value: z.number() }).optional(),
  /** For a rate at one seed: the number of probes that meet the condition. */
  count: z.int().optional(),
  probes: z.int(),
  clusters: z.int(),
  seeds: z.array(z.int()),
  /** Display text, such as "seed 42 only", "each of 3 seeds" or "mean over 5 seeds, assumed normal". */
  scope: z.string(),
  /** Whether the estimate is about probes like these, or about exactly these probes. */
  population: z.enum(['sampled', 'fixed']).optional(),
  /** With several seeds: each seed that ran, or the recipe's mean over seeds. */
  seedScope: z.enum(['each', 'recipe']).optional(),
  /** Arms that have one run while others have several seeds. The estimate is conditional on that run. */
  singleRuns: z.array(z.object({ arm: z.string().optional(), seed: z.int().optional() })).optional(),
  /** Seeds that are excluded because another arm lacks them. */
  unpairedSeeds: z.array(z.int()).optional(),
  /** For a comparison of trained arms: Student's t interval across seeds. `interval` contains it. */
  runNoiseInterval: intervalSchema.optional(),
  perSeed: z
    .array(
      z.object({
        seed: z.int(),
        estimate: z.number().nullable(),
        interval: intervalSchema,
        limits: limitsSchema.optional(),
        verdict: verdictSchema.optional(),
      }),
    )
    .optional(),
  variance: z.object({ seeds: z.number(), probes: z.number() }).optional(),
  signFlip: z.boolean().optional(),
  /** For each `where` condition of each imported arm: the rows that it dropped, of the `total` that the earlier ones kept. */
  dropped: z
    .array(
      z.object({ arm: z.string(), condition: z.string(), count: z.int(), total: z.int(), share: z.number() }),
    )
    .optional(),
  /** The number of gold labels with which a judge's labels were corrected. */
  goldLabels: z.int().optional(),
})

/** One measure against one criterion. A claim on a list of measures, or an ordering, has several. */
const checkSchema = estimateSchema.extend({
  verdict: verdictSchema,
  /** With several seeds: an upper confidence bound on the share of other seeds that fail the claim. */
  unseenSeedBound: z.number().optional(),
  /** The values that the criterion accepts. */
  accepts: intervalSchema,
  /** Display text: the cause of an inconclusive verdict, and what would decide it. */
  advice: z.string().optional(),
  /** The total probes or seeds that would probably decide it. */
  needs: z.object({ probes: z.int().optional(), seeds: z.int().optional() }).optional(),
})

const warningSchema = z.object({
  kind: z.enum([
    'saturated',
    'near-tie',
    'near-miss',
    'reasoning',
    'empty',
    'tool-call',
    'duplicate',
    'capped',
    'sign-flip',
    'underpowered',
    'replayed',
    'imported',
  ]),
  message: z.string(),
})

const exampleSchema = shownProbeSchema.partial().extend({
  /** The label, such as "emission(k3, demoFree) at seed 42". */
  label: z.string(),
  observation: observationSchema,
  /** The seed of the search that found it, and the numbers of draws and of shrink steps. */
  replay: z.object({ seed: z.int(), tried: z.int(), shrinks: z.int() }).optional(),
})

/** Paths are relative to the project's root. */
const sourceLocationSchema = z.object({
  /** The spec file that ran the test. */
  file: z.string(),
  /** The module that declares the test, if that is not `file`. `line` then refers to this module. */
  declaredIn: z.string().optional(),
  line: z.int().optional(),
})

/** The top-level numbers are those of the deciding check. They are absent if the verdict is 'error'. */
export const claimResultSchema = checkSchema.partial().extend({
  name: z.string(),
  /** The enclosing `describe` blocks. */
  suite: z.array(z.string()),
  ...sourceLocationSchema.shape,
  verdict: z.enum([...verdictSchema.options, 'error']),
  /** The verdict that makes the claim pass. */
  expected: verdictSchema,
  passed: z.boolean(),
  /** Display text, such as "below 35%". */
  criterion: z.string().optional(),
  error: z.string().optional(),
  /** The stable identifier of the error's cause. */
  errorCode: z.string().optional(),
  source: z.enum(['measured', 'replayed', 'imported', 'mixed']).optional(),
  /** Every check, when there are several. */
  checks: z.array(checkSchema).optional(),
  /** The estimates of the measures that an ordering compares. */
  terms: z.array(estimateSchema).optional(),
  counterexamples: z.array(exampleSchema).default([]),
  /** Completions, for a claim about generated text. */
  samples: z.array(exampleSchema).default([]),
  /** The commonest completions, or the commonest greedy tokens at the slot, of the first arm. */
  answers: z.array(z.object({ text: z.string(), count: z.int() })).optional(),
  warnings: z.array(warningSchema).default([]),
  /** The ids of the cells that the claim was evaluated on. */
  cells: z.array(z.string()).default([]),
})

const resultCellSchema = cellSchema.extend({
  id: z.string(),
  source: z.enum(['measured', 'replayed', 'imported']),
  /** Whether a search drew its probes. Such a cell is not part of the study's own grid of arms and probe sets. */
  drawn: z.boolean().optional(),
  /** One per observation. Absent when each probe is a cluster of its own. */
  clusters: z.array(z.string()).optional(),
  /** One per observation. Absent when the measurements were made elsewhere, on other text. */
  conversations: z.array(shownProbeSchema).optional(),
})

/** A standard measure of one arm on one probe set, over its seeds. The figures plot these. */
const summarySchema = estimateSchema.extend({
  study: z.string(),
  arm: z.string(),
  step: z.int().optional(),
  probeSet: z.string(),
  measure: z.enum(SUMMARIZED_MEASURE_NAMES),
  cells: z.array(z.string()),
})

/** The difference of one measure: this run minus the baseline. */
const baselineChangeSchema = summarySchema.extend({
  measure: z.enum([...summarySchema.shape.measure.options, 'textRate']),
  /** Names a text measure, or a slot measure at a temperature other than 1. */
  label: z.string().optional(),
  status: z.enum(['moved', 'unchanged', 'undecided']),
  tolerance: z.number(),
})

/** A spec file that did not load, or a vitest test that is not a claim. */
const otherResultSchema = z.object({
  name: z.string(),
  ...sourceLocationSchema.shape,
  passed: z.boolean(),
  error: z.string().optional(),
  /** The stable identifier of the error's cause. */
  errorCode: z.string().optional(),
})

export const runResultSchema = z.object({
  format: z.literal('claimcheck-result'),
  version: z.literal(RESULT_VERSION),
  claimcheck: z.string(),
  /** The command that reproduces the run. */
  command: z.string(),
  startedAt: z.iso.datetime(),
  seconds: z.number(),
  /** The most severe outcome. A pinned claim with its expected verdict counts as passed. */
  outcome: z.enum(['passed', 'refuted', 'inconclusive', 'error']),
  claims: z.array(claimResultSchema),
  others: z.array(otherResultSchema),
  skipped: z.int(),
  /** Warnings about the whole run, such as two cells that have the same prompts. */
  warnings: z.array(warningSchema),
  /** Empty unless a report that plots them was requested. */
  summaries: z.array(summarySchema),
  baseline: z
    .object({
      file: z.string(),
      movements: z.array(baselineChangeSchema),
      /** Cells of this run that the baseline lacks. */
      notInBaseline: z.array(z.string()),
      /** Cells of the baseline that this run did not compare. They fail a run unless `isFiltered`. */
      notCompared: z.array(z.string()).optional(),
      isFiltered: z.boolean().optional(),
      /** Cells whose generated text differs from the baseline's, whether or not a rate moved. */
      changedTexts: z.array(z.string()).optional(),
    })
    .optional(),
  cells: z.array(resultCellSchema),
})

export type EstimateResult = z.infer<typeof estimateSchema>
export type CheckResult = z.infer<typeof checkSchema>
export type Warning = z.infer<typeof warningSchema>
export type Example = z.infer<typeof exampleSchema>
export type SourceLocation = z.infer<typeof sourceLocationSchema>
export type ClaimResult = z.infer<typeof claimResultSchema>
export type ResultCell = z.infer<typeof resultCellSchema>
export type Summary = z.infer<typeof summarySchema>
export type BaselineChange = z.infer<typeof baselineChangeSchema>
export type OtherResult = z.infer<typeof otherResultSchema>
export type RunResult = z.infer<typeof runResultSchema>
