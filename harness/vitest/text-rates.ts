import { createSample } from '../evaluation/baseline.ts'
import { type MeasureLeaf, type Measure, listLeafMeasures } from '../spec/measure.ts'
import { requestCells, requestBaselineCells, getRunContext, sendTextRates } from './rpc-client.ts'
import { fetchObservations } from '../evaluation/fetch-observations.ts'

/**
 * Applies a claim's text measures to the baseline's completions. A measure may contain a function from the spec,
 * so this runs in the spec's process and sends only numbers to the RPC server.
 */
export async function reportTextRates(measures: readonly Measure[]): Promise<void> {
  if (!getRunContext().hasBaseline) return
  for (const [part, leaf] of measures.flatMap(listLeafMeasures)) {
    if (leaf.reading.kind !== 'text' || leaf.probes.rules.drawn) continue
    const { requests, cells } = (await fetchObservations([part], requestCells)).get(leaf)!
    const request = requests[0]!
    const baselineCells = await requestBaselineCells(request)
    if (baselineCells.length === 0) continue
    const getValue: MeasureLeaf['getValue'] = (observation, probe) => leaf.getValue(observation, probe)
    await sendTextRates({
      label: part.label,
      cellId: cells[0]!.id,
      now: createSample(request, cells, leaf.support, getValue),
      before: createSample(request, baselineCells, leaf.support, getValue),
    })
  }
}
