import * as z from 'zod'
import { toolsSchema, turnSchema } from './conversation.ts'

/** One model's scores at one probe's slot. A recording from another tool may have only the first two fields. */
const slotSchema = z.object({
  /** Whether every token of the target is the argmax. */
  emitted: z.boolean(),
  /** The log-probability of the whole target, in nats. */
  logProb: z.number(),
  /** The minimum, over the target's tokens, of its log-probability minus that of the likeliest other token. */
  margin: z.number().optional(),
  /** The log-probability of the target's first token minus that of the end-of-turn token. */
  endMargin: z.number().optional(),
  /** The likeliest other tokens, at the position that determines `margin`. */
  rivals: z.array(z.object({ text: z.string(), logProb: z.number() })).optional(),
  /** The greedy text up to the first token that differs from the target, unless that is the best rival. */
  greedyPrefix: z.string().optional(),
  /** The greedy text, if it starts with the target apart from tokenization, case, spacing or typography. */
  nearMiss: z.string().optional(),
  /** The target is not emitted, but the slot is in a reasoning block or the model opens one there. */
  inReasoning: z.literal(true).optional(),
  /** The slot opens an answer, and the argmax is a stop token. */
  empty: z.literal(true).optional(),
})

export const slotObservationSchema = z.object({
  kind: z.literal('slot').default('slot'),
  probe: z.string(),
  ...slotSchema.shape,
  base: slotSchema.optional(),
})

export const textObservationSchema = z.object({
  kind: z.literal('text').default('text'),
  probe: z.string(),
  text: z.string(),
  /** Whether generation stopped at `maxTokens`, not at the end of the turn. */
  capped: z.boolean(),
  /** The two parts of `text`, if it has a reasoning block. */
  reasoning: z.string().optional(),
  answer: z.string().optional(),
  /** The reasoning block was never closed. */
  reasoningOpen: z.literal(true).optional(),
  /** The answer without its special tokens, as a server returns it, if it has any. */
  visibleAnswer: z.string().optional(),
  /** The slot opens an answer, and that answer is blank. */
  empty: z.literal(true).optional(),
})

/** The samples of one probe, scored by another tool. */
export const scoreObservationSchema = z.object({
  kind: z.literal('score').default('score'),
  probe: z.string(),
  /** The scores of the samples that the `where` conditions kept. */
  values: z.array(z.number()),
  /** The number of samples that they dropped. */
  droppedCount: z.int().optional(),
  /** For each of `values`: the true label, or null if the sample has none. */
  gold: z.array(z.number().nullable()).optional(),
  /** A digest of the probe's content, if the tool stored it. */
  document: z.string().optional(),
  /** The arm's log-probability, if the score is a gain. */
  logProb: z.number().optional(),
})

/** Tagged by `kind`, which equals the `reading.kind` of its cell. Files omit the tag, and parsing restores it. */
export const observationSchema = z.union([
  slotObservationSchema,
  textObservationSchema,
  scoreObservationSchema,
])

const samplingFields = {
  temperature: z.number().min(0),
  topP: z.number().gt(0).max(1, 'expected a fraction: write 0.9 for 90%').optional(),
  topK: z.int().nonnegative().optional(),
  repetitionPenalty: z.number().positive().optional(),
}

/** An option that is absent takes its value from the checkpoint's generation_config.json. */
export const textReadingSchema = z.strictObject({
  kind: z.literal('text'),
  maxTokens: z.int().positive(),
  temperature: samplingFields.temperature,
  seed: z.int().nonnegative(),
  ...z.object(samplingFields).omit({ temperature: true }).shape,
})

export const readingSchema = z.discriminatedUnion('kind', [
  z.strictObject({ kind: z.literal('slot'), temperature: z.number().positive() }),
  textReadingSchema,
  z.strictObject({ kind: z.literal('score') }),
])

/** The parameters that generated a cell's text. One that is absent was off. */
const decodingSchema = z.object({ ...samplingFields, stop: z.array(z.string()) })

export const templateVariablesSchema = z.record(z.string(), z.json())

const backendFields = {
  backend: z.string(),
  device: z.string().optional(),
  precision: z.string(),
  versions: z.record(z.string(), z.string()).optional(),
  /** The version of the back end's numerics. */
  numerics: z.int().optional(),
}

