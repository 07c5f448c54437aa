import { getNextBatchSize, type Draw, type ConversationSampler } from './conversation-sampler.ts'
import { SurrogateModel } from './surrogate-model.ts'

export interface Trial {
  fails: boolean
  /** The distance from failure, for a measure that has a margin. */
  distance?: number
}

/** Scores a batch of draws. Only batches of kind `unbiased` may enter an estimate. */
export type EvaluateBatch<Result extends Trial> = (
  batch: Draw[],
  kind: 'unbiased' | 'steered' | 'shrinking',
) => Promise<Result[]>

export interface FoundCounterexample<Result> {
  draw: Draw
  result: Result
  /** The number of probes scored, up to the end of the batch that contained the counterexample. */
  tried: number
  shrinks: number
}

/** The number of initial draws that are all unbiased. They are the surrogate model's first training data. */
const WARMUP_DRAW_COUNT = 16
const MAX_SHRINK_PROBES = 256

/**
 * Searches up to `budget` probes for a failure, and shrinks the first one. If there is none, exactly
 * `unbiased` of the probes were unbiased draws, whatever the scores. Those are interleaved with the steered
 * draws, in case the surrogate model is wrong.
 */
export async function findCounterexample<Result extends Trial>(
  sampler: ConversationSampler,
  { budget, unbiased }: { budget: number; unbiased: number },
  evaluateBatch: EvaluateBatch<Result>,
): Promise<FoundCounterexample<Result> | undefined> {
  const surrogate = new SurrogateModel(sampler)
  let [spentBudget, unbiasedCount, tried] = [0, 0, 0]
  while (spentBudget < budget) {
    const size = Math.min(getNextBatchSize(spentBudget), budget - spentBudget)
    const requiredUnbiasedCount = Math.max(
      Math.min(WARMUP_DRAW_COUNT, unbiased),
      Math.ceil((unbiased * (spentBudget + size)) / budget),
    )
    const unbiasedDraws = sampler.drawUnbiased(
      unbiasedCount,
      Math.min(requiredUnbiasedCount, unbiasedCount + size),
    )
    const steeredDraws = unbiasedDraws.length < size ? surrogate.selectDraws(size - unbiasedDraws.length) : []
    const batch = [...unbiasedDraws, ...steeredDraws]
    const results = (
      await Promise.all([
        unbiasedDraws.length > 0 ? evaluateBatch(unbiasedDraws, 'unbiased') : [],
        steeredDraws.length > 0 ? evaluateBatch(steeredDraws, 'steered') : [],
      ])
    ).flat()
    spentBudget += size
    unbiasedCount += unbiasedDraws.length
    tried += batch.length

    const failureIndex = results.findIndex(({ fails }) => fails)
    if (failureIndex >= 0)
      return shrinkCounterexample(
        sampler,
        { draw: batch[failureIndex]!, result: results[failureIndex]!, tried, shrinks: 0 },
        evaluateBatch,
      )
    for (const [index, draw] of batch.entries()) surrogate.addObservation(draw, results[index]!.distance ?? 0)
  }
  return undefined
}

/** Shrinks a counterexample in the same order as fast-check, but scores the candidates in batches. */
async function shrinkCounterexample<Result extends Trial>(
  sampler: ConversationSampler,
  start: FoundCounterexample<Result>,
  evaluateBatch: EvaluateBatch<Result>,
): Promise<FoundCounterexample<Result>> {
  const cachedResults = new Map([[start.draw.key, start.result]])

  async function findFirstFailing(shrinkCandidates: Iterator<Draw>): Promise<Draw | undefined> {
    while (cachedResults.size <= MAX_SHRINK_PROBES) {
      const lookahead: Draw[] = []
      const unscored = new Map<string, Draw>()
      while (unscored.size < getNextBatchSize(0)) {
        const { done, value: draw } = shrinkCandidates.next()
        if (done) break
        lookahead.push(draw)
        if (!cachedResults.has(draw.key)) unscored.set(draw.key, draw)
        else if (cachedResults.get(draw.key)!.fails) break
      }
      if (lookahead.length === 0) break
      const results = unscored.size > 0 ? await evaluateBatch([...unscored.values()], 'shrinking') : []
      for (const [index, key] of [...unscored.keys()].entries()) cachedResults.set(key, results[index]!)
      const failing = lookahead.find(({ key }) => cachedResults.get(key)!.fails)
      if (failing) return failing
    }
    return undefined
  }

  let counterexample = start
  for (let draw; (draw = await findFirstFailing(sampler.shrinkDraw(counterexample.draw)));) {
    const shrinks = counterexample.shrinks + Number(draw.key !== counterexample.draw.key)
    counterexample = { ...counterexample, draw, result: cachedResults.get(draw.key)!, shrinks }
  }
  return counterexample
}
