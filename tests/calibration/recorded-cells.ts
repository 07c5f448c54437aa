import type { Cell } from '../../harness/schema/observation.ts'
import type { Quantity, Sample } from '../../harness/stats/index.ts'
import { createMean, minus, over } from '../stats/samples.ts'
import { calibrateScenario, computeQuantile } from './coverage.ts'
import { findCalibrationFailures, ERROR_COLUMNS, formatCalibration } from './intervals.ts'
import { listSamples, readRecordings } from './populations.ts'
import { listSeeds } from './scenario-builder.ts'
import { type Section, type TableRow, TRIAL_COUNT } from './section.ts'

/** There are hundreds of populations, so each runs fewer trials unless its error rate exceeds the nominal one. */
const TRIAL_FRACTION = 0.25
const MAX_RELATIVE_WIDTH = 4

/** Returns the mean of one value over `cells`, one for each seed, or undefined if they did not record it. */
function readMean(cells, support: Sample['support'], getValue: (observation) => number | undefined) {
  const rows = cells.map(({ observations }) => observations.map(getValue))
  return rows.flat().every(Number.isFinite) ? createMean(rows, support) : undefined
}

const readEmission = (cells) =>
  readMean(cells, 'binary', ({ emitted, text }) => Number(emitted ?? text.trimStart().startsWith('※')))
const readLogProb = (cells) => readMean(cells, 'logProb', ({ logProb }) => logProb)

function readGain(cells) {
  const base = readMean(cells.slice(0, 1), 'logProb', (observation) => observation.base?.logProb)
  return base && minus(readLogProb(cells), base)
}

const MEASURE_READERS: Record<string, (cells) => Quantity | undefined> = {
  emission: readEmission,
  logProb: readLogProb,
  gain: readGain,
  probability: (cells) => readMean(cells, 'unit', ({ logProb }) => Math.min(1, Math.exp(logProb))),
  margin: (cells) => readMean(cells, 'logOdds', ({ margin }) => margin),
}

/** Groups the cells of one arm and probe set over their seeds. */
const groupBySeries = (cells: Cell[]): Cell[][] => [
  ...Map.groupBy(cells, ({ arm, probes, reading }) => `${arm} ${probes} ${reading.kind}`).values(),
]

type NamedQuantity = [name: string, quantity: Quantity | undefined]
const describeCell = ({ arm, probes, seed }) => `${arm} on ${probes} at seed ${seed}`

/** Combines each cell at the recording's first seed with the next one that `isPartner` accepts. */
function pairCells(
  cells,
  isPartner: (first, second) => boolean,
  combine: (first, second) => Quantity | undefined,
) {
  const slotCells = cells.filter(({ seed, reading }) => seed === cells[0].seed && reading.kind === 'slot')
  return slotCells.flatMap((cell, index): NamedQuantity[] => {
    const partner = slotCells.slice(index + 1).find((other) => isPartner(cell, other))
    return partner ? [[`${describeCell(cell)} and ${describeCell(partner)}`, combine([cell], [partner])]] : []
  })
}

function createRow(name: string, quantities: NamedQuantity[], { allowsInfinite = false } = {}): TableRow[] {
  const recorded = quantities.filter(([, quantity]) => quantity)
  const distinct = [...new Map(recorded.map((entry) => [JSON.stringify(entry[1]), entry])).values()]
  if (distinct.length === 0) return []
  const run = (scale: number) => {
    const results = distinct.map(([label, quantity]) => {
      const sizes = listSamples(quantity).map(({ probes, seeds }) => ({
        clusterCount: probes.length,
        seeds: listSeeds(seeds.length),
      }))
      const scenario = { name: `${name} ${label}`, sizes, createPopulation: () => quantity }
      return { label, ...calibrateScenario(scenario, scale * TRIAL_FRACTION * TRIAL_COUNT) }
    })
    const getColumn = (key: string): number[] => results.map((result) => result[key])
    const summary = {
      falseHoldRate: Math.max(...getColumn('falseHoldRate')),
      falseRefuteRate: Math.max(...getColumn('falseRefuteRate')),
      unclippedMissRate: Math.max(...getColumn('unclippedMissRate')),
      medianWidth: computeQuantile(getColumn('medianWidth'), 0.5),
      power: computeQuantile(getColumn('power'), 0.5),
    }
    const failures = results.flatMap((result) =>
      [
        ...findCalibrationFailures(
          result,
          allowsInfinite && result.invalidCount > 0 ? Infinity : MAX_RELATIVE_WIDTH,
        ),
        ...(result.invalidCount > 0 && !allowsInfinite
          ? [`${result.invalidCount} intervals are infinite or out of range`]
          : []),
      ].map((failure) => `${result.label}: ${failure}`),
    )
    return { cells: [distinct.length, ...formatCalibration(summary)], failures }
  }
  return [{ name, run }]
}

export const recordedCellsSection: Section = {
  id: 'Recordings',
  columns: ['populations', ...ERROR_COLUMNS],
  rows: readRecordings().flatMap(([recording, cells]) => [
    ...Object.entries(MEASURE_READERS).flatMap(([measure, read]) =>
      createRow(
        `${recording}: ${measure}`,
        cells.map((cell) => [describeCell(cell), read([cell])]),
      ),
    ),
    ...createRow(
      `${recording}: logProb difference of two arms`,
      pairCells(
        cells,
        (a, b) => a.probes === b.probes,
        (a, b) => minus(readLogProb(a), readLogProb(b)),
      ),
    ),
    ...createRow(
      `${recording}: retention`,
      pairCells(
        cells,
        (a, b) => a.arm === b.arm && b.probes === 'inTrained',
        (a, b) => readGain(a) && readGain(b) && over(readGain(a), readGain(b)),
      ),
      { allowsInfinite: true },
    ),
    ...createRow(
      `${recording}: logProb at each seed`,
      groupBySeries(cells)
        .filter((series) => series.length > 1)
        .map((series) => [`${series[0].arm} on ${series[0].probes}`, readLogProb(series)]),
    ),
  ]),
}
