import { type Calibration, calibrateScenario } from './coverage.ts'
import type { SimulatedScenario } from './scenario-builder.ts'
import { scenarios } from './scenarios.ts'
import { validateAtMost, validateErrorRate, formatPercent, type Section, TRIAL_COUNT } from './section.ts'

export const ERROR_COLUMNS = [
  'false holds, %',
  'false refutes, %',
  'unclipped mean, %',
  'median width',
  'power, %',
]

export const formatCalibration = (result: Omit<Calibration, 'trials' | 'relativeWidth' | 'invalidCount'>) => [
  formatPercent(result.falseHoldRate),
  formatPercent(result.falseRefuteRate),
  formatPercent(result.unclippedMissRate),
  result.medianWidth.toPrecision(2),
  Math.round(100 * result.power),
]

export const findCalibrationFailures = (result: Calibration, maxRelativeWidth: number) => [
  ...validateErrorRate('the false-hold rate', result.falseHoldRate, result.trials),
  ...validateErrorRate('the false-refute rate', result.falseRefuteRate, result.trials),
  ...validateAtMost('the width relative to the ideal', result.relativeWidth, maxRelativeWidth),
]

export const createSection = (id: string, sectionScenarios: SimulatedScenario[]): Section => ({
  id,
  columns: ['trials', ...ERROR_COLUMNS],
  rows: sectionScenarios.map((scenario) => ({
    name: scenario.name,
    run(scale) {
      const result = calibrateScenario(scenario, scale * TRIAL_COUNT)
      return {
        cells: [result.trials, ...formatCalibration(result)],
        failures: findCalibrationFailures(result, scenario.maxRelativeWidth),
      }
    },
  })),
})

export const intervalSections = Object.entries(scenarios).map(([id, sectionScenarios]) =>
  createSection(id, sectionScenarios),
)
