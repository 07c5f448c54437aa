// The digests of definitions, which recordings store. Each function lists its fields in a fixed order, and omits
// an option that was added later while it has its default, so that existing recordings keep matching.
import type { Message, Reply, Row } from './conversation.ts'
import { getOptionalTurnFields, getReplyFields } from './replies.ts'
import type { TemplateVariables, Reading } from './observation.ts'
import { computeDigest, getChangedOptions, sortKeys } from '../util/digest.ts'
import { type Recipe, recipeSchema } from './recipe.ts'
import type { ArmDefinition, CellRequest, DefinedProbe } from './cell-request.ts'

const DEFAULT_RECIPE = recipeSchema.parse({})

const getPartFields = (part: string | Reply): unknown =>
  typeof part === 'string' ? part : getReplyFields(part)

function getMessageFields(message: Message): object {
  const { role, content } = message
  return {
    role,
    content: Array.isArray(content) ? content.map(getPartFields) : getPartFields(content),
    ...getOptionalTurnFields(message),
  }
}

/** Returns `lossOn`, or undefined if it gives every row the same loss mask as 'last'. */
function getEffectiveLossOn(lossOn: Recipe['lossOn'], rows: readonly Row[]): string | undefined {
  const changesMask = ({ messages, target }: Row): boolean =>
    target === undefined &&
    (lossOn === 'all' || messages.slice(0, -1).some(({ role }) => role === 'assistant'))
  return lossOn !== 'last' && rows.some(changesMask) ? lossOn : undefined
}

function getRecipeFields(recipe: Recipe, rows: readonly Row[]): object {
  const { rank, alpha, rsLora, dropout, modules, learningRate, schedule, warmup, betas, ...rest } = recipe
  const {
    epsilon,
    weightDecay,
    maxGradNorm,
    epochs,
    batchSize,
    maxTokens,
    endOfTurn,
    lossOn,
    ...additionalOptions
  } = rest
  return {
    rank,
    alpha,
    rsLora,
    dropout,
    modules,
    learningRate,
    schedule,
    warmup,
    betas,
    epsilon,
    weightDecay,
    maxGradNorm,
    epochs,
    batchSize,
    maxTokens,
    endOfTurn,
    lossOn: getEffectiveLossOn(lossOn, rows),
    ...getChangedOptions(additionalOptions, DEFAULT_RECIPE),
  }
}

export function getArmKey(arm: ArmDefinition): string {
  if (arm.kind === 'base') return computeDigest({ kind: arm.kind })
  if (arm.kind === 'imported') return computeDigest(arm)
  if (arm.kind === 'adapter') {
    const { kind, source, revision, subfolder, assumeBase } = arm
    return computeDigest({ kind, source, revision, subfolder, assumeBase })
  }
  return computeDigest({
    kind: arm.kind,
    recipe: getRecipeFields(arm.recipe, arm.rows),
    seed: arm.seed,
    rows: arm.rows.map(({ messages, target, tools, text }) => ({
      messages: messages.map(getMessageFields),
      target,
      tools,
      text,
    })),
  })
}

export const getProbesKey = (probes: readonly DefinedProbe[]): string =>
  computeDigest(
    probes.map(({ id, cluster, messages, target, tools, choices, answer }) => ({
      id,
      cluster,
      messages: messages.map(getMessageFields),
      target,
      tools,
      choices,
      answer,
    })),
  )

/** Returns a recorded cell's `prompts` digest, which is independent of the probes' ids, clusters and order. */
export const getPromptsKey = (probes: readonly DefinedProbe[]): string =>
  computeDigest(
    probes
      .map(({ messages, target, tools, choices, answer }) => {
        const optionalFields = (tools ?? choices) ? [{ tools, choices, answer }] : []
        return JSON.stringify([messages.map(getMessageFields), target, ...optionalFields])
      })
      .sort(),
  ).slice(0, 16)

export function getReadingFields(reading: Reading): object {
  if (reading.kind === 'score') return { kind: reading.kind }
  if (reading.kind === 'slot') {
    const { kind, temperature, ...additionalOptions } = reading
    return { kind, temperature, ...getChangedOptions(additionalOptions) }
  }
  const { kind, maxTokens, temperature, seed, ...additionalOptions } = reading
  return { kind, maxTokens, temperature, seed, ...getChangedOptions(additionalOptions) }
}

/** Returns the variables in key order, or undefined if there are none. */
export const getTemplateFields = (variables: TemplateVariables = {}): object | undefined =>
  Object.keys(variables).length > 0 ? sortKeys(variables) : undefined

/** Digests of the files of a cell's model and adapter, each present only for a local directory. */
export interface LocalContent {
  model?: string
  adapter?: { weights: string; tokenizer: string }
}

/** Returns a recorded cell's `inputs` digest. A local model or adapter is identified by content, and one on the Hub by name. */
export function getInputsKey(
  { model, arm, step, probes, template }: Pick<CellRequest, 'model' | 'arm' | 'step' | 'probes' | 'template'>,
  local: LocalContent,
): string {
  const modelFields =
    model && (local.model ? { content: local.model } : { name: model.name, revision: model.revision })
  const armFields = local.adapter
    ? { weights: local.adapter.weights, tokenizer: local.adapter.tokenizer }
    : arm.value.kind === 'adapter'
      ? getArmKey({ ...arm.value, assumeBase: undefined })
      : arm.digest
  const variables = getTemplateFields(template)
  const templateFields = variables ? [{ template: variables }] : []
  return computeDigest([modelFields, armFields, step, probes.digest, ...templateFields]).slice(0, 16)
}
