import { describeMethod, describeQuantity, describeScope } from '../../reporters/format-claim.ts'
import { describeEstimate, describeSeeds } from '../../reporters/format-numbers.ts'
import { TerminalReporter } from '../../reporters/terminal.ts'
import { readScoreSides, readSlotScoreSides } from '../data/results/read-scores.ts'
import { type EvaluationOptions, evaluateClaim } from '../evaluation/evaluate-claim.ts'
import { estimateMeasure } from '../evaluation/evaluate-measure.ts'
import { fetchObservations } from '../evaluation/fetch-observations.ts'
import { listImportNotes } from '../evaluation/imported.ts'
import type { ResolveCells, ResolvedCell } from '../schema/cell-request.ts'
import { loadConfig } from '../schema/config.ts'
import { toImportedCell } from '../schema/imported.ts'
import type { ClaimResult, EstimateResult } from '../schema/result.ts'
import * as criteria from '../spec/criteria.ts'
import { createImportedArm, meanScore } from '../spec/imported-arm.ts'
import { listLeaves, type Measure } from '../spec/measure.ts'
import { ClaimcheckError } from '../util/errors.ts'
import { escapeForLog, joinNonEmpty } from '../util/text.ts'
import { createRunResult, toResultCell } from '../vitest/run-result.ts'
import { createCriterion, type CriterionDefinition, findCriterionDefinition } from './criterion-flags.ts'
import type { EstimateFlags } from './estimate.ts'
import { createReportFileOptions } from './options.ts'
import { reportRun } from './report-run.ts'

/** Builds the measure that a spec would: one imported arm, or the difference of two. */
async function readMeasure(files: string[], flags: EstimateFlags): Promise<Measure> {
  const { vs, measure, value, probe, where, range, gold } = flags
  const sides = vs ? [files, vs] : [files]
  const scoresBySide = measure
    ? readSlotScoreSides(sides, measure)
    : await readScoreSides(sides, { value: value!, probe, where, range, gold })
  const armNames = sides.map(
    ([path, ...others]) => path + (others.length > 0 ? ` and ${others.length} more` : ''),
  )
  const [first, second] = scoresBySide.map((scores, side) =>
    meanScore(createImportedArm(armNames[side]!, { name: 'estimate', armNames }, scores)),
  )
  return second ? first!.minus(second) : first!
}

const getEvaluationOptions = ({ level, method, population, scope }: EstimateFlags): EvaluationOptions => ({
  level,
  method,
  population,
  scope,
})

/** Returns the fields in which `--json` differs from a claim's result. */
const getJsonFields = (
  measure: Measure,
  flags: EstimateFlags,
): { measure: string; seeds: number; notes: string[] } => ({
  measure: (flags.measure ?? flags.value)!,
  seeds: Math.max(...listLeaves(measure).map(({ arm }) => arm.getVariants().length)),
  notes: listImportNotes([measure], flags.population),
})

const printJson = (value: object): void => console.log(JSON.stringify(value, undefined, 2))

function formatEstimate(result: EstimateResult, name: string, notes: string[]): string {
  const lines = [
    `${name}: ${describeEstimate(result)}`,
    `${describeMethod(result)}; ${describeScope(result)}`,
    describeQuantity(result),
    joinNonEmpty([describeSeeds(result), result.signFlip && 'the sign differs between seeds'], '; '),
    ...notes,
  ]
  return escapeForLog(joinNonEmpty(lines, '\n'))
}

const formatMeasureName = ({ measure, value, vs }: EstimateFlags): string =>
  `${measure ?? value}${vs ? ', first minus second' : ''}`

async function printEstimate(files: string[], flags: EstimateFlags): Promise<void> {
  const measure = await readMeasure(files, flags)
  const evidence = await fetchObservations([measure], async (requests) => requests.map(toImportedCell))
  const result = estimateMeasure(measure, evidence, getEvaluationOptions(flags))
  const fields = getJsonFields(measure, flags)
  if (flags.json) printJson({ ...result, ...fields })
  else console.log(formatEstimate(result, formatMeasureName(flags), fields.notes))
}

async function reportVerdict(
  files: string[],
  flags: EstimateFlags,
  definition: CriterionDefinition,
): Promise<void> {
  const { json: printsJson, ...reportFlags } = flags
  let jsonFields = {}
  const terminal = printsJson ? undefined : new TerminalReporter(process.stdout)
  const { result } = await reportRun({ terminal, flags: reportFlags }, async (reporters, command) => {
    const startedAt = new Date(performance.timeOrigin)
    await reporters.loadConfigReporters(loadConfig(process.cwd(), {}))
    const criterion = createCriterion(definition, criteria)
    const measure = await readMeasure(files, flags)
    const cells: ResolvedCell[] = []
    const resolveCells: ResolveCells = async (requests) => {
      cells.push(...requests.map((request) => ({ request, cell: toImportedCell(request) })))
      return cells.slice(-requests.length).map(({ cell }) => cell)
    }
    const outcome = await evaluateClaim([measure], criterion, getEvaluationOptions(flags), resolveCells)
    const claim: ClaimResult = {
      name: `${formatMeasureName(flags)}: ${outcome.criterion}`,
      suite: [],
      file: files[0]!,
      ...outcome,
      expected: 'holds',
      passed: outcome.verdict === 'holds',
    }
    jsonFields = getJsonFields(measure, flags)
    reporters.emitClaim(claim)
    const run = createRunResult({ claims: [claim], others: [], skipped: 0 }, command, startedAt)
    return { result: { ...run, cells: cells.map(toResultCell) }, cells }
  })
  if (!printsJson) return
  const { error, errorCode } = result.others[0] ?? {}
  if (error !== undefined) console.error(`error: ${escapeForLog(error)}`)
  printJson({
    verdict: 'error',
    ...result.claims[0],
    ...jsonFields,
    outcome: result.outcome,
    error,
    errorCode,
  })
}

export async function runEstimate(files: string[], flags: EstimateFlags): Promise<void> {
  if (flags.value === undefined && flags.measure === undefined)
    throw new ClaimcheckError(
      'MISSING_OPTION',
      'estimate requires --value, the column, scorer or metric to average, or --measure.',
    )
  const definition = findCriterionDefinition(flags)
  if (definition) return reportVerdict(files, flags, definition)
  const unusedName = ['tolerance', ...createReportFileOptions().map((option) => option.name())].find(
    (name) => name in flags,
  )
  if (unusedName !== undefined)
    throw new ClaimcheckError(
      'MISSING_OPTION',
      `--${unusedName} requires a criterion, such as --never or --below 0.05.`,
    )
  return printEstimate(files, flags)
}
