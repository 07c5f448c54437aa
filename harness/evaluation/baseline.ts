import type { Config } from '../schema/config.ts'
import { listClusters } from '../schema/clusters.ts'
import {
  type ResolvedCell,
  type CellRequest,
  type DefinedProbe,
  getPromptsDigest,
  getRequestSeed,
} from '../schema/cell-request.ts'
import { comparePairs } from '../stats/index.ts'
import type { SamplePair, Sample } from '../stats/types.ts'
import { groupBy } from '../util/collections.ts'
import { ClaimcheckError } from '../util/errors.ts'
import { toEstimateResult } from './estimates.ts'
import { getObservations } from './evidence.ts'
import { SLOT_MEASURES, type SlotMeasureName } from '../schema/measures.ts'
import { isImported } from '../schema/imported.ts'
import {
  type Cell,
  getTemperature,
  type ObservationKind,
  type ObservationOfKind,
} from '../schema/observation.ts'
import type { BaselineChange, RunResult } from '../schema/result.ts'
import { getCellNameFields, getCellName } from '../schema/cell-name.ts'

/** The values of one text measure on this run's completions (`now`) and on the baseline's (`before`). */
export interface TextRates {
  label: string
  /** The id of one cell of the series that was measured. */
  cellId: string
  now: Sample
  before: Sample
}

export interface BaselineOptions {
  /** The recording or adapter that the baseline's cells come from. */
  file: string
  tolerance: Config['tolerance']
  textRates: readonly TextRates[]
  /** True if the run selected a subset of the claims, in which case it need not cover the baseline. */
  isFiltered: boolean
}

/** The cells of one arm with one reading on one probe set, one for each seed. */
interface Series {
  request: CellRequest
  cells: ResolvedCell['cell'][]
  baselineCells: Cell[]
}

interface Comparison extends SamplePair {
  series: Series
  measure: BaselineChange['measure']
  label?: string
  unit: 'points' | 'nats'
}

/** The part of a baseline comparison that depends on the kind of observation. */
interface KindHandler {
  /** Appended to the description of a cell. */
  descriptionSuffix: string
  /** The temperature that a description omits. */
  defaultTemperature?: number
  createComparisons(series: Series, options: BaselineOptions): Comparison[]
  countChangedTexts(series: Series): number
}

const KIND_HANDLERS: Record<ObservationKind, KindHandler> = {
  slot: {
    descriptionSuffix: '',
    defaultTemperature: 1,
    createComparisons: createSlotComparisons,
    countChangedTexts: () => 0,
  },
  text: {
    descriptionSuffix: ', generated text',
    defaultTemperature: 0,
    createComparisons: createTextComparisons,
    countChangedTexts,
  },
  score: { descriptionSuffix: ', imported', createComparisons: () => [], countChangedTexts: () => 0 },
}

/** The slot measures that every recording has. */
const COMPARED_SLOT_MEASURES = ['emission', 'logProb'] as const satisfies SlotMeasureName[]

/**
 * Returns the baseline's cells that have the name of `request`, in its probe order. Returns none if the
 * probes differ.
 */
export function findBaselineCells(baseline: readonly Cell[], request: CellRequest): Cell[] {
  const name = getCellName(getCellNameFields(request))
  const probes = request.probes.value
  const cells: Cell[] = []
  for (const cell of baseline.filter(
    (candidate) => candidate.arm === request.armName && getCellName(candidate) === name,
  )) {
    const byProbe = new Map(cell.observations.map((observation) => [observation.probe, observation]))
    const isSameText = [undefined, getPromptsDigest(request.probes)].includes(cell.prompts)
    const isSameIds = cell.observations.length === probes.length && probes.every(({ id }) => byProbe.has(id))
    if (!isSameText || !isSameIds) return []
    cells.push({ ...cell, observations: probes.map(({ id }) => byProbe.get(id)!) })
  }
  return cells
}

/**
 * Returns each cell's change from the baseline's cell of the same name, and lists the cells that have no
 * counterpart.
 */