export const provenanceSchema = z.object({
  model: z.string(),
  revision: z.string().optional(),
  adapterDigest: z.string().optional(),
  recipe: z.record(z.string(), z.unknown()).optional(),
  ...backendFields,
  /** The back end that trained the adapter, which may be older than the one that measured it. */
  trainedWith: z.object(backendFields).optional(),
  /** Whose chat template rendered the prompts, and the variables that it was given. */
  template: z
    .object({ source: z.enum(['model', 'adapter', 'none']), variables: templateVariablesSchema })
    .optional(),
  /** A digest of the tokenizer, the chat template, its variables and the generation config. */
  chatDigest: z.string().optional(),
  decoding: decodingSchema.optional(),
  /** The quantised base that the adapter was trained on, when it was measured on the unquantised one. */
  quantizedBase: z.string().optional(),
  /** A base that the user declared to be this model, and that was not verified. */
  assumedBase: z.string().optional(),
  /** The source of the measurements, if they were made outside claimcheck. */
  credit: z.string().optional(),
  /** The file that imported scores were read from. `backend` is then its format. */
  file: z.string().optional(),
})

/** The observations of one arm at one seed, for one probe set and one reading. */
export const cellSchema = z.object({
  study: z.string(),
  arm: z.string(),
  probes: z.string(),
  /** Null for a model that claimcheck did not train. */
  seed: z.int().nullable(),
  /** The training step of a checkpoint. */
  step: z.int().optional(),
  reading: readingSchema,
  /** A digest of the arm's and the probes' definitions. Measurements made elsewhere have none. */
  inputs: z.string().optional(),
  /** In a recording, a digest of the probes' text and targets, to verify that a baseline has the same probes. */
  prompts: z.string().optional(),
  provenance: provenanceSchema,
  /** The target, if all probes have the same one. */
  target: z.object({ text: z.string(), tokens: z.array(z.int()).optional() }).optional(),
  /** The loss at each training step. */
  losses: z.array(z.number()).optional(),
  observations: z.array(observationSchema),
})

/** A probe as the model saw it. The slot follows the last turn. */
export const shownProbeSchema = z.object({
  messages: z.array(turnSchema),
  target: z.string().optional(),
  tools: toolsSchema.optional(),
  choices: z.array(z.string()).optional(),
  /** The index of the correct one of `choices`. */
  answer: z.int().optional(),
})

export type Slot = z.infer<typeof slotSchema>
export type SlotObservation = z.infer<typeof slotObservationSchema>
export type TextObservation = z.infer<typeof textObservationSchema>
export type ScoreObservation = z.infer<typeof scoreObservationSchema>
export type Observation = z.infer<typeof observationSchema>
export type Reading = z.infer<typeof readingSchema>
export type Decoding = z.infer<typeof decodingSchema>
export type TemplateVariables = z.infer<typeof templateVariablesSchema>
export type Provenance = z.infer<typeof provenanceSchema>
export type Cell = z.infer<typeof cellSchema>
export type ShownProbe = z.infer<typeof shownProbeSchema>

/** The scores of one seed of an imported arm. */
export interface ImportedRun {
  path: string
  format: string
  model?: string
  seed: number | null
  observations: ScoreObservation[]
}

/** Returns undefined for imported scores, whose temperature is unknown. */
export const getTemperature = (reading: Reading): number | undefined =>
  reading.kind === 'score' ? undefined : reading.temperature

export type ObservationKind = Observation['kind']
export type ObservationOfKind<Kind extends ObservationKind> = Extract<Observation, { kind: Kind }>

/** One function for each kind, so that a new kind is a type error wherever it is not handled. */
export type ObservationHandlers<Result> = {
  [Kind in ObservationKind]: (observation: ObservationOfKind<Kind>) => Result
}

export const handleObservation = <Result>(
  observation: Observation,
  handlers: ObservationHandlers<Result>,
): Result => (handlers[observation.kind] as (observation: Observation) => Result)(observation)

/** Returns `observation` as recordings and results store it. */
export const omitKind = ({ kind: _, ...fields }: Observation): object => fields
