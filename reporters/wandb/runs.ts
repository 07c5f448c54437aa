import type { ResultCell, RunResult, Summary } from '../../harness/schema/result.ts'
import { groupBy } from '../../harness/util/collections.ts'
import { joinNonEmpty } from '../../harness/util/text.ts'
import { formatClaimTitle } from '../claim-status.ts'

/** One W&B run, as log_runs.py reads it. */
export interface WandbRun {
  name: string
  jobType: 'arm' | 'verdicts'
  config: Record<string, unknown>
  /** The metrics of each training step, in ascending order. */
  history: [step: number, metrics: Record<string, number>][]
  summary: Record<string, unknown>
  tables: Record<string, { columns: string[]; data: unknown[][] }>
}

const CLAIM_COLUMNS = [
  'claim',
  'verdict',
  'expected',
  'passed',
  'measure',
  'criterion',
  'estimate',
  'low',
  'high',
  'unit',
  'scope',
  'source',
]

/** Returns the estimate and the interval's ends at `seed`, omitting those that are undefined or unbounded. */
function getMetrics(summary: Summary, seed: number | null): Record<string, number> {
  const { estimate, interval } = summary.perSeed?.find((entry) => entry.seed === seed) ?? summary
  const name = `${summary.measure}/${summary.probeSet}`
  const metrics = { [name]: estimate, [`${name}/low`]: interval[0], [`${name}/high`]: interval[1] }
  return Object.fromEntries(Object.entries(metrics).filter(([, value]) => value !== null)) as Record<
    string,
    number
  >
}

/** `cells` are those of one arm at one seed. */
function createArmRun(cells: [ResultCell, ...ResultCell[]], summaries: readonly Summary[]): WandbRun {
  const { study, arm, seed, source, provenance } = cells[0]
  const { model, revision, recipe, backend, device, precision, credit } = provenance
  // A checkpoint's losses are a prefix of a later checkpoint's.
  const losses = cells.reduce<number[]>(
    (longest, { losses: next = [] }) => (next.length > longest.length ? next : longest),
    [],
  )
  const metricsByStep = new Map(
    losses.map((loss, index): WandbRun['history'][number] => [index + 1, { 'train/loss': loss }]),
  )
  const finalMetrics: Record<string, number> = {}
  const cellsById = new Map(cells.map((cell) => [cell.id, cell]))
  for (const summary of summaries) {
    const cell = summary.cells.map((id) => cellsById.get(id)).find(Boolean)
    if (!cell) continue
    const metrics = getMetrics(summary, seed)
    const step = cell.step ?? cell.losses?.length
    if (step !== undefined) Object.assign(metricsByStep.getOrInsert(step, {}), metrics)
    if (cell.step === undefined) Object.assign(finalMetrics, metrics)
  }
  return {
    name: joinNonEmpty([`${study}/${arm}`, seed !== null && `seed ${seed}`]),
    jobType: 'arm',
    config: { study, arm, seed, source, model, revision, recipe, backend, device, precision, credit },
    history: [...metricsByStep].sort(([first], [second]) => first - second),
    summary: finalMetrics,
    tables: {},
  }
}

function createVerdictsRun({ claims, outcome, command, claimcheck, skipped }: RunResult): WandbRun {
  const data = claims.map((claim) => {
    const [low, high] = claim.interval ?? []
    const row: Record<string, unknown> = { ...claim, claim: formatClaimTitle(claim), low, high }
    return CLAIM_COLUMNS.map((column) => row[column] ?? null)
  })
  const counts = ['holds', 'refuted', 'inconclusive', 'error'].map((name) => [
    `verdicts/${name}`,
    claims.filter(({ verdict }) => verdict === name).length,
  ])
  return {
    name: 'verdicts',
    jobType: 'verdicts',
    config: { command, claimcheck },
    history: [],
    summary: { outcome, skipped, ...Object.fromEntries(counts) },
    tables: { claims: { columns: CLAIM_COLUMNS, data } },
  }
}

/** Returns one run for each arm and seed, and one for the verdicts. They include no probe or completion. */
export const createWandbRuns = (result: RunResult): WandbRun[] => [
  ...groupBy(result.cells, ({ study, arm, seed, provenance }) =>
    JSON.stringify([study, arm, seed, provenance.model, provenance.recipe]),
  ).map((cells) => createArmRun(cells, result.summaries)),
  createVerdictsRun(result),
]