export function compareWithBaseline(
  resolvedCells: readonly ResolvedCell[],
  baseline: readonly Cell[],
  options: BaselineOptions,
): NonNullable<RunResult['baseline']> {
  const { file, isFiltered } = options
  const allSeries = groupIntoSeries(resolvedCells, baseline)
  const comparable = allSeries.filter(({ baselineCells }) => baselineCells.length > 0)
  if (comparable.length === 0)
    throw new ClaimcheckError(
      'NO_COMPARABLE_BASELINE',
      `No cell of this run can be compared with the baseline ${file}. ` +
        'A baseline cell must have the same study, arm, probes and reading.',
    )

  const baselineNames = new Set(baseline.map(getCellName))
  const notInBaseline = allSeries
    .filter(({ baselineCells }) => baselineCells.length === 0)
    .map(
      ({ cells: [cell] }) =>
        describeCell(cell!) + (baselineNames.has(getCellName(cell!)) ? ' (its probes differ)' : ''),
    )
  const notCompared = findUnusedCells(resolvedCells, baseline).map(describeCell)
  const comparisons = comparable.flatMap((series) =>
    KIND_HANDLERS[series.request.reading.kind].createComparisons(series, options),
  )
  const changedTexts = comparable.flatMap((series) => {
    const changedCount = KIND_HANDLERS[series.request.reading.kind].countChangedTexts(series)
    if (changedCount === 0) return []
    const name = describeCell(series.cells[0]!)
    if (!comparisons.some((comparison) => comparison.series === series))
      notCompared.push(`${name} (no claim has a measure of its text)`)
    return `${name}: ${changedCount} of ${series.cells.length * series.request.probes.value.length} completions`
  })
  return {
    file,
    movements: computeChanges(comparisons),
    notInBaseline,
    notCompared,
    changedTexts,
    isFiltered,
  }
}

/** Groups cells into series. Imported cells are excluded, and so are those of a search, whose probes vary between runs. */
function groupIntoSeries(resolvedCells: readonly ResolvedCell[], baseline: readonly Cell[]): Series[] {
  const fixed = resolvedCells.filter(({ request }) => !request.rules.drawn && !isImported(request))
  return groupBy(fixed, ({ request, cell }) => getCellName(cell) + request.probes.digest).map((group) => ({
    request: group[0].request,
    cells: groupBy(group, ({ request }) => String(getRequestSeed(request))).map(([first]) => first.cell),
    baselineCells: findBaselineCells(baseline, group[0].request),
  }))
}

/** Returns one cell for each name in the baseline that the run did not use. */
function findUnusedCells(resolvedCells: readonly ResolvedCell[], baseline: readonly Cell[]): Cell[] {
  // A search names its batches "space" or "space (kind)", and which kinds occur varies between runs.
  const getSpaceKey = ({ study, arm, probes }: Cell): string =>
    JSON.stringify([study, arm, probes.replace(/ \([^()]*\)$/, '')])
  const usedNames = new Set(resolvedCells.map(({ cell }) => getCellName(cell)))
  const usedSpaces = new Set(
    resolvedCells.filter(({ request }) => request.rules.drawn).map(({ cell }) => getSpaceKey(cell)),
  )
  const unused = baseline.filter(
    (cell) => !usedNames.has(getCellName(cell)) && !usedSpaces.has(getSpaceKey(cell)),
  )
  return groupBy(unused, getCellName).map(([first]) => first)
}

/** Returns text such as "tuned at step 8 on quiet, generated text". */
function describeCell({ arm, step, probes, reading }: Cell): string {
  const { descriptionSuffix, defaultTemperature } = KIND_HANDLERS[reading.kind]
  const temperature = getTemperature(reading)
  return [
    `${arm}${step === undefined ? '' : ` at step ${step}`} on ${probes}`,
    descriptionSuffix,
    temperature === defaultTemperature ? '' : ` at temperature ${temperature}`,
  ].join('')
}

