import { isAbsolute } from 'node:path'
import type { ErrorCode } from '../../util/error-codes.ts'
import { ClaimcheckError } from '../../util/errors.ts'
import { findDifferingTensor } from './compare-weights.ts'
import { isOffline } from './environment.ts'
import { findDirectory, isHubId } from './local-directory.ts'
import { type Model, readModelJson, resolveModel } from './model.ts'
import { HubUnavailableError } from './request.ts'
import { isCommit } from './snapshot.ts'

/** How the adapter's base relates to the model, where they are not verified to be equal. For provenance. */
export interface BaseMatch {
  /** The quantised checkpoint that the adapter was trained on. The model is its unquantised original. */
  quantizedBase?: string
  /** The base name in adapter_config.json that was assumed, not verified, to be the model. */
  assumedBase?: string
}

const QUANTIZED_SUFFIX = /(-unsloth)?-bnb-[48]bit$/

/**
 * Throws if the adapter was trained on a base other than `model`. A base model and its chat fine-tune have the same
 * tensor shapes, so the adapter would load without error and produce incorrect scores.
 */
export async function assertSameBase(
  { baseModel, baseRevision }: { baseModel?: string | undefined; baseRevision?: string | undefined },
  model: Model,
  root: string = process.cwd(),
  { assumeBase }: { assumeBase?: string | undefined } = {},
): Promise<BaseMatch> {
  if (baseModel === undefined) return {}
  const base = parseCachePath(baseModel) ?? { name: baseModel, revision: baseRevision }
  const baseDirectory = findDirectory(base.name, root)
  const { name, revision } = model.ref
  if (baseDirectory === name) return {}
  const isSameHubId = !baseDirectory && !isAbsolute(name) && base.name.toLowerCase() === name.toLowerCase()
  if (isSameHubId && (!isCommit(base.revision ?? '') || base.revision === revision)) return {}

  const baseName = getLastComponent(base.name)
  const isQuantized = QUANTIZED_SUFFIX.test(baseName) && !QUANTIZED_SUFFIX.test(getLastComponent(name))
  const match: BaseMatch = isQuantized ? { quantizedBase: baseModel } : {}
  if (assumeBase === baseModel) return { ...match, assumedBase: baseModel }

  const createError = (code: ErrorCode, cause: string): ClaimcheckError =>
    new ClaimcheckError(
      code,
      `The adapter was trained on ${baseModel}${isSameHubId ? ` at ${base.revision}` : ''}, but the model is ` +
        `${name}${isSameHubId ? ` at ${revision}` : ''}. ${cause} Use the adapter's base model or, if the two are ` +
        `the same, pass ${JSON.stringify(baseModel)} as --assume-base or as the adapter's assumeBase.`,
    )
  const { modelNames, modelType } = await readModelIdentity(model)
  // Quantised tensors are not compared, and a merged LoRA changes no others, so the names must agree too.
  const originalName = baseName.replace(QUANTIZED_SUFFIX, '')
  if (
    isQuantized &&
    !modelNames.some((other) => removeVendorPrefix(other) === removeVendorPrefix(originalName))
  )
    throw createError('BASE_MODEL_MISMATCH', `The unquantised original would be named ${originalName}.`)

  let differingTensor: string | undefined
  try {
    const resolvedBase = await resolveModel(baseDirectory ? { name: baseDirectory } : base, root)
    differingTensor = await findDifferingTensor(resolvedBase, model, { isQuantized })
  } catch (error) {
    if (!(error instanceof ClaimcheckError)) throw error
    // A Hub outage must not cause a base to be assumed that the comparison would reject.
    const isOutage = error instanceof HubUnavailableError && !isOffline()
    const isRemotePath = !baseDirectory && !isHubId(base.name)
    const hasMatchingName = isRemotePath && modelNames.includes(baseName) && isModelName(baseName, modelType)
    if (!isOutage && (isQuantized || hasMatchingName)) return { ...match, assumedBase: baseModel }
    throw createError('BASE_MODEL_UNVERIFIED', `Their weights cannot be compared: ${error.message}`)
  }
  if (differingTensor !== undefined)
    throw createError('BASE_MODEL_MISMATCH', `Their weights differ in ${differingTensor}.`)
  return match
}

/** Extracts the repository and commit from a path into the Hub cache of any machine. */
function parseCachePath(path: string): { name: string; revision: string | undefined } | undefined {
  const [, repository, revision] = /models--([^/\\]+)[/\\]snapshots[/\\](\w+)[/\\]?$/.exec(path) ?? []
  return repository === undefined ? undefined : { name: repository.replace('--', '/'), revision }
}

const getLastComponent = (name: string): string =>
  (parseCachePath(name)?.name ?? name).split(/[/\\]/).findLast(Boolean)?.toLowerCase() ?? ''

/** Removes the prefix `meta-`, because Llama 3.1 is published both with and without it. */
const removeVendorPrefix = (name: string): string => name.replace(/^meta-/, '')

/** Returns the model type, and the last components of the model's name and, if local, of its `_name_or_path`. */
async function readModelIdentity(model: Model): Promise<{ modelNames: string[]; modelType: string }> {
  const { name } = model.ref
  const config = await readModelJson<Record<string, unknown> | null>(model, 'config.json')
  const origin = isAbsolute(name) ? config?._name_or_path : undefined
  return {
    modelNames: [name, ...(typeof origin === 'string' ? [origin] : [])].map(getLastComponent),
    modelType: String(config?.model_type ?? ''),
  }
}

/** Returns true if `name` contains a parameter count or the model family, unlike `final` or `checkpoint-500`. */
function isModelName(name: string, modelType: string): boolean {
  const family = /^[a-z]{2,}/.exec(modelType)?.[0]
  return /\d[bm](?![a-z\d])/.test(name) || (family !== undefined && name.includes(family))
}
