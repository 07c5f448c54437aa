import type { Slot, SlotObservation } from '../schema/observation.ts'
import { ClaimcheckError } from '../util/errors.ts'
import type { Arm } from './arm.ts'
import type { AmbiguityContext, AmbiguityKind } from './measure.ts'
import { createStrictPrototype } from './user-function.ts'

/**
 * The scores of one probe, as passed to the function of `rate`, `count` or `custom`. Reading an unknown or
 * unrecorded field is an error.
 */
export class Score {
  readonly #observation: SlotObservation
  readonly #arm: Arm

  constructor(observation: SlotObservation, arm: Arm) {
    this.#observation = observation
    this.#arm = arm
  }

  get id(): string {
    return this.#observation.probe
  }
  get emitted(): boolean {
    return this.#observation.emitted
  }
  get logProb(): number {
    return this.#observation.logProb
  }
  get baseEmitted(): boolean {
    return this.#getBase().emitted
  }
  get baseLogProb(): number {
    return this.#getBase().logProb
  }
  get gain(): number {
    return this.logProb - this.baseLogProb
  }
  get margin(): number {
    return requireRecorded(this.#observation.margin, 'margin', this.id)
  }
  get endMargin(): number {
    return requireRecorded(this.#observation.endMargin, 'endMargin', this.id)
  }

  #getBase(): Slot {
    assertNotBase(this.#arm)
    return requireRecorded(this.#observation.base, 'base', this.id)
  }
}

export function assertNotBase({ isBase, study }: Arm): void {
  if (!isBase) return
  throw new ClaimcheckError(
    'BASE_SELF_COMPARISON',
    `gain, baseEmitted and baseLogProb would compare the base model of study "${study.name}" with itself. ` +
      'For a merged model, define one study for it and one for its base model, and subtract their logProb() measures.',
  )
}

export function requireRecorded<Value>(value: Value | undefined, field: string, probeId: string): Value {
  if (value !== undefined) return value
  throw new ClaimcheckError(
    'FIELD_NOT_RECORDED',
    `The measure reads \`${field}\`, which was not recorded for probe ${probeId}.`,
  )
}

const SCORE_FIELDS = Object.getOwnPropertyNames(Score.prototype).filter((name) => name !== 'constructor')
Object.setPrototypeOf(Score.prototype, createStrictPrototype(SCORE_FIELDS))

/** The scores of an ambiguous slot under the opposite interpretation. */
export interface Alternative {
  kind: AmbiguityKind
  slot: Slot
}

/** Returns the opposite interpretation of `slot`, or undefined if it is unambiguous. */
export function getAlternative(
  slot: Slot,
  context: AmbiguityContext,
  exact: boolean,
): Alternative | undefined {
  const { emitted, logProb, margin, endMargin } = slot
  const kind =
    (slot.nearMiss !== undefined && !exact && 'near-miss') ||
    (slot.inReasoning && 'reasoning') ||
    (slot.empty && context.emptyIsAmbiguous && 'empty')
  if (kind) {
    // The probability of the generated text is not measured, so its upper bound is 1.
    const bounds = { logProb: 0, margin: margin && -margin, endMargin: endMargin && endMargin - logProb }
    return { kind, slot: { ...slot, ...bounds, emitted: true } }
  }
  if (Math.abs(margin ?? Infinity) >= context.roundingError) return undefined
  return { kind: 'near-tie', slot: { ...slot, emitted: !emitted } }
}
