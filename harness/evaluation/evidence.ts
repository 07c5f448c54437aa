import type { CellRequest, DefinedProbe, ObservedCell } from '../schema/cell-request.ts'
import type { Cell, ObservationKind, ObservationOfKind } from '../schema/observation.ts'
import type { Ambiguity, MeasureLeaf } from '../spec/measure.ts'
import { ClaimcheckError } from '../util/errors.ts'

/** A leaf's cells, one for each seed. */
export interface LeafObservations {
  requests: CellRequest[]
  cells: ObservedCell[]
  probes: DefinedProbe[]
}

export type Evidence = Map<MeasureLeaf, LeafObservations>

/** Returns the observations of `cell`, typed as `kind`. They all have the kind of the cell's reading. */
export function getObservations<Kind extends ObservationKind>(
  { reading, observations }: Cell,
  kind: Kind,
): ObservationOfKind<Kind>[] {
  if (reading.kind !== kind)
    throw new TypeError(`Expected a cell of kind ${kind}, but it has kind ${reading.kind}.`)
  return observations as ObservationOfKind<Kind>[]
}

/** Returns the maximum rounding error of a log-probability. In 16 bits, logits near 20 are 0.125 apart. */
const getRoundingError = ({ provenance }: ObservedCell): number =>
  provenance.precision === 'float32' ? 1e-3 : 0.125

/** Returns the ambiguity of each observation of `cell`, or undefined for one that is unambiguous. */
export function findAmbiguities(
  leaf: MeasureLeaf,
  cell: ObservedCell,
  probes: readonly DefinedProbe[],
): (Ambiguity | undefined)[] {
  const { observations } = cell
  const isMostlyEmpty =
    observations.filter((observation) => 'empty' in observation && observation.empty).length >
    observations.length / 2
  const context = {
    roundingError: getRoundingError(cell),
    emptyIsAmbiguous: isMostlyEmpty && !leaf.probes.rules.allowEmpty,
  }
  return observations.map((observation, index) => leaf.getAmbiguity?.(observation, probes[index]!, context))
}

/**
 * Returns one row of values for each seed. With `end`, each ambiguous value is replaced by the low (0) or
 * high (1) end of its range.
 */
export function getLeafValues(
  leaf: MeasureLeaf,
  { cells, probes }: LeafObservations,
  end?: number,
): Float64Array[] {
  return cells.map((cell) => {
    const ambiguities = end === undefined ? [] : findAmbiguities(leaf, cell, probes)
    return Float64Array.from(cell.observations, (observation, index) => {
      const probe = probes[index]!
      const value = ambiguities[index]?.range[end!] ?? leaf.getValue(observation, probe)
      if (!Number.isFinite(value))
        throw new ClaimcheckError(
          'NON_FINITE_MEASURE',
          `The measure returned ${String(value)} for probe ${probe.id} of probe set "${cell.probes}". Expected a finite number.`,
        )
      return value
    })
  })
}
