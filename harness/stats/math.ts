import jstat from 'jstat'
import { computeSum } from '../util/collections.ts'
import type { Interval } from './types.ts'

export const computeBetaQuantile = (p: number, alpha: number, beta: number): number =>
  jstat.beta.inv(p, alpha, beta)
export const computeNormalQuantile = (p: number): number => jstat.normal.inv(p, 0, 1)
export const computeNormalCdf = (x: number): number => jstat.normal.cdf(x, 0, 1)
export const computeTQuantile = (p: number, degreesOfFreedom: number): number =>
  jstat.studentt.inv(p, degreesOfFreedom)

export const computeMean = (values: ArrayLike<number>): number => computeSum(values) / values.length

export function findMinMax(values: Float64Array): { min: number; max: number } {
  let [min, max] = [Infinity, -Infinity]
  for (let i = 0; i < values.length; i++) {
    min = Math.min(min, values[i]!)
    max = Math.max(max, values[i]!)
  }
  return { min, max }
}

export interface Moments {
  count: number
  /** The second and third central moments, with `count` as the divisor. */
  second: number
  third: number
}

export function computeMoments(values: ArrayLike<number>): Moments {
  const count = values.length
  const mean = computeMean(values)
  let second = 0
  let third = 0
  for (let i = 0; i < count; i++) {
    const deviation = values[i]! - mean
    second += deviation * deviation
    third += deviation * deviation * deviation
  }
  return { count, second: second / (count || 1), third: third / (count || 1) }
}

export const computeSkewness = ({ second, third }: Moments): number =>
  second > 0 ? third / second ** 1.5 : 0

export const computeVarianceOfMean = ({ count, second }: Moments): number => second / Math.max(1, count - 1)

export function addScaled(target: Float64Array, values: ArrayLike<number>, scale: number): void {
  for (let i = 0; i < target.length; i++) target[i]! += scale * values[i]!
}

export const computeIntervalHull = (intervals: readonly Interval[]): Interval => [
  Math.min(...intervals.map(([low]) => low)),
  Math.max(...intervals.map(([, high]) => high)),
]

/**
 * Returns a root of `f` by the Illinois method. `f` must be positive at `positiveEnd` and negative at
 * `negativeEnd`.
 */
export function findRoot(f: (x: number) => number, positiveEnd: number, negativeEnd: number): number {
  let [a, fa, b, fb] = [positiveEnd, f(positiveEnd), negativeEnd, f(negativeEnd)]
  const tolerance = 1e-10 * Math.abs(negativeEnd - positiveEnd)
  for (let iteration = 0; iteration < 200 && fb !== 0 && Math.abs(b - a) > tolerance; iteration++) {
    const x = Number.isFinite(fb - fa) ? b - (fb * (b - a)) / (fb - fa) : (a + b) / 2
    const fx = f(x)
    if (fx * fb < 0) [a, fa] = [b, fb]
    else fa /= 2
    ;[b, fb] = [x, fx]
  }
  return b
}

/**
 * Returns the smallest integer in [`low`, `high`] that satisfies a monotone `predicate`, by geometric
 * bisection.
 */
export function findMinInteger(
  predicate: (n: number) => boolean,
  low: number,
  high: number,
): number | undefined {
  if (!predicate(high)) return undefined
  while (low < high) {
    const middle = Math.floor(Math.sqrt(low * high))
    if (predicate(middle)) high = middle
    else low = middle + 1
  }
  return high
}
