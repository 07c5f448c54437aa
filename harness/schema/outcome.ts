import type { RunResult } from './result.ts'

export const EXIT_CODES: Record<RunResult['outcome'], number> = {
  passed: 0,
  refuted: 1,
  inconclusive: 2,
  error: 3,
}

/** Returns the most severe outcome. A pinned claim with another verdict counts as refuted or inconclusive. */
export function getRunOutcome({
  claims,
  others,
  baseline,
}: Pick<RunResult, 'claims' | 'others' | 'baseline'>): RunResult['outcome'] {
  const failedVerdicts = new Set(claims.filter(({ passed }) => !passed).map(({ verdict }) => verdict))
  const changeStatuses = new Set(baseline?.movements.map(({ status }) => status))
  if (failedVerdicts.has('error') || others.some(({ passed }) => !passed)) return 'error'
  if (failedVerdicts.has('refuted') || failedVerdicts.has('holds') || changeStatuses.has('moved'))
    return 'refuted'
  const hasUncomparedCells =
    baseline?.notInBaseline.length || (!baseline?.isFiltered && baseline?.notCompared?.length)
  if (failedVerdicts.has('inconclusive') || changeStatuses.has('undecided') || hasUncomparedCells)
    return 'inconclusive'
  return 'passed'
}
