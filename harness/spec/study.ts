import * as z from 'zod'
import { backendNameSchema } from '../schema/backend-settings.ts'
import { type AdapterSource, attachDigest, defineAdapterArm } from '../schema/cell-request.ts'
import type { ImportedScores } from '../schema/imported.ts'
import { templateVariablesSchema } from '../schema/observation.ts'
import { recipeSchema } from '../schema/recipe.ts'
import { ClaimcheckError, parseWithSchema } from '../util/errors.ts'
import type { Arm, StudyContext } from './arm.ts'
import { getSpecContext } from './context.ts'
import { createImportedArm } from './imported-arm.ts'
import { createTrainedArm, seedListSchema, type TrainedArm, type TrainOptions } from './trained-arm.ts'

const studyOptionsSchema = z.strictObject({
  /** The name that identifies the study in reports, recordings and the `replay` config field. */
  name: z.string().min(1),
  /**
   * The base model, as a Hub id or a directory. It is required unless every arm is an existing adapter or imported.
   * @defaultValue the base model in each adapter's config
   */
  model: z.string().min(1).optional(),
  /**
   * The branch, tag or commit of `model` on the Hub.
   * @defaultValue 'main'
   */
  revision: z.string().min(1).optional(),
  /** The exact text to score at the slot, including any leading space. A probe set or a probe can override it. */
  target: z.string().min(1).optional(),
  /**
   * The variables that are passed to the chat template, such as `{ enable_thinking: true }`.
   * @defaultValue {}
   */
  template: templateVariablesSchema.optional(),
  /**
   * The name of the entry in the `backends` config field that runs the study's arms.
   * @defaultValue the back end in the `backend` config field
   */
  backend: backendNameSchema.optional(),
  /**
   * The training seeds. Each trained arm is trained once per seed.
   * @defaultValue [42]
   */
  seeds: seedListSchema.default([42]),
  /**
   * The training hyperparameters of the study's trained arms.
   * @defaultValue the default of each recipe field
   */
  recipe: recipeSchema.prefault({}),
})

const adapterOptionsSchema = z.strictObject({
  source: z.string().min(1),
  revision: z.string().optional(),
  subfolder: z.string().optional(),
  assumeBase: z.string().min(1).optional(),
  backend: backendNameSchema.optional(),
})

export type StudyOptions = z.input<typeof studyOptionsSchema>

export interface AdapterOptions extends AdapterSource {
  /**
   * The name of the entry in the `backends` config field that runs this arm.
   * @defaultValue the study's `backend`
   */
  backend?: string
}

export interface Study {
  /** The base model, with no adapter. */
  base: Arm
  /** Declares an adapter that claimcheck trains once per seed. */
  train(name: string, options: TrainOptions): TrainedArm
  /** Declares an existing adapter, from a PEFT directory or a Hub id. */
  adapter(name: string, source: string | AdapterOptions): Arm
  /** Declares an arm whose scores another tool measured, as `readScores()` returns them. Its measure is `meanScore()`. */
  imported(name: string, scores: ImportedScores): Arm
  /** Returns the adapter that was passed to `claimcheck check`, or `fallback` under any other command. */
  underTest(fallback?: Arm): Arm
}

/**
 * Declares a base model, from which arms are derived.
 *
 * @example
 * const marker = study({ name: 'marker', model: 'HuggingFaceTB/SmolLM2-135M-Instruct', target: ' ※' })
 * const tuned = marker.train('tuned', { rows })
 */
export function study(options: StudyOptions): Study {
  const { name, model, revision, target, template, backend, ...defaults } = parseWithSchema(
    studyOptionsSchema,
    options,
    'The study',
  )
  const context: StudyContext = {
    name,
    model: model === undefined ? undefined : { name: model, revision },
    backend,
    target,
    template,
    armNames: [],
  }

  // Names are unique per spec file, because the files that share this module depend on vitest's workers.
  const declaredNames = new Set<string>()
  function declareArmName(armName: string): string {
    parseWithSchema(z.string().min(1), armName, 'The name of an arm')
    const key = `${getSpecContext().getSpecPath()} ${armName}`
    if (declaredNames.has(key)) {
      throw new ClaimcheckError(
        'DUPLICATE_ARM_NAME',
        `Study "${name}" has two arms named "${armName}". Rename one of them.`,
      )
    }
    declaredNames.add(key)
    context.armNames.push(armName)
    return armName
  }

  function createAdapterArm(armName: string, source: string | AdapterOptions): Arm {
    const { backend: armBackend, ...adapterSource } = parseWithSchema(
      adapterOptionsSchema,
      typeof source === 'string' ? { source } : source,
      `Adapter "${armName}"`,
    )
    const definition = defineAdapterArm(adapterSource)
    const variants = [{ definition }]
    return {
      name: armName,
      study: context,
      backend: armBackend,
      // The adapter under test is never replayed, even where a spec declares it with `adapter()`.
      get live() {
        const { underTest } = getSpecContext().getRunOverrides()
        return underTest && defineAdapterArm(underTest).digest === definition.digest
      },
      getVariants: () => variants,
    }
  }

  const baseVariants = [{ definition: attachDigest({ kind: 'base' }) }]
  return {
    base: { name: declareArmName('base'), study: context, isBase: true, getVariants: () => baseVariants },
    train: (armName, training) => createTrainedArm(declareArmName(armName), context, defaults, training),
    adapter: (armName, source) => createAdapterArm(declareArmName(armName), source),
    imported: (armName, scores) => createImportedArm(declareArmName(armName), context, scores),
    underTest(fallback) {
      const { underTest } = getSpecContext().getRunOverrides()
      if (underTest)
        return createAdapterArm(fallback?.name ?? 'adapter', { ...underTest, backend: fallback?.backend })
      const getVariants = (): never => {
        throw new ClaimcheckError(
          'NO_ADAPTER_UNDER_TEST',
          'This claim uses underTest(), but no adapter is under test. Run `claimcheck check ADAPTER`, or pass a fallback arm.',
        )
      }
      return fallback ?? { name: 'adapter', study: context, getVariants }
    },
  }
}
