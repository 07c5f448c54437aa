/** The cells of one table row, and a message for each target that it misses. */
export interface RowResult {
  cells: (string | number)[]
  failures: string[]
}

export interface TableRow {
  /** Most rows seed their simulation with this name, so renaming one changes its results. */
  name: string
  /** `scale` multiplies the number of trials. */
  run(scale: number): RowResult
}

export interface Section {
  /** The marker of this section's table in docs/calibration.md. */
  id: string
  columns: string[]
  rows: TableRow[]
}

export const TRIAL_COUNT = 2000
export const MAX_FALSE_HOLD_RATE = 0.035
export const NOMINAL_ERROR_RATE = 0.025
/** A scenario whose error rate exceeds the nominal one runs this many times the trials. */
export const EXTENSION_FACTOR = 4

export const formatPercent = (proportion: number) => (100 * proportion).toFixed(1)

export const validateAtMost = (metricName: string, proportion: number, limit: number) =>
  proportion <= limit
    ? []
    : [`${metricName} is ${formatPercent(proportion)}%, above the maximum of ${formatPercent(limit)}%`]

export const validateAtLeast = (metricName: string, proportion: number, limit: number) =>
  proportion >= limit
    ? []
    : [`${metricName} is ${formatPercent(proportion)}%, below the minimum of ${formatPercent(limit)}%`]

/** Returns a failure message if `rate` exceeds the target by more than two Monte Carlo standard errors. */
export const validateErrorRate = (metricName: string, rate: number, trials: number) =>
  validateAtMost(
    metricName,
    rate,
    MAX_FALSE_HOLD_RATE + 2 * Math.sqrt((MAX_FALSE_HOLD_RATE * (1 - MAX_FALSE_HOLD_RATE)) / trials),
  )
