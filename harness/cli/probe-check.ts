import type { ColumnMapping } from '../data/layouts.ts'
import type { AdapterSource } from '../schema/cell-request.ts'
import { SLOT_MEASURE_NAMES } from '../schema/measures.ts'
import type { TemplateVariables } from '../schema/observation.ts'
import type { GenerationOptions } from '../spec/text-measures.ts'
import type { Population } from '../stats/types.ts'
import type { CriterionDefinition } from './criterion-flags.ts'

const TEXT_MEASURE_NAMES = ['startsWith', 'contains'] as const

export const CHECK_MEASURE_NAMES = [...TEXT_MEASURE_NAMES, ...SLOT_MEASURE_NAMES]

export const isTextMeasure = (name: string): name is (typeof TEXT_MEASURE_NAMES)[number] =>
  (TEXT_MEASURE_NAMES as readonly string[]).includes(name)

/** The claim that the flags of `check --probes` define. check-spec.ts receives it as data, so no user input becomes code. */
export interface ProbeCheck extends CriterionDefinition {
  /** The path of the probe file. */
  probes: string
  column?: ColumnMapping
  ignoreColumn?: string[]
  target?: string
  measure: (typeof CHECK_MEASURE_NAMES)[number]
  level?: number
  population?: Population
  maxTokens?: number
  part?: GenerationOptions['part']
  lastAnswer?: 'drop' | 'continue'
  templateVar?: TemplateVariables
  mayHoldTarget?: boolean
  allowEmpty?: boolean
  exact?: boolean
  model?: string
  modelRevision?: string
  against?: AdapterSource
}
