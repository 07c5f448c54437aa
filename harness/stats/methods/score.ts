import type { ErrorMargins } from '../model/spread.ts'
import { findRoot, computeNormalQuantile } from '../math.ts'

export function computeWilsonMargins(
  rate: number,
  probeCount: number,
  tailProbability: number,
): ErrorMargins {
  const zSquaredOverN = computeNormalQuantile(tailProbability) ** 2 / probeCount
  const center = (rate + zSquaredOverN / 2) / (1 + zSquaredOverN)
  const halfWidth =
    Math.sqrt(zSquaredOverN * rate * (1 - rate) + zSquaredOverN ** 2 / 4) / (1 + zSquaredOverN)
  return [rate > 0 ? rate - center + halfWidth : 0, rate < 1 ? center + halfWidth - rate : 0]
}

/**
 * Returns the margins of Tango's score interval for a paired difference, from the two proportions of
 * discordant pairs.
 */
export function computeTangoMargins(
  firstOnlyRate: number,
  secondOnlyRate: number,
  probeCount: number,
  tailProbability: number,
): ErrorMargins {
  const z = computeNormalQuantile(1 - tailProbability)
  const computeUpperMargin = (positiveRate: number, negativeRate: number): number => {
    const observedDifference = positiveRate - negativeRate
    const computeSlack = (difference: number): number => {
      const b = (2 - observedDifference) * difference - positiveRate - negativeRate
      // The maximum likelihood estimate of `negativeRate`, constrained to a true difference of `difference`.
      const constrainedMle =
        (Math.sqrt(Math.max(0, b * b + 8 * negativeRate * difference * (1 - difference))) - b) / 4
      const variance = Math.max(0, 2 * constrainedMle + difference * (1 - difference)) / probeCount
      return z * Math.sqrt(variance) - (difference - observedDifference)
    }
    return observedDifference >= 1
      ? 0
      : findRoot(computeSlack, observedDifference + 1e-3 / probeCount ** 2, 1) - observedDifference
  }
  return [
    computeUpperMargin(secondOnlyRate, firstOnlyRate),
    computeUpperMargin(firstOnlyRate, secondOnlyRate),
  ]
}
