import { type CellRequest, getRequestSeed } from './cell-request.ts'
import { getReadingFields } from './definition-keys.ts'
import type { Cell } from './observation.ts'

/** Returns the string that identifies a cell across seeds. */
export const getCellName = ({
  study,
  arm,
  step,
  probes,
  reading,
}: Omit<Cell, 'provenance' | 'observations'>): string =>
  JSON.stringify([study, arm, step, probes, getReadingFields(reading)])

export const getCellNameFields = (request: CellRequest): Omit<Cell, 'provenance' | 'observations'> => ({
  study: request.study,
  arm: request.armName,
  step: request.step,
  probes: request.probesName,
  seed: getRequestSeed(request),
  reading: request.reading,
})
