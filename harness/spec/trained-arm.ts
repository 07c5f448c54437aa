import * as z from 'zod'
import { backendNameSchema } from '../schema/backend-settings.ts'
import { messagesSchema, type Row, toolsSchema } from '../schema/conversation.ts'
import { type Recipe, recipeSchema, type RecipeInput, countSteps } from '../schema/recipe.ts'
import { attachDigest, type Digested, type TrainedArmDefinition } from '../schema/cell-request.ts'
import { mergeDefined } from '../util/collections.ts'
import { parseWithSchema, ClaimcheckError } from '../util/errors.ts'
import type { Arm, StudyContext, Variant } from './arm.ts'
import type { Criterion } from './criteria.ts'
import type { Measure } from './measure.ts'
import { createEarlyStoppedArm } from './early-stopped-arm.ts'
import { getSpecContext } from './context.ts'

export const seedListSchema = z
  .array(z.int().nonnegative())
  .min(1)
  .refine((seeds) => new Set(seeds).size === seeds.length, 'expected distinct seeds')

const chatRowSchema = z
  .strictObject({ messages: messagesSchema, target: z.string().optional(), tools: toolsSchema.optional() })
  .refine(
    (row) =>
      row.target !== undefined || (row.messages.length > 1 && row.messages.at(-1)?.role === 'assistant'),
    'a row must have a `target`, or end with an assistant message',
  )
const textRowSchema = z.strictObject({ messages: z.array(z.never()).default([]), text: z.string().min(1) })

/** A union would report the issues of both schemas. */
const rowSchema = z.unknown().transform((row, context): Row => {
  const { data, error } = ((row as Row | null)?.text === undefined ? chatRowSchema : textRowSchema).safeParse(
    row,
  )
  for (const issue of error?.issues ?? []) context.addIssue({ ...issue })
  return data ?? z.NEVER
})
const rowListSchema = z.array(rowSchema).min(1, 'expected at least one row')

type RowList = readonly (Row | { text: string })[]

export interface TrainOptions {
  /** The training rows, or a function that returns the rows for a training seed. */
  rows: RowList | ((seed: number) => RowList)
  /**
   * The recipe fields that override those of the study.
   * @defaultValue the study's `recipe`
   */
  recipe?: RecipeInput
  /**
   * The training seeds. The arm is trained once per seed.
   * @defaultValue the study's `seeds`
   */
  seeds?: number[]
  /**
   * The name of the entry in the `backends` config field that trains and runs this arm.
   * @defaultValue the study's `backend`
   */
  backend?: string
}

export interface TrainedArm extends Arm {
  /** Returns the checkpoint of the same training run after `step` steps. */
  at(step: number): Arm
  /** Returns a checkpoint for each multiple of `every` steps, and the final checkpoint. */
  checkpoints(every: number): Arm[]
  /**
   * Returns, for each seed, the first checkpoint whose measure is in `band`, so that arms are compared at equal
   * effect size. Checkpoints are `options.every` steps apart (default 1).
   *
   * @example tuned.until((arm) => gain(arm, pilot), between(5, 10), { every: 5 })
   */
  until(measure: (arm: Arm) => Measure, band: Criterion, options?: { every?: number }): Arm
}

const trainOptionsSchema = z.strictObject({
  rows: z.unknown(),
  recipe: z.looseObject({}).optional(),
  seeds: seedListSchema.optional(),
  backend: backendNameSchema.optional(),
})

export const countTrainingSteps = ({ value }: Variant['definition']): number =>
  value.kind === 'trained' ? countSteps(value.recipe, value.rows.length) : 0

export function createTrainedArm(
  name: string,
  study: StudyContext,
  defaults: { seeds: number[]; recipe: Recipe },
  options: TrainOptions,
): TrainedArm {
  const armLabel = `Arm "${name}"`
  const parsedOptions = parseWithSchema(trainOptionsSchema, options, armLabel)
  const recipe = parseWithSchema(
    recipeSchema,
    mergeDefined(defaults.recipe, parsedOptions.recipe),
    `The recipe of arm "${name}"`,
  )
  // The rows are cloned, so that mutating the caller's array does not change this arm.
  const rowSource = Array.isArray(options.rows) ? structuredClone<RowList>(options.rows) : options.rows
  const definitions = new Map<number, Digested<TrainedArmDefinition>>()
  const getVariants = (): Variant[] =>
    (getSpecContext().getRunOverrides().seeds ?? parsedOptions.seeds ?? defaults.seeds).map((seed) => ({
      definition: definitions.getOrInsertComputed(seed, () => {
        const rows = typeof rowSource === 'function' ? rowSource(seed) : rowSource
        return attachDigest({
          kind: 'trained',
          recipe,
          seed,
          rows: parseWithSchema(z.object({ rows: rowListSchema }), { rows }, armLabel).rows,
        })
      }),
    }))
  const getLastStep = (): number =>
    Math.min(...getVariants().map(({ definition }) => countTrainingSteps(definition)))

  const arm: Arm = { name, study, backend: parsedOptions.backend, getVariants }
  const getCheckpoint = (step: number): Arm => ({
    ...arm,
    label: `${name} at step ${step}`,
    getVariants() {
      if (!Number.isInteger(step) || step < 1 || step > getLastStep()) {
        throw new ClaimcheckError(
          'CHECKPOINT_OUT_OF_RANGE',
          `${armLabel} has no checkpoint at step ${step}. Pass an integer \`step\` from 1 to ${getLastStep()}.`,
        )
      }
      return getVariants().map((variant) => ({ ...variant, step }))
    },
  })
  const listCheckpoints = (every: number): Arm[] => {
    const count = Math.ceil(
      getLastStep() / parseWithSchema(z.int().positive(), every, 'The checkpoint interval `every`'),
    )
    return Array.from({ length: count }, (_, index) =>
      getCheckpoint(Math.min((index + 1) * every, getLastStep())),
    )
  }
  const until: TrainedArm['until'] = (measure, band, untilOptions = {}) => {
    const { every } = parseWithSchema(
      z.strictObject({ every: z.number().default(1) }),
      untilOptions,
      'The options of until()',
    )
    return createEarlyStoppedArm(band, measure, arm, listCheckpoints(every))
  }
  return { ...arm, at: getCheckpoint, checkpoints: listCheckpoints, until }
}
