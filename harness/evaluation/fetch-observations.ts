import type { ResolveCells } from '../schema/cell-request.ts'
import { type Arm, createCellRequests, type StoppingRule, type Variant } from '../spec/arm.ts'
import { listLeaves, type Measure } from '../spec/measure.ts'
import type { Evidence } from './evidence.ts'
import { assertSameDocuments } from './imported.ts'
import { selectCheckpoints } from './select-checkpoints.ts'

/** Caches the selected checkpoints by resolver too, since another resolver may return other scores. */
const selectedVariants = new WeakMap<ResolveCells, WeakMap<StoppingRule, Promise<Variant[]>>>()

async function resolveVariants(arm: Arm, resolveCells: ResolveCells): Promise<Variant[]> {
  if (!arm.stoppingRule) return arm.getVariants()
  return selectedVariants
    .getOrInsertComputed(resolveCells, () => new WeakMap())
    .getOrInsertComputed(arm.stoppingRule, (rule) =>
      selectCheckpoints(rule, (measure) => fetchObservations([measure], resolveCells)),
    )
}

/** Returns the cells of every leaf of `measures`. */
export async function fetchObservations(
  measures: readonly Measure[],
  resolveCells: ResolveCells,
): Promise<Evidence> {
  measures.forEach(assertSameDocuments)
  const leaves = [...new Set(measures.flatMap(listLeaves))]
  const requests = await Promise.all(
    leaves.map(async (leaf) => createCellRequests(leaf, await resolveVariants(leaf.arm, resolveCells))),
  )
  const cells = await resolveCells(requests.flat())
  return new Map(
    leaves.map((leaf, index) => {
      const leafRequests = requests[index]!
      const observations = {
        requests: leafRequests,
        cells: cells.splice(0, leafRequests.length),
        probes: leafRequests[0]!.probes.value,
      }
      for (const cell of observations.cells) leaf.validate?.(cell, observations.probes)
      return [leaf, observations]
    }),
  )
}
