import { statSync } from 'node:fs'
import { SLOT_MEASURES, type SlotMeasureName } from '../schema/measures.ts'
import type { Sample } from '../stats/types.ts'
import { ClaimcheckError, formatTruncatedList } from '../util/errors.ts'
import { type Measurements, readMeasurements } from './measurements.ts'
import { formatValuePreview } from './data-file.ts'

export interface Samples {
  /** One sample per list of files. All have the same probes. */
  samples: Sample[]
  /** The file of each row of each sample. */
  paths: string[][]
  /** The assumptions made in pairing probes and seeds, to display with the estimate. */
  notes: string[]
}

type AnyMeasurements = Measurements<unknown>

export interface Alignment<Value> {
  probes: string[]
  clusters: string[]
  /** The seeds of each side. Empty for a single run that names no seed. */
  seeds: number[][]
  /** Indexed by side, then seed, then probe. */
  values: Value[][][]
  notes: string[]
}

/** Pairs the probes and seeds of all sides. `sides` lists the files that `measurementsBySide` were read from. */
export function alignMeasurements<Value>(
  sides: readonly (readonly string[])[],
  measurementsBySide: Measurements<Value>[][],
): Alignment<Value> {
  assertDistinctFiles(sides.flat())
  const allMeasurements = measurementsBySide.flat()
  const probes = getSharedProbes(allMeasurements)
  return {
    probes,
    clusters: resolveClusters(allMeasurements, probes),
    seeds: resolveSeeds(measurementsBySide),
    values: measurementsBySide.map((side) => side.map((measurements) => orderValues(measurements, probes))),
    notes: describeAssumptions(measurementsBySide),
  }
}

/** Reads each list of per-probe files into one sample, and aligns the samples by probe. */
export function readSamples(sides: readonly (readonly string[])[], measure: SlotMeasureName): Samples {
  const measurementsBySide = sides.map((paths) => paths.flatMap((path) => readMeasurements(path, measure)))
  const { probes, clusters, seeds, values, notes } = alignMeasurements(sides, measurementsBySide)
  const { support } = SLOT_MEASURES[measure]
  return {
    samples: values.map((rows, side) => ({ probes, clusters, seeds: seeds[side]!, values: rows, support })),
    paths: measurementsBySide.map((side) => side.map(({ path }) => path)),
    notes,
  }
}

/** Returns the id of a probe that has only a position. The ids sort in order. */
export const formatPosition = (index: number, count: number): string =>
  String(index + 1).padStart(String(count).length, '0')

const describeSource = ({ path, seed }: AnyMeasurements): string =>
  seed === undefined ? path : `${path} (seed ${seed})`

function assertDistinctFiles(paths: readonly string[]): void {
  const seen = new Map<string, string>()
  for (const path of paths) {
    const { dev, ino } = statSync(path, { bigint: true })
    const first = seen.get(`${dev}:${ino}`)
    if (first !== undefined) {
      throw new ClaimcheckError(
        'DUPLICATE_DATA_FILE',
        `${path} is given twice${first === path ? '' : `, once as ${first}`}.`,
      )
    }
    seen.set(`${dev}:${ino}`, path)
  }
}

function getSharedProbes([first, ...rest]: AnyMeasurements[]): string[] {
  const { probes, values } = first!
  const ids = new Set(probes)
  for (const other of rest) {
    if (!probes !== !other.probes) {
      const [withIds, withoutIds] = probes ? [first!, other] : [other, first!]
      throw new ClaimcheckError(
        'MISMATCHED_PROBES',
        `${withIds.path} has probe ids and ${withoutIds.path} does not, so their values cannot be paired. ` +
          'Add the ids (a probe column, or q_used) to the latter or, if all files have the same order, remove them from every file.',
      )
    }
    const otherIds = new Set(other.probes)
    const describeUnpaired = (measurements: AnyMeasurements, pairedIds: Set<string>): string[] => {
      const unpairedIds = (measurements.probes ?? []).filter((id) => !pairedIds.has(id))
      return unpairedIds.length > 0
        ? [
            ` Only in ${describeSource(measurements)}: ${formatTruncatedList(unpairedIds.map(formatValuePreview), 5)}.`,
          ]
        : []
    }
    const unpaired = [...describeUnpaired(first!, otherIds), ...describeUnpaired(other, ids)]
    if (unpaired.length > 0 || values.length !== other.values.length) {
      throw new ClaimcheckError(
        'MISMATCHED_PROBES',
        `${describeSource(first!)} and ${describeSource(other)} have different probes ` +
          `(${values.length} and ${other.values.length}).${unpaired.join('')}`,
      )
    }
  }
  return probes ?? values.map((_, index) => formatPosition(index, values.length))
}

