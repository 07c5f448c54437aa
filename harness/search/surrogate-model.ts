import type { Probe } from '../schema/conversation.ts'
import { getReplyKey } from '../schema/replies.ts'
import { computeMean, computeMoments } from '../stats/math.ts'
import type { Draw, ConversationSampler } from './conversation-sampler.ts'

/** A word in one kind of turn, or the number of turns. */
interface Feature {
  weight: number
  /** The indices of the scored conversations that have this feature. */
  rows: number[]
  /** The number of draws selected for the current batch that have this feature. */
  selectedCount: number
}

interface Candidate {
  draw: Draw
  features: Feature[]
}

/** The number of candidates per batch. Drawing is much cheaper than scoring, so the pool can be large. */
const POOL_SIZE = 1000
const RIDGE_PENALTY = 1
const SWEEP_COUNT = 20

/**
 * A ridge regression from a conversation's words to its distance from failure. It selects the next draws to
 * score by low predicted distance, plus an exploration bonus for rarely scored words.
 */
export class SurrogateModel {
  readonly #sampler: ConversationSampler
  readonly #features = new Map<string, Feature>()
  readonly #visitedKeys = new Set<string>()
  readonly #scored: { features: Feature[]; distance: number }[] = []
  #pool: Candidate[] = []

  constructor(sampler: ConversationSampler) {
    this.#sampler = sampler
  }

  addObservation({ probe, key }: Draw, distance: number): void {
    const features = this.#extractFeatures(probe)
    for (const feature of features) feature.rows.push(this.#scored.length)
    this.#scored.push({ features, distance })
    this.#visitedKeys.add(key)
  }

  /** Returns up to `count` conversations that have not been scored, or fewer if the space is exhausted. */
  selectDraws(count: number): Draw[] {
    const newCandidates = this.#sampler
      .drawCandidates(POOL_SIZE)
      .map((draw) => ({ draw, features: this.#extractFeatures(draw.probe) }))
    const distinct = new Map(
      [...this.#pool, ...newCandidates].map((candidate) => [candidate.draw.key, candidate]),
    )
    const pool = [...distinct.values()].filter(({ draw }) => !this.#visitedKeys.has(draw.key))
    const computeAcquisition = this.#fitWeights()
    const selected: Draw[] = []
    while (selected.length < count && pool.length > 0) {
      const values = pool.map(computeAcquisition)
      const [{ draw, features }] = pool.splice(values.indexOf(Math.max(...values)), 1) as [Candidate]
      this.#visitedKeys.add(draw.key)
      if (!this.#sampler.isAdmissible(draw.probe)) continue
      for (const feature of features) feature.selectedCount++
      selected.push(draw)
    }
    const ranked = pool
      .map((candidate) => ({ candidate, value: computeAcquisition(candidate) }))
      .sort((a, b) => b.value - a.value)
    this.#pool = ranked.slice(0, POOL_SIZE).map(({ candidate }) => candidate)
    return selected
  }

  /** Fits the weights by coordinate descent from their last values, and returns the acquisition function. */
  #fitWeights(): (candidate: Candidate) => number {
    const distances = this.#scored.map(({ distance }) => distance)
    const intercept = computeMean(distances)
    const predictDistance = (features: Feature[]): number =>
      features.reduce((total, { weight }) => total + weight, intercept)
    const residuals = this.#scored.map(({ features, distance }) => distance - predictDistance(features))
    const observedFeatures = new Set(this.#scored.flatMap(({ features }) => features))
    for (const feature of this.#features.values()) feature.selectedCount = 0
    for (let sweep = 0; sweep < SWEEP_COUNT; sweep++) {
      for (const feature of observedFeatures) {
        const { rows, weight } = feature
        const step =
          rows.reduce((total, row) => total + residuals[row]!, -RIDGE_PENALTY * weight) /
          (rows.length + RIDGE_PENALTY)
        feature.weight += step
        for (const row of rows) residuals[row]! -= step
      }
    }
    // The prior divides the variance of the distances evenly among a conversation's features.
    const prior =
      (computeMoments(distances).second || 1) /
      computeMean(this.#scored.map(({ features }) => features.length))
    return ({ features }) => {
      const uncertainty = features.reduce(
        (total, { rows, selectedCount }) =>
          total + RIDGE_PENALTY / (rows.length + selectedCount + RIDGE_PENALTY),
        0,
      )
      return Math.sqrt(prior * uncertainty) - predictDistance(features)
    }
  }

  #extractFeatures({ messages, target }: Probe): Feature[] {
    const questionIndex = messages.findLastIndex(({ role }) => role === 'user')
    const names = new Set([`${messages.length} turns`, `target ${target}`])
    for (const [index, { role, content }] of messages.entries()) {
      const turnKind = index < questionIndex ? `earlier ${role}` : role
      for (const part of [content].flat()) {
        const words = typeof part === 'string' ? part.match(/[\p{L}\p{N}]+|\S|\s{2,}/gu) : [getReplyKey(part)]
        for (const word of words ?? []) names.add(`${turnKind} ${word}`)
      }
    }
    return [...names].map((name) =>
      this.#features.getOrInsertComputed(name, () => ({ weight: 0, rows: [], selectedCount: 0 })),
    )
  }
}
