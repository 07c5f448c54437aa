import type { Probe, Row } from './conversation.ts'
import { substituteReplies, type Replies } from './replies.ts'
import type { TemplateVariables, Cell, ImportedRun, Reading, ShownProbe } from './observation.ts'
import { getArmKey, getProbesKey, getPromptsKey } from './definition-keys.ts'
import type { Recipe } from './recipe.ts'

/** A large value with its digest, so that it is hashed once. */
export interface Digested<Value> {
  digest: string
  value: Value
}

export const attachDigest = <Value extends ArmDefinition | DefinedProbe[]>(
  value: Value,
): Digested<Value> => ({
  digest: Array.isArray(value) ? getProbesKey(value) : getArmKey(value),
  value,
})

export interface TrainedArmDefinition {
  kind: 'trained'
  recipe: Recipe
  seed: number
  rows: Row[]
}

export interface AdapterSource {
  /** A PEFT directory, relative to the project root, or a Hub id. */
  source: string
  /**
   * The branch, tag or commit on the Hub.
   * @defaultValue 'main'
   */
  revision?: string | undefined
  /**
   * The path of the adapter within `source`.
   * @defaultValue the top level of `source`
   */
  subfolder?: string | undefined
  /** A base model name that cannot be verified, and that the user declares to be the study's model. */
  assumeBase?: string | undefined
}

export type ArmDefinition =
  | { kind: 'base' }
  | ({ kind: 'adapter' } & AdapterSource)
  | TrainedArmDefinition
  | ({ kind: 'imported' } & ImportedRun)

export const defineAdapterArm = ({
  source,
  revision,
  subfolder,
  assumeBase,
}: AdapterSource): Digested<ArmDefinition> =>
  attachDigest({ kind: 'adapter', source, revision, subfolder, assumeBase })

export interface DefinedProbe extends Probe {
  id: string
  cluster: string
}

export interface ProbeRules {
  /** If true, a probe that is also a training row is an error. */
  heldOut: boolean
  /** If true, the response before the slot may contain the target. */
  mayHoldTarget: boolean
  /** If true, empty answers may pass. This affects only the verdict, so it is in no cache key. */
  allowEmpty?: boolean
  /** If true, a near miss of the target counts as a miss. This affects only the verdict. */
  exact?: boolean
  /** True if a search sampled the probes. */
  drawn?: boolean
}

/** A serialisable description of a cell that a spec requires. */
export interface CellRequest {
  study: string
  /** The base model. Defaults to the one that `modelFrom` names, then to the one that the arm's adapter names. */
  model?: { name: string; revision?: string }
  /** Another adapter, whose base model is used if `model` is absent. */
  modelFrom?: AdapterSource
  /** A name in the `backends` config field, or absent for the default back end. It is in no key or digest. */
  backend?: string
  /** If true, the cell is never replayed from a recording. */
  live?: boolean
  /** The study's chat template variables, such as `{ enable_thinking: true }`. */
  template?: TemplateVariables
  armName: string
  armOrder: number
  arm: Digested<ArmDefinition>
  step?: number
  probesName: string
  probes: Digested<DefinedProbe[]>
  rules: ProbeRules
  reading: Reading
  /** If true, the base model is also measured on the same probes. */
  withBase: boolean
}

/** The measured data of a cell, without the fields that name it. */
export type Measurement = Pick<Cell, 'provenance' | 'target' | 'losses' | 'observations'> & {
  replies: Replies
}

/** A cell with one observation per probe, in the probes' order. */
export type ObservedCell = Cell & Measurement & { id: string; source: 'measured' | 'replayed' | 'imported' }

export const getRequestSeed = ({ arm }: CellRequest): number | null =>
  'seed' in arm.value ? arm.value.seed : null

export const getTrainingRows = ({ arm }: CellRequest): Row[] =>
  arm.value.kind === 'trained' ? arm.value.rows : []

/** Returns a label such as "k3, seed 42". */
export function formatArmLabel(request: CellRequest): string {
  const seed = getRequestSeed(request)
  return seed === null ? request.armName : `${request.armName}, seed ${seed}`
}

export const formatCellLabel = (request: CellRequest): string =>
  `${formatArmLabel(request)}${request.step === undefined ? '' : `, step ${request.step}`} on ${request.probesName}`

const promptDigests = new WeakMap<DefinedProbe[], string>()

/** Returns a digest of the prompts that is independent of the probes' ids and order. */
export const getPromptsDigest = ({ value }: Digested<DefinedProbe[]>): string =>
  promptDigests.getOrInsertComputed(value, getPromptsKey)

/** Returns the probe as the model received it, or undefined for an imported cell, whose prompt text is unknown. */
export const toShownProbe = (
  { messages, target, tools, choices, answer }: DefinedProbe,
  cell: ObservedCell,
): ShownProbe | undefined =>
  cell.inputs === undefined
    ? undefined
    : {
        messages: substituteReplies(messages, cell.replies),
        target,
        ...(tools && { tools }),
        ...(choices && { choices, answer }),
      }

/** A claim that the planning pass collected, before any job has run. */
export interface PlannedClaim {
  name: string
  cells: CellRequest[]
  /** The message of the claim's validation error. */
  error?: string
  /** The reason why no outcome could make the claim hold. */
  underpowered?: string
}

/** A cell that a run has used, with its request. */
export interface ResolvedCell {
  request: CellRequest
  cell: ObservedCell
}

/** Returns one cell for each request, in order. This is evaluation's only access to models and recordings. */
export type ResolveCells = (requests: readonly CellRequest[]) => Promise<ObservedCell[]>
