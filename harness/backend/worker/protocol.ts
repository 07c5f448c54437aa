import * as z from 'zod'

/** Incremented when the fields or the meaning of a job change. protocol.py has the same value. */
export const PROTOCOL_VERSION = 2

const indexSchema = z.int().nonnegative()
const tokensSchema = z.array(indexSchema).min(1)
export const digestSchema = z.string().regex(/^[0-9a-f]{64}$/)
const modelSchema = z.strictObject({ name: z.string(), revision: z.string() })

/**
 * Token sequences as a prefix tree, so that a shared prefix is computed once. A segment continues its `parent` (-1 for
 * none), which precedes it. A read requests the log-probability of `token` after `offset` in `segment`.
 */
export const batchSchema = z.strictObject({
  segments: z.array(z.strictObject({ parent: z.int().min(-1), tokens: tokensSchema })),
  reads: z.array(z.strictObject({ segment: indexSchema, offset: indexSchema, token: indexSchema })),
})

export const scoreJobSchema = z.strictObject({
  kind: z.literal('score'),
  model: modelSchema,
  adapter: digestSchema.nullable(),
  batch: batchSchema,
  endOfTurn: indexSchema,
  temperature: z.number().positive(),
})

export const generateJobSchema = z.strictObject({
  kind: z.literal('generate'),
  model: modelSchema,
  adapter: digestSchema.nullable(),
  prompts: z.array(
    z.strictObject({
      tokens: tokensSchema,
      maxTokens: indexSchema.min(1),
      minTokens: indexSchema,
      temperature: z.number().min(0),
      seed: indexSchema,
      topP: z.number().positive().max(1).optional(),
      topK: indexSchema.min(1).optional(),
      repetitionPenalty: z.number().positive().optional(),
    }),
  ),
  stop: z.array(indexSchema),
})

export const trainJobSchema = z.strictObject({
  kind: z.literal('train'),
  model: modelSchema,
  seed: indexSchema,
  lora: z.strictObject({
    rank: indexSchema.min(1),
    alpha: z.number().positive(),
    rsLora: z.boolean(),
    dropout: z.number().min(0).lt(1),
    modules: z.union([z.array(z.string()).min(1), z.literal('all-linear')]),
  }),
  adamW: z.strictObject({
    betas: z.tuple([z.number(), z.number()]),
    epsilon: z.number().positive(),
    weightDecay: z.number().min(0),
    maxGradNorm: z.number().positive(),
  }),
  /** A step's loss is the sum over its reads of weight × negative log-probability. */
  steps: z.array(
    z.strictObject({ learningRate: z.number().min(0), batch: batchSchema, weights: z.array(z.number()) }),
  ),
  saveAt: z.array(indexSchema.min(1)).min(1),
})

export const jobSchema = z.discriminatedUnion('kind', [scoreJobSchema, generateJobSchema, trainJobSchema])

/** JSON has no NaN or infinity, so a non-finite number is encoded as null. */
const logProbSchema = z.number().nullable()

export const scoreResultSchema = z.object({
  reads: z.array(
    z.object({
      logProb: logProbSchema,
      endOfTurnLogProb: logProbSchema,
      top: z.array(z.object({ token: indexSchema, logProb: logProbSchema })),
    }),
  ),
})
export const generateResultSchema = z.object({
  completions: z.array(z.object({ tokens: z.array(indexSchema), capped: z.boolean() })),
})
export const trainResultSchema = z.object({
  losses: z.array(z.number()),
  adapters: z.array(z.object({ step: indexSchema, digest: digestSchema })),
})

/** The properties of a worker that can change a result. */
const engineInfoSchema = z.object({
  device: z.string(),
  precision: z.string(),
  versions: z.record(z.string(), z.string()),
  numerics: indexSchema.min(1),
})
export const identitySchema = z.object({
  protocol: z.literal(PROTOCOL_VERSION),
  engine: engineInfoSchema,
  slots: indexSchema.min(1),
})

const progressSchema = z.object({
  phase: z.string(),
  done: z.number().nullish(),
  total: z.number().nullish(),
  loss: z.number().nullish(),
})

export const createJobStateSchema = <Result extends z.ZodType>(resultSchema: Result) =>
  z.discriminatedUnion('state', [
    z.object({ state: z.literal('pending'), progress: progressSchema }),
    z.object({ state: z.literal('failed'), error: z.string() }),
    z.object({ state: z.literal('done'), engine: engineInfoSchema, result: resultSchema }),
  ])

export type EngineInfo = z.infer<typeof engineInfoSchema>
export type Batch = z.infer<typeof batchSchema>
export type Job = z.infer<typeof jobSchema>
export type TrainJob = z.infer<typeof trainJobSchema>
export type ScoreResult = z.infer<typeof scoreResultSchema>
