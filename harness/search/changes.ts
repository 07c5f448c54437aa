import type { Message } from '../schema/conversation.ts'
import { assertMeasure, listLeaves, type Measure } from '../spec/measure.ts'
import { probes, type ProbeSet } from '../spec/probes.ts'
import { ClaimcheckError } from '../util/errors.ts'
import { draw } from '../util/random.ts'
import { isSpace, replaceProbes } from './batch-observations.ts'
import { createSpace } from './space.ts'

/** A function that returns a modified conversation. It must be deterministic. */
export type Change = (messages: Message[]) => Message[]

/**
 * Replaces the system prompt, or removes it for `null`. With several `prompts`, one is drawn for each
 * conversation.
 */
export const withSystem =
  (...prompts: [string | null, ...(string | null)[]]): Change =>
  (messages) => {
    const content = draw(prompts, 1, messages)[0] as string | null
    const rest = messages.filter(({ role }) => role !== 'system')
    return content === null ? rest : [{ role: 'system', content }, ...rest]
  }

/** Reverses the order of the exchanges that precede the last question. */
export const reordered = (): Change => (messages) => {
  const starts = messages.flatMap(({ role }, index) => (role === 'user' ? [index] : []))
  if (starts.length === 0) return messages
  const exchanges = starts.slice(1).map((end, index) => messages.slice(starts[index], end))
  return [...messages.slice(0, starts[0]), ...exchanges.reverse().flat(), ...messages.slice(starts.at(-1))]
}

/** Removes `text` from every literal string in the conversation. Generated replies are unchanged. */
export const stripped =
  (text: string): Change =>
  (messages) =>
    messages.map(({ content, ...fields }) => ({
      ...fields,
      content:
        typeof content === 'string'
          ? content.replaceAll(text, '')
          : [content].flat().map((part) => (typeof part === 'string' ? part.replaceAll(text, '') : part)),
    }))

/**
 * Returns `set` with `change` applied to each probe or draw. The ids are kept, so the probes pair with the
 * originals.
 */
export function changed(set: ProbeSet, name: string, change: Change): ProbeSet {
  if (typeof change !== 'function')
    throw new ClaimcheckError(
      'INVALID_ARGUMENT',
      `The change "${name}" must be a function from messages to messages, but it has type ${typeof change}.`,
    )
  const changedName = `${set.name}, ${name}`
  // The messages are cloned, because `change` may mutate its argument.
  const changeCopy: Change = (messages) => change(structuredClone(messages))
  if (isSpace(set))
    return createSpace(changedName, set.source, set.settings, (messages) =>
      changeCopy(set.applyChange(messages)),
    )
  return probes(
    changedName,
    (arm) => set.getProbes(arm).value.map((probe) => ({ ...probe, messages: changeCopy(probe.messages) })),
    set.rules,
  )
}

/**
 * Returns, for each of `changes`, the difference that it makes to `measure`, paired by conversation.
 *
 * @example claim('wording is irrelevant', effects(emission(arm, chats), { absent: withSystem(null) }), within(0.1))
 */
export function effects(measure: Measure, changes: Record<string, Change>): Measure[] {
  assertMeasure(measure)
  return Object.entries(changes).map(([name, change]) => {
    const changedSets = new Map(
      listLeaves(measure).map((leaf) => [leaf.probes, changed(leaf.probes, name, change)]),
    )
    return replaceProbes(measure, (leaf) => changedSets.get(leaf.probes)!)
      .named(`${measure.label} with ${name}`)
      .minus(measure)
      .named(`effect of ${name} on ${measure.label}`)
  })
}