function orderValues<Value>({ probes, values }: Measurements<Value>, order: readonly string[]): Value[] {
  if (!probes) return values
  const valuesById = new Map(probes.map((id, index) => [id, values[index]!]))
  return order.map((id) => valuesById.get(id)!)
}

function resolveClusters(allMeasurements: readonly AnyMeasurements[], probes: readonly string[]): string[] {
  return probes.map((probe) => {
    const [first, ...rest] = allMeasurements.filter(({ clusters }) => clusters.has(probe))
    if (!first) return `probe ${probe}`
    const other = rest.find(({ clusters }) => clusters.get(probe) !== first.clusters.get(probe))
    if (!other) return `cluster ${first.clusters.get(probe)}`
    throw new ClaimcheckError(
      'INCONSISTENT_CLUSTERS',
      `${describeSource(first)} and ${describeSource(other)} assign probe ${formatValuePreview(probe)} to different clusters.`,
    )
  })
}

/**
 * Returns each side's seeds, which pair if equal. Seedless files are numbered, and pair only if the sides are
 * equally long.
 */
function resolveSeeds(sides: readonly AnyMeasurements[][]): number[][] {
  const isPairedByOrder = sides.every(
    (side) => side.length === sides[0]!.length && side[0]!.seed === undefined,
  )
  let nextSeed = 1 + sides.flat().reduce((maxSeed, { seed = 0 }) => Math.max(maxSeed, seed), 0)
  return sides.map((side) => {
    const seen = new Map<number | undefined, AnyMeasurements>()
    for (const measurements of side) {
      if ((measurements.seed === undefined) !== (side[0]!.seed === undefined)) {
        throw new ClaimcheckError(
          'INCONSISTENT_SEEDS',
          `Only one of ${describeSource(side[0]!)} and ${describeSource(measurements)} has a seed. Set seed in every file or in none.`,
        )
      }
      if (measurements.seed !== undefined && seen.has(measurements.seed)) {
        throw new ClaimcheckError(
          'INCONSISTENT_SEEDS',
          `${seen.get(measurements.seed)!.path} and ${measurements.path} both contain seed ${measurements.seed}.`,
        )
      }
      seen.set(measurements.seed, measurements)
    }
    if (side[0]!.seed !== undefined) return side.map(({ seed }) => seed!)
    return side.length === 1 ? [] : side.map((_, index) => (isPairedByOrder ? index + 1 : nextSeed++))
  })
}

function describeAssumptions(sides: readonly AnyMeasurements[][]): string[] {
  const allMeasurements = sides.flat()
  const notes: string[] = []
  if (allMeasurements.length > 1 && !allMeasurements[0]!.probes)
    notes.push('No file names its probes, so they are paired by position.')
  if (sides.some((side) => side.length > 1 && side[0]!.seed === undefined)) {
    notes.push('Files that name no seed are numbered in the order given.')
  }
  for (const side of sides) {
    const cells = [...new Set(side.map(({ cell }) => cell))].filter(Boolean).map((cell) => `(${cell})`)
    if (cells.length > 1)
      notes.push(`These are read as seeds of one cell, but name several: ${formatTruncatedList(cells, 4)}.`)
  }
  return notes
}
