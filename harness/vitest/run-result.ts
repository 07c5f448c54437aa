import type { ResolvedCell } from '../schema/cell-request.ts'
import { listClusters } from '../schema/clusters.ts'
import { getRunOutcome } from '../schema/outcome.ts'
import { type OtherResult, RESULT_VERSION, type ResultCell, type RunResult } from '../schema/result.ts'
import type { ErrorCode } from '../util/error-codes.ts'
import { VERSION } from '../util/version.ts'

export type TestResults = Pick<RunResult, 'claims' | 'others' | 'skipped' | 'baseline'>

export const createRunResult = (results: TestResults, command: string, startedAt: Date): RunResult => ({
  format: 'claimcheck-result',
  version: RESULT_VERSION,
  claimcheck: VERSION,
  command,
  startedAt: startedAt.toISOString(),
  seconds: (Date.now() - startedAt.getTime()) / 1000,
  outcome: getRunOutcome(results),
  ...results,
  warnings: [],
  summaries: [],
  cells: [],
})

export function toResultCell({ request, cell: { replies: _, ...cell } }: ResolvedCell): ResultCell {
  const clusters = listClusters(request.probes.value)
  const hasSharedCluster = new Set(clusters).size < clusters.length
  return { ...cell, drawn: request.rules.drawn, clusters: hasSharedCluster ? clusters : undefined }
}

/** Creates the entry in `others` for an error that belongs to no spec file. */
export const createRunFailure = (errorCode: ErrorCode, error: string, name = 'the run'): OtherResult => ({
  name,
  file: '',
  passed: false,
  error,
  errorCode,
})
