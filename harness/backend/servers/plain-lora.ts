import { join } from 'node:path'
import * as z from 'zod'
import { parseWithSchema, ClaimcheckError } from '../../util/errors.ts'
import type { ErrorCode } from '../../util/error-codes.ts'
import { readJson } from '../../util/files.ts'
import { ADAPTER_FILES, computeAdapterDigest } from '../../util/adapter-digest.ts'
import type { AdapterRef, ModelRef } from '../../schema/backend.ts'
import { readSafetensors, type Tensor } from '../../models/hub/tensors.ts'

export interface PlainLora extends AdapterRef {
  rank: number
  /** The factor by which PEFT multiplies B·A. */
  scale: number
  tensors: Tensor[]
  /** The names of the adapted modules, such as "q_proj". */
  modules: string[]
}

const adapterConfigSchema = z.looseObject({
  r: z.int().positive(),
  lora_alpha: z.number(),
  use_rslora: z.boolean().nullish(),
})

/** Each of these is silently ignored by some version of some server. */
const UNSUPPORTED_OPTIONS = [
  'use_dora',
  'rank_pattern',
  'alpha_pattern',
  'alora_invocation_tokens',
  'layer_replication',
]
/** Other values of `init_lora_weights`, such as PiSSA, modify the base weights. */
const SUPPORTED_INITIALIZATIONS: unknown[] = [undefined, true, false, 'gaussian', 'eva', 'orthogonal']

const isSet = (value: unknown): boolean =>
  value instanceof Object ? Object.keys(value).length > 0 : Boolean(value)
/** Returns the module path from the layer index onwards, since the prefix differs between libraries. */
const getModulePath = (name: string): string | undefined => /\.(\d+\..*?)(\.lora_[AB])?\.\w+$/.exec(name)?.[1]

/** Loads an adapter. Throws if a server would apply it partially, or differently from PEFT. */
export async function loadPlainLora(
  { directory, digest }: AdapterRef,
  model: ModelRef,
  weights: Tensor[],
): Promise<PlainLora> {
  const createError = (code: ErrorCode, problem: string): ClaimcheckError =>
    new ClaimcheckError(code, `The adapter in ${directory} ${problem}.`)
  const [configFile, weightsFile] = ADAPTER_FILES.map((file) => join(directory, file)) as [string, string]
  const config = parseWithSchema(
    adapterConfigSchema,
    readJson(configFile),
    configFile,
    'UNSUPPORTED_SERVER_ADAPTER',
  )
  const tensors = await readSafetensors(weightsFile)
  if ((await computeAdapterDigest(directory)) !== digest)
    throw createError('ADAPTER_CHANGED', `changed during the run: its digest is no longer ${digest}`)

  const unsupportedFeature =
    UNSUPPORTED_OPTIONS.find((option) => isSet(config[option])) ??
    (SUPPORTED_INITIALIZATIONS.includes(config.init_lora_weights) ? undefined : 'init_lora_weights') ??
    tensors.find(({ name }) => !/\.\d+\..*\.lora_[AB]\.weight$/.test(name))?.name
  if (unsupportedFeature)
    throw createError(
      'UNSUPPORTED_SERVER_ADAPTER',
      `has ${unsupportedFeature}, which an inference server may ignore. Use the local or remote back end`,
    )

  const weightsByModule = Map.groupBy(weights, ({ name }) => getModulePath(name))
  for (const { name, shape } of tensors) {
    const moduleWeights = weightsByModule.get(getModulePath(name))
    if (!moduleWeights)
      throw createError(
        'ADAPTER_MODEL_MISMATCH',
        `has the tensor ${name}, which matches no module of ${model.name}`,
      )
    const [rank, featureCount] = name.endsWith('.lora_A.weight') ? shape : shape.toReversed()
    if (rank !== config.r)
      throw createError('ADAPTER_RANK_MISMATCH', `has rank ${config.r} in its config, and ${rank} in ${name}`)
    // Quantised weights are packed, so their shapes cannot be compared.
    if (moduleWeights.every((weight) => weight.readFirstRow && !weight.shape.includes(featureCount!)))
      throw createError(
        'ADAPTER_MODEL_MISMATCH',
        `was trained on a model other than ${model.name}: ${name} has shape [${shape.join(', ')}]`,
      )
  }
  const { r: rank, lora_alpha: alpha, use_rslora: rsLora } = config
  const modules = [...new Set(tensors.map(({ name }) => name.split('.').at(-3)!))]
  return {
    directory,
    digest,
    rank,
    scale: alpha / (rsLora ? Math.sqrt(rank) : rank),
    tensors,
    modules,
  }
}
