import * as z from 'zod'
import { SLOT_MEASURES, type SlotMeasureDefinition, type SlotMeasureName } from '../schema/measures.ts'
import type { SlotObservation } from '../schema/observation.ts'
import { parseWithSchema } from '../util/errors.ts'
import { enforceMaxArguments } from './max-arguments.ts'
import type { Arm } from './arm.ts'
import {
  UNBOUNDED_RANGE,
  type Ambiguity,
  type AmbiguityContext,
  type MeasureLeaf,
  createLeafMeasure,
  Measure,
} from './measure.ts'
import type { ProbeSet } from './probes.ts'
import { assertNotBase, getAlternative, requireRecorded, Score } from './score.ts'
import { evaluateCondition } from './user-function.ts'

export { Score }

type SlotLeaf = MeasureLeaf<'slot'>
type Scale = Pick<Measure, 'unit' | 'range'> & Pick<SlotLeaf, 'support'>

const RATE_SCALE: Scale = { unit: 'rate', range: [0, 1], support: 'binary' }
const COUNT_SCALE: Scale = { unit: 'probes', range: [0, Infinity], support: 'binary' }

function createSlotMeasure(
  name: string,
  { unit, range, support }: Scale,
  arm: Arm,
  probes: ProbeSet,
  getValue: (observation: SlotObservation) => number,
  leafFields: Partial<SlotLeaf> & Pick<SlotLeaf, 'identity'>,
): Measure {
  return createLeafMeasure<'slot'>(name, unit, range, {
    arm,
    probes,
    reading: { kind: 'slot', temperature: 1 },
    support,
    summary: 'mean',
    getValue,
    getAmbiguity: (observation, _, context) =>
      findAmbiguity(observation, getValue, context, !!probes.rules.exact),
    ...leafFields,
  })
}

function createBuiltInMeasure(name: SlotMeasureName, arm: Arm, probes: ProbeSet, temperature = 1): Measure {
  const definition: SlotMeasureDefinition = SLOT_MEASURES[name]
  const { readsBase } = definition
  const getValue = (observation: SlotObservation): number => {
    if (readsBase) assertNotBase(arm)
    return requireRecorded(definition.getValue(observation), readsBase ? 'base' : name, observation.probe)
  }
  const label = temperature === 1 ? name : `${name} at ${temperature} `
  return createSlotMeasure(label, definition, arm, probes, getValue, {
    identity: name,
    builtIn: name,
    reading: { kind: 'slot', temperature },
    withBase: readsBase,
  })
}

const createMeasureBuilder = (name: SlotMeasureName): ((arm: Arm, probes: ProbeSet) => Measure) =>
  enforceMaxArguments(2, name, (arm: Arm, probes: ProbeSet) => createBuiltInMeasure(name, arm, probes))

const createConditionBuilder = (name: string, scale: Scale, summary: 'mean' | 'count') =>
  enforceMaxArguments(
    3,
    name,
    (arm: Arm, probes: ProbeSet, condition: (score: Score) => boolean): Measure => {
      const getValue = (observation: SlotObservation): number => {
        const score = new Score(observation, arm)
        return evaluateCondition(() => condition(score))
      }
      return createSlotMeasure(name, scale, arm, probes, getValue, {
        identity: condition,
        withBase: true,
        summary,
      })
    },
  )

/** Returns undefined unless the opposite interpretation of the arm's or the base model's slot changes the value. */
function findAmbiguity(
  observation: SlotObservation,
  getValue: (observation: SlotObservation) => number,
  context: AmbiguityContext,
  exact: boolean,
): Ambiguity | undefined {
  const { probe, base } = observation
  const armAlternative = getAlternative(observation, context, exact)
  const baseAlternative = base && getAlternative(base, { ...context, emptyIsAmbiguous: false }, exact)
  if (!armAlternative && !baseAlternative) return undefined
  const values = [observation, armAlternative?.slot ?? observation].flatMap((slot) =>
    [base, baseAlternative?.slot ?? base].map((baseSlot) =>
      getValue({ ...slot, kind: observation.kind, probe, base: baseSlot }),
    ),
  )
  const range = [Math.min(...values), Math.max(...values)] as const
  const dependsOnArm = values[0] !== values[2] || values[1] !== values[3]
  return range[0] < range[1]
    ? { kind: (dependsOnArm ? armAlternative : baseAlternative)!.kind, range }
    : undefined
}