/** Returns the values of `cells` as a sample. Their observations must be in the probe order of `request`. */
export function createSample<Kind extends ObservationKind = ObservationKind>(
  request: CellRequest,
  cells: readonly Cell[],
  support: Sample['support'],
  getValue: (observation: ObservationOfKind<Kind>, probe: DefinedProbe) => number,
): Sample {
  const probes = request.probes.value
  return {
    probes: probes.map(({ id }) => id),
    clusters: listClusters(probes),
    seeds: cells.map(({ seed }) => seed).filter((seed) => seed !== null),
    values: cells.map((cell) =>
      getObservations(cell, request.reading.kind as Kind).map((observation, index) =>
        getValue(observation, probes[index]!),
      ),
    ),
    support,
  }
}

function createSlotComparisons(series: Series, { tolerance }: BaselineOptions): Comparison[] {
  const { request, cells, baselineCells } = series
  return COMPARED_SLOT_MEASURES.map((measure) => {
    const { unit, support, getValue } = SLOT_MEASURES[measure]
    return {
      series,
      unit: unit === 'rate' ? 'points' : unit,
      measure,
      label: getTemperature(request.reading) === 1 ? undefined : `${measure} of ${describeCell(cells[0]!)}`,
      now: createSample<'slot'>(request, cells, support, getValue),
      before: createSample<'slot'>(request, baselineCells, support, getValue),
      tolerance: tolerance[unit],
    }
  })
}

function createTextComparisons(series: Series, { tolerance, textRates }: BaselineOptions): Comparison[] {
  const seriesRates = textRates.filter(({ cellId }) => series.cells.some(({ id }) => id === cellId))
  // Deduplicates by label and values: claims may share a measure, and two `satisfies` measures may share a label.
  return groupBy(seriesRates, ({ label, now, before }) => JSON.stringify([label, now.values, before.values]))
    .map(([{ label, now, before }]) => ({ series, label, now, before }))
    .toSorted((first, second) => first.label.localeCompare(second.label))
    .map((rates) => ({ ...rates, measure: 'textRate', unit: 'points', tolerance: tolerance.rate }))
}

/** Counts the completions that differ from the baseline's at the same seed or, if it lacks that seed, at every seed. */
function countChangedTexts({ cells, baselineCells }: Series): number {
  return cells.flatMap((cell) => {
    const sameSeed = baselineCells.filter(({ seed }) => seed === cell.seed)
    const counterparts = (sameSeed.length > 0 ? sameSeed : baselineCells).map((counterpart) =>
      getObservations(counterpart, 'text'),
    )
    return getObservations(cell, 'text').filter(({ text }, index) =>
      counterparts.every((observations) => observations[index]?.text !== text),
    )
  }).length
}

/** Returns true if the same adapters generated the same text, in which case equal rates are not a coincidence. */
function isRepeatedGeneration(series: Series): boolean {
  const listAdapters = (cells: readonly Cell[]): string =>
    JSON.stringify(cells.map(({ provenance }) => provenance.adapterDigest ?? '').sort())
  return listAdapters(series.cells) === listAdapters(series.baselineCells) && countChangedTexts(series) === 0
}

function computeChanges(comparisons: readonly Comparison[]): BaselineChange[] {
  const changes = comparePairs(comparisons)
  return comparisons.map(({ series, measure, label, tolerance, unit }, index) => {
    let change = changes[index]!
    if (change.estimate === 0 && measure === 'emission') {
      // Equal rates can be a coincidence, unless the log-probabilities (the next comparison) are all equal
      // too.
      const logProbChange = changes[index + 1]!
      if (logProbChange.interval.every((bound) => bound === 0)) change = logProbChange
    } else if (change.estimate === 0 && measure === 'textRate' && isRepeatedGeneration(series)) {
      change = { ...change, interval: [0, 0], method: 'identical values', status: 'unchanged' }
    }
    const { study, arm, step, probes: probeSet } = series.cells[0]!
    return {
      ...toEstimateResult(change, unit),
      study,
      arm,
      step,
      probeSet,
      measure,
      label,
      cells: series.cells.map(({ id }) => id),
      tolerance,
      status: change.status,
    }
  })
}
