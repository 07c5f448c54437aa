import type { AdapterSource, ArmDefinition, CellRequest, Digested } from '../schema/cell-request.ts'
import type { ImportedScores } from '../schema/imported.ts'
import type { TemplateVariables, Reading } from '../schema/observation.ts'
import type { ProbeSet } from './probes.ts'
import type { Region } from '../stats/types.ts'
import type { Measure } from './measure.ts'

/** The settings that the arms of a study share. */
export interface StudyContext {
  name: string
  model?: CellRequest['model']
  backend?: string
  target?: string
  template?: TemplateVariables
  /** The arm names in declaration order, which is also their order in figures. */
  armNames: string[]
}

/** One set of weights of an arm. A trained arm has one variant per seed. */
export interface Variant {
  definition: Digested<ArmDefinition>
  /** The training step, if the variant is a checkpoint. */
  step?: number
}

/** An experimental condition: the base model, an existing adapter, or a recipe with rows and seeds. */
export interface Arm {
  name: string
  /** The display name in measure labels, if `name` alone is ambiguous. */
  label?: string
  study: StudyContext
  /** The arm's base model. Defaults to `study.model`. */
  model?: CellRequest['model']
  /** The name of the arm's back end. Defaults to `study.backend`. */
  backend?: string
  /** If true, the arm's cells are never replayed from a recording. */
  live?: boolean
  /** If neither the arm nor its study has a `model`, the arm uses the base model that this adapter names. */
  modelFrom?: AdapterSource
  /** True for the base model with no adapter. */
  isBase?: boolean
  /** Present if the arm has scores from another tool, and no model. */
  scores?: ImportedScores
  getVariants(): Variant[]
  /** Present if the step depends on measurements. `getVariants` then returns the first checkpoint. */
  stoppingRule?: StoppingRule
}

/** Selects, for each seed, the first of `checkpoints` whose estimate is in `region`. */
export interface StoppingRule {
  checkpoints: Arm[]
  createMeasure(arm: Arm): Measure
  region: Region
  /** The rule as text, such as "gain(tuned, pilot) is between 5 and 10 nats". */
  description: string
  /** The probe sets that the measure reads. */
  probeSets: ProbeSet[]
}

/** The observations that a measure requires from each variant of its arm. */
export interface CellRequirements {
  arm: Arm
  probes: ProbeSet
  reading: Reading
  withBase?: boolean
}

export const createCellRequests = (
  { arm, probes, reading, withBase }: CellRequirements,
  variants: Variant[],
): CellRequest[] =>
  variants.map(({ definition, step }) => ({
    study: arm.study.name,
    model: arm.model ?? arm.study.model,
    modelFrom: arm.modelFrom,
    backend: arm.backend ?? arm.study.backend,
    live: arm.live,
    template: arm.study.template,
    armName: arm.name,
    armOrder: arm.study.armNames.indexOf(arm.name),
    arm: definition,
    step,
    probesName: probes.name,
    probes: probes.getProbes(arm),
    rules: probes.rules,
    reading,
    withBase: withBase ?? false,
  }))
