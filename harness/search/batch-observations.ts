import { type ResolveCells, attachDigest, type ObservedCell } from '../schema/cell-request.ts'
import { type MeasureLeaf, Measure } from '../spec/measure.ts'
import type { ProbeSet } from '../spec/probes.ts'
import type { LeafObservations } from '../evaluation/evidence.ts'
import type { Space } from './space.ts'
import { fetchObservations } from '../evaluation/fetch-observations.ts'

export const isSpace = (set: ProbeSet): set is Space => 'createSampler' in set

/** Returns a copy of `measure` in which each leaf has the probe set that `getProbeSet` returns for it. */
export function replaceProbes(measure: Measure, getProbeSet: (leaf: MeasureLeaf) => ProbeSet): Measure {
  const { label, unit, range, expression } = measure
  return new Measure(
    label,
    unit,
    range,
    'kind' in expression
      ? {
          ...expression,
          left: replaceProbes(expression.left, getProbeSet),
          right: replaceProbes(expression.right, getProbeSet),
        }
      : { ...expression, probes: getProbeSet(expression) },
    measure.kind,
  )
}

/** Returns the observations of `leaf` on the batch `probes`. */
export async function fetchBatchObservations(
  leaf: MeasureLeaf,
  probes: ProbeSet,
  resolveCells: ResolveCells,
): Promise<LeafObservations> {
  const [observations] = (
    await fetchObservations([new Measure('', '', [0, 1], { ...leaf, probes })], resolveCells)
  ).values()
  return observations!
}

/** Concatenates `batches` into one cell for each seed. */
export function concatBatches(batches: readonly LeafObservations[]): LeafObservations {
  const probes = batches.flatMap((batch) => batch.probes)
  const digestedProbes = attachDigest(probes)
  const concatCells = (first: ObservedCell, seedIndex: number): ObservedCell => ({
    ...first,
    observations: batches.flatMap(({ cells }) => cells[seedIndex]!.observations),
    replies: Object.assign({}, ...batches.map(({ cells }) => cells[seedIndex]!.replies)),
  })
  const { requests, cells } = batches[0]!
  return {
    probes,
    requests: requests.map((request) => ({ ...request, probes: digestedProbes })),
    cells: cells.map(concatCells),
  }
}

export const getCellIds = (batches: readonly LeafObservations[]): string[] => [
  ...new Set(batches.flatMap(({ cells }) => cells.map(({ id }) => id))),
]
