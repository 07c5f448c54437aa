// Runtime validation of the functions that specs pass to measures. vitest does not check types, and
// each of these errors would otherwise produce a plausible rate.
import { ClaimcheckError } from '../util/errors.ts'

/** Properties that `await`, `JSON.stringify` and vitest's printer read on any object. */
const PROTOCOL_FIELDS = new Set(['then', 'toJSON'])

/**
 * Returns a prototype that throws when a missing property is read. Reads of existing properties do not reach
 * it.
 */
export const createStrictPrototype = (fields: readonly string[]): object =>
  new Proxy(
    {},
    {
      get(target, field, receiver): unknown {
        if (typeof field === 'symbol' || field in target || PROTOCOL_FIELDS.has(field))
          return Reflect.get(target, field, receiver)
        throw new ClaimcheckError(
          'UNKNOWN_PROBE_FIELD',
          `A probe has no field "${field}". The valid fields are ${fields.join(', ')}.`,
        )
      },
    },
  )

const STRICT_PROBE = createStrictPrototype(['id', 'target'])

/** The fields of a probe that a condition on generated text can read. */
export interface ConditionProbe {
  id: string
  target?: string
}

export const toConditionProbe = ({ id, target }: ConditionProbe): ConditionProbe =>
  Object.setPrototypeOf({ id, target }, STRICT_PROBE) as ConditionProbe

/** Returns 1 or 0. It calls `condition` twice, to detect state that carries over between calls. */
export function evaluateCondition(condition: () => unknown): number {
  const result = condition()
  if (typeof result !== 'boolean')
    throw new ClaimcheckError(
      'NON_BOOLEAN_CONDITION',
      `A condition must return true or false, but one returned ${String(result)}.`,
    )
  if (condition() !== result) {
    throw new ClaimcheckError(
      'STATEFUL_CONDITION',
      'A condition returned both true and false for the same probe. If it calls test() on a shared regular ' +
        'expression, remove the g or y flag, which keeps `lastIndex` between calls.',
    )
  }
  return Number(result)
}
