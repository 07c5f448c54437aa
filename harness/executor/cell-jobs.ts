// The single definition of the work behind a cell. `claimcheck plan` counts these jobs, and `Measurer` runs them.
import type { ModelRef } from '../schema/backend.ts'
import { type CellRequest, formatArmLabel } from '../schema/cell-request.ts'
import type { TrainingPlan } from '../schema/recipe.ts'
import type { RepliesJob } from './frozen-replies.ts'
import { BASE_MODEL_LABEL, type Weights } from './inference.ts'
import type { PreparedCell } from './preflight.ts'

export interface TrainingJob {
  model: ModelRef
  plan: TrainingPlan
  /** The step whose checkpoint the cell measures. */
  step: number
  label: string
}

/** Runs the query of the cell's reading handler on one set of weights. */
export interface InferenceJob {
  weights: Weights
  /** The job that produces `weights.adapter`, if claimcheck trains that adapter. */
  training?: TrainingJob
}

export interface CellJobs {
  /** Generates the pending frozen replies. The other jobs have placeholder text for those until it has run. */
  replies?: RepliesJob
  training?: TrainingJob
  /** The arm's job, followed by the base model's if the request has `withBase`. */
  inferences: InferenceJob[]
}

export function createCellJobs(request: CellRequest, prepared: PreparedCell): CellJobs {
  const { adapter, chat, replyChat, plan, pendingReplies } = prepared
  const model = prepared.model.ref
  const label = formatArmLabel(request)
  const training = plan && { model, plan, step: request.step ?? plan.steps.length, label }
  const baseJob: InferenceJob = { weights: { model, chat, label: BASE_MODEL_LABEL } }
  const armJob = adapter || training ? { weights: { model, chat, adapter, label }, training } : baseJob
  return {
    replies: pendingReplies.length > 0 ? { model, chat: replyChat, replies: pendingReplies } : undefined,
    training,
    inferences: request.withBase ? [armJob, baseJob] : [armJob],
  }
}
