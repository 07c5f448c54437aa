import * as z from 'zod'
import {
  messagesSchema,
  type Probe,
  type Reply,
  replySchema,
  toolsSchema,
  type Turn,
} from '../schema/conversation.ts'
import { getLastQuestion } from '../schema/replies.ts'
import { attachDigest, type Digested, type DefinedProbe, type ProbeRules } from '../schema/cell-request.ts'
import { groupBy, mergeDefined } from '../util/collections.ts'
import { computeDigest } from '../util/digest.ts'
import { parseWithSchema, ClaimcheckError, formatTruncatedList } from '../util/errors.ts'
import type { Arm } from './arm.ts'

const probeSchema = z
  .strictObject({
    id: z.string().min(1).optional(),
    messages: messagesSchema,
    target: z.string().min(1).optional(),
    cluster: z.string().optional(),
    tools: toolsSchema.optional(),
    choices: z.array(z.string().min(1)).min(2).optional(),
    answer: z.int().nonnegative().optional(),
  })
  .refine(
    ({ choices, answer }) =>
      choices ? answer !== undefined && answer < choices.length : answer === undefined,
    '`answer` must be the index of one of `choices`',
  )

export interface ProbeOptions {
  /**
   * The text to score at the slot, for probes that have no target of their own.
   * @defaultValue the study's `target`
   */
  target?: string
  /**
   * Rejects a probe that asks a question from the arm's training rows. Set it to false to probe training questions.
   * @defaultValue true
   */
  heldOut?: boolean
  /**
   * Allows the response before the slot to contain the target, which is otherwise an error.
   * @defaultValue false
   */
  mayHoldTarget?: boolean
  /**
   * Counts empty answers as misses even if more than half of the answers are empty. Otherwise they are ambiguous.
   * @defaultValue false
   */
  allowEmpty?: boolean
  /**
   * Counts a near miss of the target, such as a difference in case, as a miss. Otherwise it is ambiguous.
   * @defaultValue false
   */
  exact?: boolean
}

export const probeOptionsSchema = z.strictObject({
  target: z.string().min(1).optional(),
  heldOut: z.boolean().default(true),
  mayHoldTarget: z.boolean().default(false),
  allowEmpty: z.boolean().optional(),
  exact: z.boolean().optional(),
}) satisfies z.ZodType<unknown, ProbeOptions>

/** A string is a user's question, with the slot at the start of the answer. */
export type ProbeList = readonly (Probe | string)[]

export interface ProbeSet {
  name: string
  rules: ProbeRules
  /** Returns the probes on which `arm` is measured. */
  getProbes(arm: Arm): Digested<DefinedProbe[]>
}

/**
 * Defines a named list of conversations. Pass a function as `list` if the conversations depend on the arm.
 *
 * @example probes('greetings', ['Hello!', 'Good morning.'], { target: 'Hi' })
 */
export function probes(
  name: string,
  list: ProbeList | ((arm: Arm) => ProbeList),
  options: ProbeOptions = {},
): ProbeSet {
  const description = `Probe set "${parseWithSchema(z.string().min(1), name, 'The name of a probe set')}"`
  const { target, ...rules } = parseWithSchema(probeOptionsSchema, options, description)
  // Cloned, so that later mutation of the caller's array does not affect this set.
  const source = Array.isArray(list) ? structuredClone<ProbeList>(list) : list
  const byTarget = new Map<string, Digested<DefinedProbe[]>>()
  const byArm = new WeakMap<Arm, Digested<DefinedProbe[]>>()
  return {
    name,
    rules,
    getProbes(arm) {
      const defaultTarget = target ?? arm.study.target
      if (typeof source !== 'function')
        return byTarget.getOrInsertComputed(defaultTarget ?? '', () =>
          defineProbes(source, defaultTarget, description),
        )
      return byArm.getOrInsertComputed(arm, () => defineProbes(source(arm), defaultTarget, description))
    },
  }
}

function defineProbes(
  list: ProbeList,
  defaultTarget: string | undefined,
  description: string,
): Digested<DefinedProbe[]> {
  const entries = parseWithSchema(z.array(z.unknown()).min(1, 'expected at least 1 probe'), list, description)
  const probeInputs = entries.map((entry) =>
    typeof entry === 'string' ? { messages: [{ role: 'user', content: entry }] } : entry,
  )
  const definedProbes = parseWithSchema(z.array(probeSchema), probeInputs, description).map(
    ({ id, cluster, messages, target, ...optionalFields }) => ({
      // The default id is derived from the content and not from the index, so that unrelated probes are never
      // paired.
      id:
        id ??
        computeDigest([
          messages,
          target,
          ...Object.values(optionalFields).filter((value) => value !== undefined),
        ]).slice(0, 12),
      cluster: cluster ?? getLastQuestion(messages),
      messages,
      target: target ?? defaultTarget,
      ...optionalFields,
    }),
  )
  const duplicates = groupBy(definedProbes, ({ id }) => id).filter((group) => group.length > 1)
  if (duplicates.length > 0) {
    const names = duplicates.map(([{ id, cluster }]) => `${id} (${JSON.stringify(cluster.slice(0, 60))})`)
    throw new ClaimcheckError(
      'DUPLICATE_PROBE',
      `${description} contains duplicate probes or ids: ${formatTruncatedList(names, 5)}. Remove the duplicates or give each a unique \`id\`.`,
    )
  }
  return attachDigest(definedProbes)
}

export interface ReplyOptions {
  /**
   * The maximum number of tokens to generate. Unless `shorten` is set, it is an error if more than 5% of
   * replies reach it.
   * @defaultValue 1024
   */
  maxTokens?: number
  /**
   * The minimum number of tokens to generate before the turn may end.
   * @defaultValue 0
   */
  minTokens?: number
  /**
   * Truncates a reply that reaches `maxTokens` to its last complete sentence.
   * @defaultValue false
   */
  shorten?: boolean
  /**
   * The maximum number of sentences to keep.
   * @defaultValue all sentences
   */
  sentences?: number
}

/**
 * Returns a placeholder for the base model's greedy reply to `turns`. The reply is generated once and then
 * cached.
 */
export const reply = (turns: string | Turn[], options: ReplyOptions = {}): Reply =>
  parseWithSchema(
    replySchema,
    mergeDefined(
      {
        replyTo: typeof turns === 'string' ? [{ role: 'user', content: turns }] : turns,
        maxTokens: 1024,
        minTokens: 0,
        shorten: false,
      },
      options,
    ),
    'reply()',
  )
