import { type Audit, auditMeasures } from '../evaluation/audit.ts'
import type { Measure } from '../spec/measure.ts'
import { requestCells } from './rpc-client.ts'

/** Lists the duplicate and the saturated cells that `measures` read. Each cell is named "ARM on PROBES". */
export const audit = (measures: readonly Measure[]): Promise<Audit> => auditMeasures(measures, requestCells)
