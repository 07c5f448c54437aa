import { listClusters } from '../schema/clusters.ts'
import { type ResolvedCell, getRequestSeed, toShownProbe } from '../schema/cell-request.ts'
import { createGainQuantity, estimateQuantity } from '../stats/index.ts'
import type { Quantity, Sample } from '../stats/types.ts'
import { groupBy } from '../util/collections.ts'
import { toEstimateResult } from './estimates.ts'
import { getObservations } from './evidence.ts'
import {
  SLOT_MEASURES,
  type SlotMeasureDefinition,
  SUMMARIZED_MEASURE_NAMES,
  type SummarizedMeasureName,
} from '../schema/measures.ts'
import type { RunResult, Summary } from '../schema/result.ts'

/** The cells of one arm on one probe set, one for each seed. */
type Series = [ResolvedCell, ...ResolvedCell[]]

type ValueDefinition = Pick<SlotMeasureDefinition, 'support' | 'getValue'>

const BASE_LOG_PROB: ValueDefinition = { support: 'logProb', getValue: ({ base }) => base?.logProb }

/** Groups the slot cells at temperature 1 into series, excluding the cells that a search drew. */
function groupIntoSeries(resolvedCells: readonly ResolvedCell[]): Series[] {
  const slotCells = resolvedCells.filter(
    ({ request: { reading, rules } }) => reading.kind === 'slot' && reading.temperature === 1 && !rules.drawn,
  )
  return groupBy(slotCells, ({ request: { study, armName, step, probesName, probes } }) =>
    JSON.stringify([study, armName, step, probesName, probes.digest]),
  ).map(
    (series) =>
      groupBy(series, ({ request }) => String(getRequestSeed(request))).map(([first]) => first) as Series,
  )
}

/** Returns the values of `series` as a sample, or undefined if an observation lacks the value. */
function createSeriesSample(series: Series, { support, getValue }: ValueDefinition): Sample | undefined {
  const [{ request }] = series
  const cells = series.map(({ cell }) => cell)
  const values = cells.map((cell) => getObservations(cell, 'slot').map(getValue))
  if (values.some((row) => row.includes(undefined))) return undefined
  const clusters = new Map(
    listClusters(request.probes.value).map((cluster, index) => [request.probes.value[index]!.id, cluster]),
  )
  const probes = cells[0]!.observations.map(({ probe }) => probe)
  return {
    probes,
    clusters: probes.map((id) => clusters.get(id) ?? id),
    seeds: cells.map(({ seed }) => seed).filter((seed) => seed !== null),
    values: values as number[][],
    support,
  }
}

function buildSummaryQuantity(series: Series, measure: SummarizedMeasureName): Quantity | undefined {
  const sample = createSeriesSample(series, SLOT_MEASURES[measure === 'gain' ? 'logProb' : measure])
  if (!sample || measure !== 'gain') return sample && { kind: 'mean', sample }
  const base = createSeriesSample(series, BASE_LOG_PROB)
  return base && createGainQuantity(sample, base.values)
}

const computeSummaries = (resolvedCells: readonly ResolvedCell[]): Summary[] =>
  groupIntoSeries(resolvedCells).flatMap((series) =>
    SUMMARIZED_MEASURE_NAMES.flatMap((measure) => {
      const quantity = buildSummaryQuantity(series, measure)
      if (!quantity) return []
      const { study, arm, step, probes: probeSet } = series[0].cell
      const estimate = toEstimateResult(estimateQuantity(quantity), SLOT_MEASURES[measure].unit)
      return [{ ...estimate, study, arm, step, probeSet, measure, cells: series.map(({ cell }) => cell.id) }]
    }),
  )

/** Adds the summaries and conversations. They are costly on a large run, and only JSON and HTML reports use them. */
export const addResultDetails = (result: RunResult, resolvedCells: readonly ResolvedCell[]): RunResult => ({
  ...result,
  summaries: computeSummaries(
    resolvedCells.toSorted((first, second) => first.request.armOrder - second.request.armOrder),
  ),
  cells: resolvedCells.map(({ request, cell }, index) => ({
    ...result.cells[index]!,
    conversations:
      cell.inputs === undefined ? undefined : request.probes.value.map((probe) => toShownProbe(probe, cell)!),
  })),
})
