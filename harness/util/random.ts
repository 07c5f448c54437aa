import { uniformInt } from 'pure-rand/distribution/uniformInt'
import { xoroshiro128plus } from 'pure-rand/generator/xoroshiro128plus'
import { computeDigest } from './digest.ts'

/** Returns a 31-bit seed for any JSON values. Hashing prevents similar keys from giving correlated draws. */
export const deriveSeed = (...key: unknown[]): number =>
  Number.parseInt(computeDigest(key).slice(0, 8), 16) >>> 1

/**
 * Draws `count` of `items` without replacement. The same key always gives the same draw.
 *
 * @example draw(demoQuestions, 3, seed, question, copy)
 */
export function draw<Item>(items: readonly Item[], count: number, ...key: unknown[]): Item[] {
  if (!Number.isInteger(count) || count < 0 || count > items.length) {
    throw new RangeError(`Cannot draw ${count} of ${items.length} items`)
  }
  const random = xoroshiro128plus(deriveSeed(...key))
  const pool = [...items]
  for (let index = 0; index < count; index++) {
    const swapIndex = uniformInt(random, index, pool.length - 1)
    ;[pool[index], pool[swapIndex]] = [pool[swapIndex]!, pool[index]!]
  }
  return pool.slice(0, count)
}
