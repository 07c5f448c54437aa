// The keys of the store. Each function lists its fields, and omits an option that was added later while it has
// its default. tests/schema/keys.test.ts pins every key: changing one orphans the entries of existing stores.
import { isAbsolute } from 'node:path'
import type { GeneratePrompt, BackendIdentity, ModelRef, ScoreRequest } from './backend.ts'
import { getReadingFields, getTemplateFields } from './definition-keys.ts'
import type { TrainingPlan } from './recipe.ts'
import type { CellRequest } from './cell-request.ts'
import { computeDigest, getChangedOptions, sortKeys } from '../util/digest.ts'

/** Incremented only together with a migration from the keys of the previous version. */
export const KEY_VERSION = 2

/** The fields of a back end's identity that can change a result. Keys hash it under the field name `setup`. */
export type BackendFingerprint = Omit<BackendIdentity, 'concurrency'>

const createKey = (kind: string, fields: object): string =>
  computeDigest({ kind, version: KEY_VERSION, ...fields })

export const getFingerprintFields = ({
  backend,
  device,
  precision,
  versions,
  numerics,
}: BackendFingerprint): BackendFingerprint => ({
  backend,
  device,
  precision,
  versions: sortKeys(versions),
  numerics,
})

/** Truncates a worker's library versions to major.minor, for results that stay valid across patch releases. */
export function dropPatchVersions(fingerprint: BackendFingerprint): BackendFingerprint {
  if (fingerprint.backend !== 'worker') return fingerprint
  const versions = Object.entries(fingerprint.versions).map(([name, version]) => [
    name,
    /^\d+\.\d+/.exec(version)?.[0] ?? version,
  ])
  return { ...fingerprint, versions: Object.fromEntries(versions) as BackendFingerprint['versions'] }
}

/** The revision of a local model is the digest of its files. */
const getModelFields = ({ name, revision }: ModelRef): object =>
  isAbsolute(name) ? { content: revision } : { repository: name, commit: revision }

interface WeightsInputs {
  fingerprint: BackendFingerprint
  model: ModelRef
  adapterDigest: string | undefined
}

export interface ScoresInputs extends WeightsInputs {
  endOfTurn: number
  temperature: number
}

export interface CompletionsInputs extends WeightsInputs {
  stop: number[]
}

/** Returns the key of a table of scores, whose entries have the keys of `getScoreItemKey`. */
export const getScoresKey = ({
  fingerprint,
  model,
  adapterDigest,
  endOfTurn,
  temperature,
}: ScoresInputs): string =>
  createKey('scores', {
    setup: getFingerprintFields(fingerprint),
    model: getModelFields(model),
    adapterDigest,
    endOfTurn,
    temperature,
  })

export const getScoreItemKey = ({ context, target }: ScoreRequest['items'][number]): string =>
  computeDigest({ context, target }).slice(0, 32)

/** Returns the key of a table of completions, whose entries have the keys of `getPromptKey`. */
export const getCompletionsKey = ({ fingerprint, model, adapterDigest, stop }: CompletionsInputs): string =>
  createKey('completions', {
    setup: getFingerprintFields(fingerprint),
    model: getModelFields(model),
    adapterDigest,
    stop,
  })

export function getPromptKey({
  tokens,
  maxTokens,
  minTokens,
  temperature,
  seed,
  ...additionalOptions
}: GeneratePrompt): string {
  const options = getChangedOptions(additionalOptions, { topP: 1, repetitionPenalty: 1 })
  return computeDigest({ tokens, maxTokens, minTokens, temperature, seed, ...options }).slice(0, 32)
}

export function getPlanFields({
  seed,
  lora,
  adamW,
  rows,
  steps,
  ...additionalOptions
}: TrainingPlan): object {
  const { rank, alpha, rsLora, dropout, modules, ...additionalLora } = lora
  const { betas, epsilon, weightDecay, maxGradNorm, ...additionalAdamW } = adamW
  return {
    seed,
    lora: { rank, alpha, rsLora, dropout, modules, ...getChangedOptions(additionalLora) },
    adamW: { betas, epsilon, weightDecay, maxGradNorm, ...getChangedOptions(additionalAdamW) },
    rows: rows.map(({ tokens, lossAt }) => ({ tokens, lossAt })),
    steps: steps.map((step) => ({ rows: step.rows, learningRate: step.learningRate })),
    ...getChangedOptions(additionalOptions),
  }
}

export interface TrainingInputs {
  fingerprint: BackendFingerprint
  model: ModelRef
  plan: TrainingPlan
}

/** A numerics version may fix the gradients, so it is in this key. A library's patch version is not. */
export const getTrainingKey = ({ fingerprint, model, plan }: TrainingInputs): string =>
  createKey('training', {
    setup: getFingerprintFields(dropPatchVersions(fingerprint)),
    model: getModelFields(model),
    plan: getPlanFields(plan),
  })

export interface CellInputs extends WeightsInputs {
  /** The claimcheck release, since any release may tokenise or summarise differently. */
  release: string
  chatDigest: string
  request: Pick<CellRequest, 'arm' | 'step' | 'probes' | 'rules' | 'reading' | 'template' | 'withBase'>
}

export function getCellKey({
  release,
  fingerprint,
  model,
  adapterDigest,
  chatDigest,
  request,
}: CellInputs): string {
  // These three rules affect neither the encoding nor the observations.
  const { allowEmpty: _allowEmpty, exact: _exact, heldOut: _heldOut, ...rules } = request.rules
  return createKey('cell', {
    release,
    setup: getFingerprintFields(fingerprint),
    model: getModelFields(model),
    arm: adapterDigest ?? request.arm.digest,
    step: request.step,
    chatDigest,
    template: getTemplateFields(request.template),
    probes: request.probes.digest,
    rules: getChangedOptions(rules, { mayHoldTarget: false, drawn: false }),
    reading: getReadingFields(request.reading),
    withBase: request.withBase,
  })
}

/** The inputs of a local worker's fingerprint that can be read without starting Python. */
export interface WorkerEnvironment {
  /** The configured value, so "auto" is distinct from the device that it resolves to. */
  device: string
  precision: string
  numerics: number
  /** The installed distributions of the worker's libraries, such as "torch-2.11.0". */
  packages: string[]
  hardware: string[]
}

/** Returns the key of a local worker's cached fingerprint. */
export const getWorkerKey = ({
  device,
  precision,
  numerics,
  packages,
  hardware,
}: WorkerEnvironment): string => createKey('worker', { device, precision, numerics, packages, hardware })

/** Returns the key of a server's cached fingerprint. Only `claimcheck plan` uses it without verification. */
export const getServerKey = ({ kind, url }: { kind: string; url: string }): string =>
  createKey('server', { server: kind, url })

/** Returns the key of a back-end module's cached fingerprint. Only `claimcheck plan` uses it without verification. */
export const getModuleKey = ({ path, options }: { path: string; options: object }): string =>
  createKey('module', { path, options })
