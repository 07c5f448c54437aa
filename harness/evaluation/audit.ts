import { findDuplicateCells } from './duplicates.ts'
import { isSaturated } from './validity.ts'
import type { Measure } from '../spec/measure.ts'
import { fetchObservations } from './fetch-observations.ts'
import type { ResolveCells } from '../schema/cell-request.ts'

export interface Audit {
  /** Groups of cells that have identical prompts and weights. */
  duplicates: string[][]
  /** Cells whose mean log-probability is near 0, so that `gain` varies only with the base model's score. */
  saturated: string[]
}

/** Returns the duplicate and the saturated cells of `measures`. Each cell is named "arm on probes". */
export async function auditMeasures(
  measures: readonly Measure[],
  resolveCells: ResolveCells,
): Promise<Audit> {
  const observations = [...(await fetchObservations(measures, resolveCells)).values()]
  const saturated = observations
    .filter(isSaturated)
    .map(({ cells: [cell] }) => `${cell!.arm} on ${cell!.probes}`)
  return {
    duplicates: findDuplicateCells(observations.flatMap(({ requests }) => requests)),
    saturated: [...new Set(saturated)],
  }
}