/** The fraction of probes on which every token of the target is the argmax. */
export const emission = createMeasureBuilder('emission')

/** The mean log-probability of the target, in nats. */
export const logProb = createMeasureBuilder('logProb')

/** The mean log-probability of the target under the arm minus that under the base model, in nats. */
export const gain = createMeasureBuilder('gain')

/** The mean gain on `probes` divided by the mean gain on `reference`. */
export const retention = enforceMaxArguments(
  3,
  'retention',
  (arm: Arm, probes: ProbeSet, reference: ProbeSet): Measure => {
    const { unit, range, expression } = gain(arm, probes).over(gain(arm, reference))
    return new Measure(
      `retention(${arm.label ?? arm.name}, ${probes.name}, ${reference.name})`,
      unit,
      range,
      expression,
      'retention',
    )
  },
)

export interface ProbabilityOptions {
  /**
   * The sampling temperature, which must be positive. Use `emission` for greedy decoding.
   * @defaultValue 1
   */
  temperature?: number
}

const probabilityOptionsSchema = z.strictObject({
  temperature: z
    .number()
    .positive('expected a positive number; use emission() for greedy decoding')
    .default(1),
})

/** The mean probability that sampling at `temperature` produces the target. */
export const probability = enforceMaxArguments(
  3,
  'probability',
  (arm: Arm, probes: ProbeSet, options: ProbabilityOptions = {}): Measure => {
    const { temperature } = parseWithSchema(probabilityOptionsSchema, options, 'probability()')
    return createBuiltInMeasure('probability', arm, probes, temperature)
  },
)

/** The mean log-odds of the target against the likeliest other token. Near 0, a small change flips emission. */
export const margin = createMeasureBuilder('margin')

/** The mean log-odds of the target's first token against the end-of-turn token. */
export const endMargin = createMeasureBuilder('endMargin')

/** The fraction of probes that satisfy `condition`, with an interval for the population that they sample. */
export const rate = createConditionBuilder('rate', RATE_SCALE, 'mean')

/** The number of probes in the set that satisfy `condition`. It is exact, so it has no interval. */
export const count = createConditionBuilder('count', COUNT_SCALE, 'count')

export interface CustomOptions {
  /**
   * The name of the measure in reports.
   * @defaultValue 'custom'
   */
  name?: string
  /**
   * The unit that reports print after each value. `minus` requires equal units.
   * @defaultValue no unit
   */
  unit?: string
  /**
   * The minimum and maximum value of one probe. If both are finite, the interval bounds the exact mean.
   * @defaultValue unbounded; the interval then bounds a winsorised mean
   */
  range?: readonly [low: number, high: number]
  /**
   * A function that reduces the probes' values to one number. Its interval is bootstrapped.
   * @defaultValue the mean
   */
  statistic?: (values: Float64Array) => number
}

const customOptionsSchema = z.strictObject({
  name: z.string().default('custom'),
  unit: z.string().default(''),
  range: z
    .tuple([z.number().or(z.literal(-Infinity)), z.number().or(z.literal(Infinity))])
    .readonly()
    .refine(([low, high]) => low < high, 'expected [low, high] with low < high')
    .optional(),
  statistic: z.custom<(values: Float64Array) => number>((value) => typeof value === 'function').optional(),
}) satisfies z.ZodType<unknown, CustomOptions>

/**
 * A measure whose value on each probe is computed by `getValue`.
 *
 * @example custom(arm, probes, ({ gain }) => Math.abs(gain), { name: 'drift', unit: 'nats' })
 */
export const custom = enforceMaxArguments(
  4,
  'custom',
  (arm: Arm, probes: ProbeSet, getValue: (score: Score) => number, options: CustomOptions = {}): Measure => {
    const { name, unit, range, statistic } = parseWithSchema(
      customOptionsSchema,
      options,
      'The options of custom()',
    )
    const scale: Scale = { support: 'real', unit, range: (!statistic && range) || UNBOUNDED_RANGE }
    return createSlotMeasure(
      name,
      scale,
      arm,
      probes,
      (observation) => getValue(new Score(observation, arm)),
      {
        range,
        identity: statistic ? Symbol() : getValue,
        withBase: true,
        summary: statistic ?? 'mean',
      },
    )
  },
)
