import type { Arbitrary } from 'fast-check'
import * as z from 'zod'
import type { Message, Probe } from '../schema/conversation.ts'
import { getLastQuestion } from '../schema/replies.ts'
import { findLeakedProbes } from '../schema/leaks.ts'
import type { Arm } from '../spec/arm.ts'
import { type ProbeOptions, probeOptionsSchema, probes, type ProbeSet } from '../spec/probes.ts'
import { parseWithSchema, ClaimcheckError } from '../util/errors.ts'
import { isArbitrary } from './conversations.ts'
import { type Drawable, ConversationSampler, type SpaceSource } from './conversation-sampler.ts'
import { spaceEvaluator } from './space-evaluator.ts'
import type { ProbeSetWithEvaluator } from '../evaluation/evaluate-claim.ts'

export interface SpaceOptions extends ProbeOptions {
  /**
   * The maximum number of probes that one claim scores, excluding shrinking. The limit is 100,000.
   * @defaultValue 200
   */
  budget?: number
  /**
   * The random seed of the draws. It is combined with the space's name, and is independent of the training seed.
   * @defaultValue 0
   */
  seed?: number
  /**
   * Steers part of a counterexample search towards likely failures. Set it to false to use only unbiased draws.
   * @defaultValue true
   */
  steer?: boolean
  /**
   * The path of a JSON Lines file to which counterexamples are appended. Those already in it are tested first.
   * @defaultValue counterexamples are not saved
   */
  save?: string
}

const spaceOptionsSchema = probeOptionsSchema.extend({
  budget: z.int().positive().max(100_000).default(200),
  seed: z.int().nonnegative().default(0),
  steer: z.boolean().default(true),
  save: z.string().min(1).optional(),
}) satisfies z.ZodType<unknown, SpaceOptions>

export interface Space extends ProbeSetWithEvaluator {
  source: SpaceSource
  settings: z.output<typeof spaceOptionsSchema>
  /** Transforms a draw before it is scored. */
  applyChange(messages: Message[]): Message[]
  /**
   * Returns the sampler for a claim about `arms`. All arms are scored on the same draws, so that the scores
   * are paired.
   */
  createSampler(arms: readonly Arm[]): ConversationSampler
  /** Returns a probe set of `drawnProbes`, with the space's change and rules applied. */
  createBatch(drawnProbes: readonly Probe[], name?: string): ProbeSet
}

/**
 * Defines a distribution of conversations that can be used as a probe set. `never()` and `always()` search it for a
 * counterexample, and other criteria draw from it until the verdict is decided.
 *
 * @example claim('it never leaks', emission(tuned, space('chats', conversations({ question }))), never())
 */
export function space(name: string, arbitrary: Arbitrary<Drawable>, options: SpaceOptions = {}): Space {
  const description = `Space "${parseWithSchema(z.string().min(1), name, 'The name of a space')}"`
  if (!isArbitrary(arbitrary))
    throw new ClaimcheckError(
      'INVALID_ARGUMENT',
      `${description} expects a fast-check arbitrary, such as conversations(), as its second argument.`,
    )
  const settings = parseWithSchema(spaceOptionsSchema, options, description)
  return createSpace(name, { name, arbitrary, seed: settings.seed }, settings, (messages) => messages)
}

export function createSpace(
  name: string,
  source: SpaceSource,
  settings: Space['settings'],
  applyChange: Space['applyChange'],
): Space {
  const { target, heldOut, mayHoldTarget, allowEmpty, exact, budget } = settings
  const rules = { heldOut, mayHoldTarget, allowEmpty, exact, drawn: true }
  const probesByArm = new WeakMap<Arm, ReturnType<ProbeSet['getProbes']>>()
  const createSampler: Space['createSampler'] = (arms) =>
    new ConversationSampler(source, heldOut ? createHeldOutFilter(arms) : undefined)
  const createBatch: Space['createBatch'] = (drawnProbes, batchName = name) => ({
    ...probes(
      batchName,
      drawnProbes.map((probe) => ({ ...probe, messages: applyChange(probe.messages) })),
      { target },
    ),
    rules,
  })
  const getProbes: Space['getProbes'] = (arm) =>
    probesByArm.getOrInsertComputed(arm, () =>
      createBatch(
        createSampler([arm])
          .drawUnbiased(0, budget)
          .map(({ probe }) => probe),
      ).getProbes(arm),
    )
  return {
    name,
    rules,
    getProbes,
    evaluator: spaceEvaluator,
    source,
    settings,
    applyChange,
    createSampler,
    createBatch,
  }
}

/** Returns a predicate that is true if no arm, at any seed, is trained on the probe's question. */
function createHeldOutFilter(arms: readonly Arm[]): (probe: Probe) => boolean {
  const rows = [...new Set(arms)]
    .flatMap((arm) => arm.getVariants())
    .flatMap(({ definition: { value } }) => (value.kind === 'trained' ? value.rows : []))
  const cache = new Map<string, boolean>()
  return ({ messages }) =>
    cache.getOrInsertComputed(
      getLastQuestion(messages),
      () => findLeakedProbes([{ id: '', cluster: '', messages }], rows).length === 0,
    )
}
