import * as z from 'zod'
import type { TrainRequest } from './backend.ts'
import { draw } from '../util/random.ts'

const fractionSchema = z.number().min(0).lt(1, 'expected a fraction: write 0.05 for 5%')

export const recipeSchema = z.strictObject({
  /**
   * The rank of the LoRA matrices.
   * @defaultValue 16
   */
  rank: z.int().positive().default(16),
  /**
   * The LoRA update is scaled by `alpha / rank`.
   * @defaultValue 32
   */
  alpha: z.number().positive().default(32),
  /**
   * Whether to scale the update by `alpha / √rank` instead.
   * @defaultValue false
   */
  rsLora: z.boolean().default(false),
  /**
   * The dropout probability on the LoRA's input.
   * @defaultValue 0
   */
  dropout: fractionSchema.default(0),
  /**
   * The names of the modules that get a LoRA.
   * @defaultValue 'all-linear'
   */
  modules: z.union([z.array(z.string()).min(1), z.literal('all-linear')]).default('all-linear'),
  /**
   * The peak learning rate.
   * @defaultValue 2e-4
   */
  learningRate: z.number().positive().default(2e-4),
  /**
   * How the learning rate decays after the warm-up.
   * @defaultValue 'cosine'
   */
  schedule: z.enum(['cosine', 'linear', 'constant']).default('cosine'),
  /**
   * The fraction of steps over which the learning rate rises from zero.
   * @defaultValue 0
   */
  warmup: fractionSchema.default(0),
  /**
   * AdamW's decay rates for the first and second moments.
   * @defaultValue [0.9, 0.999]
   */
  betas: z.tuple([fractionSchema, fractionSchema]).default([0.9, 0.999]),
  /**
   * AdamW's term that keeps the denominator positive.
   * @defaultValue 1e-8
   */
  epsilon: z.number().positive().default(1e-8),
  /**
   * AdamW's decoupled weight decay.
   * @defaultValue 0
   */
  weightDecay: z.number().min(0).default(0),
  /**
   * The norm at which the gradient is clipped.
   * @defaultValue 1
   */
  maxGradNorm: z.number().positive().default(1),
  /**
   * The number of passes over the rows.
   * @defaultValue 1
   */
  epochs: z.int().positive().default(1),
  /**
   * The number of rows in a step.
   * @defaultValue 16
   */
  batchSize: z.int().positive().default(16),
  /**
   * The maximum length of a row. A longer row is an error, and is never truncated.
   * @defaultValue 2048
   */
  maxTokens: z.int().positive().default(2048),
  /**
   * Which token after the target gets loss: the end-of-turn token, the newline after it, or none.
   * @defaultValue 'token'
   */
  endOfTurn: z.enum(['token', 'newline', 'none']).default('token'),
  /**
   * Which tokens get loss in a row with no `target`: every assistant turn, the last one, or all tokens.
   * @defaultValue 'assistant'
   */
  lossOn: z.enum(['assistant', 'last', 'all']).default('assistant'),
})

export type Recipe = z.output<typeof recipeSchema>
export type RecipeInput = z.input<typeof recipeSchema>

export const countSteps = ({ epochs, batchSize }: Recipe, rowCount: number): number =>
  epochs * Math.ceil(rowCount / batchSize)

/** Implements the schedules of transformers' `get_scheduler`, whose warm-up starts from zero. */
export function computeLearningRate(
  { learningRate, schedule, warmup }: Recipe,
  step: number,
  stepCount: number,
): number {
  const warmupSteps = Math.ceil(warmup * stepCount)
  if (step < warmupSteps) return (learningRate * step) / warmupSteps
  const progress = (step - warmupSteps) / (stepCount - warmupSteps)
  const decay = { constant: 1, linear: 1 - progress, cosine: (1 + Math.cos(Math.PI * progress)) / 2 }
  return learningRate * decay[schedule]
}

export type TrainingPlan = Omit<TrainRequest, 'model' | 'saveAt'>

/**
 * Each epoch reshuffles the rows and keeps its last, smaller batch. A row is one or more token sequences,
 * which are always in the same batch.
 */
export function createTrainingPlan(recipe: Recipe, rows: TrainRequest['rows'][], seed: number): TrainingPlan {
  const { rank, alpha, rsLora, dropout, modules, betas, epsilon, weightDecay, maxGradNorm, batchSize } =
    recipe
  let sequenceCount = 0
  const sequenceIndices = rows.map((sequences) => sequences.map(() => sequenceCount++))
  const batches: number[][] = []
  for (let epoch = 0; epoch < recipe.epochs; epoch++) {
    const order = draw([...rows.keys()], rows.length, 'row order', seed, epoch)
    for (let start = 0; start < order.length; start += batchSize)
      batches.push(order.slice(start, start + batchSize).flatMap((row) => sequenceIndices[row]!))
  }
  return {
    seed,
    lora: { rank, alpha, rsLora, dropout, modules },
    adamW: { betas, epsilon, weightDecay, maxGradNorm },
    rows: rows.flat(),
    steps: batches.map((batch, step) => ({
      rows: batch,
      learningRate: computeLearningRate(recipe, step, batches.length),
    })),
  }
}
