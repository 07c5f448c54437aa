import { estimateQuantity, type Method } from '../../harness/stats/index.ts'
import { createMean, minus, createBinaryValues } from '../stats/samples.ts'
import { validateAtMost, MAX_FALSE_HOLD_RATE, formatPercent, type Section } from './section.ts'

const computeLogFactorial = (n: number): number => (n > 1 ? Math.log(n) + computeLogFactorial(n - 1) : 0)

/**
 * Returns the exact probability that the upper bound is below the true difference, maximised over a grid of
 * discordant-pair probabilities.
 */
function computeMaxMissRate(probeCount: number, method: Method): number {
  const tables = []
  for (let gained = 0; gained <= probeCount; gained++)
    for (let lost = 0; gained + lost <= probeCount; lost++) {
      const difference = minus(
        createMean(createBinaryValues(gained, probeCount), 'binary'),
        createMean(createBinaryValues(lost, probeCount).reverse(), 'binary'),
      )
      const multinomialCoefficient = Math.exp(
        computeLogFactorial(probeCount) -
          computeLogFactorial(gained) -
          computeLogFactorial(lost) -
          computeLogFactorial(probeCount - gained - lost),
      )
      tables.push({
        gained,
        lost,
        multinomialCoefficient,
        high: estimateQuantity(difference, { method }).interval[1],
      })
    }
  let maxMissRate = 0
  for (let p = 0; p <= 50; p++)
    for (let q = 0; p + q <= 50; q++) {
      let missRate = 0
      for (const { gained, lost, multinomialCoefficient, high } of tables)
        if (high < (p - q) / 50)
          missRate +=
            multinomialCoefficient *
            (p / 50) ** gained *
            (q / 50) ** lost *
            ((50 - p - q) / 50) ** (probeCount - gained - lost)
      maxMissRate = Math.max(maxMissRate, missRate)
    }
  return maxMissRate
}

export const pairedRatesSection: Section = {
  id: 'paired-rates',
  columns: ['claimcheck, %', "Tango's score interval, %"],
  rows: [10, 20, 50].map((probeCount) => ({
    name: `${probeCount} pairs`,
    run() {
      const defaultMissRate = computeMaxMissRate(probeCount, 'auto')
      return {
        cells: [formatPercent(defaultMissRate), formatPercent(computeMaxMissRate(probeCount, 'wilson'))],
        failures: validateAtMost('the false-hold rate', defaultMissRate, MAX_FALSE_HOLD_RATE),
      }
    },
  })),
}
