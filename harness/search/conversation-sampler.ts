import { type Arbitrary, Random, type Value } from 'fast-check'
import { xoroshiro128plus } from 'pure-rand/generator/xoroshiro128plus'
import * as z from 'zod'
import { type Message, messagesSchema, type Probe } from '../schema/conversation.ts'
import { parseWithSchema, ClaimcheckError } from '../util/errors.ts'
import { deriveSeed } from '../util/random.ts'

/** A value of a space's arbitrary: a question, a list of messages, or messages with a target. */
export type Drawable = string | readonly Message[] | Pick<Probe, 'messages' | 'target'>

export interface Draw {
  probe: Probe
  /** Equal for two draws that are the same conversation. */
  key: string
  /** The generated value with the context that fast-check needs to shrink it. */
  value: Value<Drawable>
}

export interface SpaceSource {
  name: string
  arbitrary: Arbitrary<Drawable>
  seed: number
}

const drawnProbeSchema = z.strictObject({ messages: messagesSchema, target: z.string().min(1).optional() })

const MAX_CONSECUTIVE_REJECTIONS = 200

/** Draws the conversations of a space that satisfy `isAdmissible`. The sequence is determined by the seed. */
export class ConversationSampler {
  /** The number of unbiased draws that `isAdmissible` rejected. */
  rejectedCount = 0
  readonly isAdmissible: (probe: Probe) => boolean
  readonly #source: SpaceSource
  readonly #unbiased: Draw[] = []
  readonly #random: { unbiased: Random; candidates: Random }

  constructor(source: SpaceSource, isAdmissible: (probe: Probe) => boolean = () => true) {
    const createRandom = (stream: string): Random =>
      new Random(xoroshiro128plus(deriveSeed(source.name, source.seed, stream)))
    this.isAdmissible = isAdmissible
    this.#source = source
    this.#random = { unbiased: createRandom('unbiased'), candidates: createRandom('candidates') }
  }

  /**
   * Returns the independent draws with indices in [`start`, `end`). Each has its own id and cluster, even if
   * it repeats an earlier conversation.
   */
  drawUnbiased(start: number, end: number): Draw[] {
    for (let consecutiveRejections = 0; this.#unbiased.length < end;) {
      const draw = this.#generateDraw(this.#random.unbiased)
      const id = `${this.#source.name}#${this.#unbiased.length + 1}`
      const probe = { id, cluster: id, ...parseWithSchema(drawnProbeSchema, draw.probe, `Draw ${id}`) }
      if (this.isAdmissible(probe)) {
        this.#unbiased.push({ ...draw, probe })
        consecutiveRejections = 0
        continue
      }
      this.rejectedCount++
      if (++consecutiveRejections < MAX_CONSECUTIVE_REJECTIONS) continue
      throw new ClaimcheckError(
        'SPACE_NOT_HELD_OUT',
        `Space "${this.#source.name}" is not held out: ${consecutiveRejections} consecutive draws asked the question of a training row. ` +
          'If that is intended, set { heldOut: false } on the space.',
      )
    }
    return this.#unbiased.slice(start, end)
  }

  /** Returns `count` unfiltered candidates. The caller must test `isAdmissible` on those that it selects. */
  drawCandidates(count: number): Draw[] {
    return Array.from({ length: count }, () => this.#generateDraw(this.#random.candidates))
  }

  /** Yields the admissible shrinks of a draw, the largest reduction first. */
  *shrinkDraw({ value }: Draw): Generator<Draw> {
    for (const shrunkValue of this.#source.arbitrary.shrink(value.value_, value.context)) {
      const draw = toDraw(shrunkValue)
      if (this.isAdmissible(draw.probe)) yield draw
    }
  }

  #generateDraw(random: Random): Draw {
    // With no bias factor, fast-check does not favour edge cases.
    return toDraw(this.#source.arbitrary.generate(random, undefined))
  }
}

function toDraw(value: Value<Drawable>): Draw {
  const drawable = value.value
  const turns = typeof drawable === 'string' ? [{ role: 'user', content: drawable }] : drawable
  const probe = (Array.isArray(turns) ? { messages: turns } : turns) as Probe
  return { probe, key: JSON.stringify(probe), value }
}

/**
 * Returns the size of the next batch. Small batches allow early stopping, and larger later ones limit the
 * number of requests.
 */
export const getNextBatchSize = (scoredCount: number): number => Math.max(8, Math.floor(scoredCount / 8))
