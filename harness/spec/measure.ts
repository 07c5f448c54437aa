import type { DefinedProbe } from '../schema/cell-request.ts'
import type { SlotMeasureName } from '../schema/measures.ts'
import type { Cell, ObservationKind, ObservationOfKind, Reading } from '../schema/observation.ts'
import type { EstimateResult } from '../schema/result.ts'
import type { Sample } from '../stats/types.ts'
import { ClaimcheckError } from '../util/errors.ts'
import type { CellRequirements } from './arm.ts'

export type AmbiguityKind = 'near-tie' | 'near-miss' | 'capped' | 'reasoning' | 'empty' | 'tool-call'

export interface Ambiguity {
  kind: AmbiguityKind
  range: Range
}

/** The properties of a whole cell that determine whether one of its observations is ambiguous. */
export interface AmbiguityContext {
  /** The maximum rounding error of a log-probability, in nats. */
  roundingError: number
  /** True if more than half of the answers are empty and the probe set does not set `allowEmpty`. */
  emptyIsAmbiguous: boolean
}

/** Reduces one arm's observations on one probe set to a number. It receives only observations of `reading.kind`. */
export interface MeasureLeaf<Kind extends ObservationKind = ObservationKind> extends CellRequirements {
  reading: Extract<Reading, { kind: Kind }>
  /** Equal for two leaves that compute the same value from a cell. Use it only in equality tests. */
  identity: unknown
  /** The entry of `SLOT_MEASURES` that the leaf computes, if any. */
  builtIn?: SlotMeasureName
  support: Sample['support']
  /** The declared domain of a `real` value. */
  range?: Range
  summary: 'mean' | 'count' | ((values: Float64Array) => number)
  getValue(observation: ObservationOfKind<Kind>, probe: DefinedProbe): number
  /** Returns the range of values that an ambiguous observation could have, or undefined if it is unambiguous. */
  getAmbiguity?(
    observation: ObservationOfKind<Kind>,
    probe: DefinedProbe,
    context: AmbiguityContext,
  ): Ambiguity | undefined
  /** Throws if the measure is constant on `cell` by construction. */
  validate?(cell: Cell, probes: readonly DefinedProbe[]): void
}

export type MeasureExpression = MeasureLeaf | { kind: 'difference' | 'ratio'; left: Measure; right: Measure }
export type Range = readonly [low: number, high: number]

export const UNBOUNDED_RANGE: Range = [-Infinity, Infinity]

/** A lazily evaluated statistic of arms on probe sets. No model runs until a claim requires its value. */
export class Measure {
  readonly label: string
  readonly unit: string
  /** The minimum and maximum value of the measure. */
  readonly range: Range
  readonly expression: MeasureExpression
  readonly kind: EstimateResult['kind']

  constructor(
    label: string,
    unit: string,
    range: Range,
    expression: MeasureExpression,
    kind?: EstimateResult['kind'],
  ) {
    this.label = label
    this.unit = unit
    this.range = range
    this.expression = expression
    this.kind = kind
  }

  /** Returns the difference `this − other`, paired by probe id and by seed. */
  minus(other: Measure): Measure {
    assertMeasure(other)
    if (other.unit !== this.unit) {
      throw new ClaimcheckError(
        'UNIT_MISMATCH',
        `Cannot subtract ${other.label} (${other.unit}) from ${this.label} (${this.unit}). minus() requires equal units.`,
      )
    }
    return new Measure(
      `${this.label} − ${formatOperand(other)}`,
      this.unit === 'rate' ? 'points' : this.unit,
      [this.range[0] - other.range[1], this.range[1] - other.range[0]],
      { kind: 'difference', left: this, right: other },
    )
  }

  /** Returns the ratio of this measure's mean to the mean of `other`. */
  over(other: Measure): Measure {
    assertMeasure(other)
    return new Measure(`${formatOperand(this)} / ${formatOperand(other)}`, 'ratio', UNBOUNDED_RANGE, {
      kind: 'ratio',
      left: this,
      right: other,
    })
  }

  /** Returns the same measure with `label` as its name in reports. */
  named(label: string): Measure {
    return new Measure(label, this.unit, this.range, this.expression, this.kind)
  }
}

const formatOperand = ({ label }: Measure): string => (/ [−/] /.test(label) ? `(${label})` : label)

export function assertMeasure(value: unknown): asserts value is Measure {
  if (!(value instanceof Measure))
    throw new ClaimcheckError(
      'INVALID_MEASURE',
      `Expected a measure, such as emission(arm, probes), but received a value of type ${typeof value}.`,
    )
}

/** Returns each leaf of `measure` with the measure that wraps it, from left to right. */
export const listLeafMeasures = (measure: Measure): [Measure, MeasureLeaf][] =>
  'kind' in measure.expression
    ? [...listLeafMeasures(measure.expression.left), ...listLeafMeasures(measure.expression.right)]
    : [[measure, measure.expression]]

export const listLeaves = (measure: Measure): MeasureLeaf[] =>
  listLeafMeasures(measure).map(([, leaf]) => leaf)

export function createLeafMeasure<Kind extends ObservationKind>(
  name: string,
  unit: string,
  range: Range,
  leaf: MeasureLeaf<Kind>,
): Measure {
  if (typeof leaf.arm?.getVariants !== 'function' || typeof leaf.probes?.getProbes !== 'function') {
    throw new ClaimcheckError(
      'INVALID_ARGUMENT',
      `${name}() expects an arm of a study as its first argument and a probe set from probes() as its second.`,
    )
  }
  const label = `${name}(${leaf.arm.label ?? leaf.arm.name}, ${leaf.probes.name})`
  // Erasing the kind is safe, because a leaf's cells are requested with its own `reading`.
  return new Measure(label, unit, range, leaf as unknown as MeasureLeaf)
}
