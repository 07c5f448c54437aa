import { resolve } from 'node:path'
import type { TextRates } from '../evaluation/baseline.ts'
import { findDuplicateCells } from '../evaluation/duplicates.ts'
import type { CellExecutor } from '../executor/cell-executor.ts'
import {
  type CellRequest,
  defineAdapterArm,
  type ObservedCell,
  type ResolvedCell,
} from '../schema/cell-request.ts'
import type { Config } from '../schema/config.ts'
import { isImported, toImportedCell } from '../schema/imported.ts'
import type { Cell } from '../schema/observation.ts'
import { getRunOutcome } from '../schema/outcome.ts'
import type { OtherResult, RunResult, Warning } from '../schema/result.ts'
import { readRecording, type Recording } from '../store/recording.ts'
import { ClaimcheckError, formatTruncatedList, getErrorCode, getErrorMessage } from '../util/errors.ts'
import type { RunOptions } from './run-options.ts'
import { createRunFailure, createRunResult, type TestResults, toResultCell } from './run-result.ts'

/** One run of the specs. It tracks the cells that claims request, and builds the result. */
export class Run {
  readonly #executor: CellExecutor
  readonly #config: Config
  readonly #options: RunOptions
  readonly #underTestDigest?: string
  readonly #startedAt = new Date()
  readonly #cellsById = new Map<string, ResolvedCell>()
  readonly #baseline?: Recording
  readonly #textRates: TextRates[] = []

  constructor(executor: CellExecutor, config: Config, options: RunOptions) {
    const { root, baseline, replay } = config
    this.#executor = executor
    this.#config = config
    this.#options = options
    this.#underTestDigest = options.underTest && defineAdapterArm(options.underTest).digest
    if (baseline && Object.values(replay).some((path) => resolve(root, path) === resolve(root, baseline))) {
      throw new ClaimcheckError(
        'BASELINE_IS_REPLAYED',
        `The baseline ${baseline} is also listed in \`replay\`, so it would be compared with itself. Add --live.`,
      )
    }
    // The baseline is read now, so that an invalid path fails before any training.
    this.#baseline = baseline ? readRecording(resolve(root, baseline)) : undefined
  }

  get resolvedCells(): ResolvedCell[] {
    return [...this.#cellsById.values()]
  }

  async resolveCells(requests: CellRequest[]): Promise<ObservedCell[]> {
    const executedCells = (
      await this.#executor.resolveCells(requests.filter((request) => !isImported(request)))
    ).values()
    const cells = requests.map((request) =>
      isImported(request) ? toImportedCell(request) : executedCells.next().value!,
    )
    for (const [index, cell] of cells.entries()) {
      const request = requests[index]!
      if (request.withBase || !this.#cellsById.has(cell.id)) this.#cellsById.set(cell.id, { request, cell })
    }
    return cells
  }

  /** Returns the baseline's cells for the arm, probes and reading of `request`. */
  async resolveBaselineCells(request: CellRequest): Promise<Cell[]> {
    const { baselineArm } = this.#options
    const { findBaselineCells } = await import('../evaluation/baseline.ts')
    if (!baselineArm) return findBaselineCells(this.#baseline?.cells ?? [], request)
    if (!this.#isUnderTest(request)) return []
    // A failure recurs in the final comparison, and is reported there instead of in the claim.
    return this.#executor.resolveCells([{ ...request, ...baselineArm.fields }]).catch(() => [])
  }

  addTextRates(rates: TextRates): void {
    this.#textRates.push(rates)
  }

  async buildResult(
    results: TestResults,
    command: string,
    { isFiltered }: { isFiltered: boolean },
  ): Promise<RunResult> {
    const { claims, skipped } = results
    const cells = this.resolvedCells
    const others = [...results.others]
    const selectionFailure = this.#findSelectionFailure(results)
    if (selectionFailure) others.push(selectionFailure)

    const ignoredFlag = this.#describeIgnoredBackendFlag()
    const isAllReplayed = cells.every(({ cell }) => cell.source === 'replayed')
    if (ignoredFlag && isAllReplayed) {
      const message = `${ignoredFlag}. Add --live to measure them, or remove the flag.`
      others.push(createRunFailure('UNUSED_BACKEND_OPTION', message))
    }
    const baseline = await this.#compareWithBaseline(isFiltered).catch((error: unknown) => {
      others.push(createRunFailure(getErrorCode(error), getErrorMessage(error), 'the baseline check'))
      return undefined
    })

    const declaredRequests = cells.map(({ request }) => request).filter(({ rules }) => !rules.drawn)
    const warnings = findDuplicateCells(declaredRequests).map((names): Warning => ({
      kind: 'duplicate',
      message: `${names.join(' and ')} are the same prompts on the same weights, so they are not independent evidence`,
    }))
    if (ignoredFlag && !isAllReplayed) warnings.push({ kind: 'replayed', message: ignoredFlag })
    return {
      ...createRunResult({ claims, others, skipped, baseline }, command, this.#startedAt),
      warnings,
      cells: cells.map(toResultCell),
    }
  }

  /** Returns a failure if no claim ran, or if no claim used `seeds` or `underTest`, unless there is already an error. */
  #findSelectionFailure({ claims, others }: TestResults): OtherResult | undefined {
    const { underTest, seeds } = this.#options
    const cells = this.resolvedCells
    if (getRunOutcome({ claims, others }) === 'error') return undefined
    if (claims.length + cells.length === 0) return createRunFailure('NO_CLAIMS', 'No claim was run.')
    if (seeds && cells.length > 0 && cells.every(({ request }) => request.arm.value.kind !== 'trained')) {
      return createRunFailure(
        'UNUSED_SEEDS',
        `\`seeds\` (${formatTruncatedList(seeds.map(String))}) has no effect, because no claim uses an arm that claimcheck trains.`,
      )
    }
    if (underTest && !cells.some(({ request }) => this.#isUnderTest(request))) {
      return createRunFailure(
        'UNUSED_ADAPTER',
        `No claim uses the adapter under test, ${underTest.source}. Create its arm with \`study.underTest()\`.`,
        'the check',
      )
    }
    return undefined
  }

  /** Returns a message if a flag selected a back end, but some cells were replayed instead. */
  #describeIgnoredBackendFlag(): string | undefined {
    const { backendFlag } = this.#options
    const replayed = this.resolvedCells.filter(({ cell }) => cell.source === 'replayed')
    if (!backendFlag || replayed.length === 0) return undefined
    const studies = new Set(replayed.map(({ cell }) => cell.study))
    return `${backendFlag} has no effect on the replayed cells of ${formatTruncatedList([...studies])}`
  }

  #isUnderTest({ arm }: CellRequest): boolean {
    return arm.digest === this.#underTestDigest
  }

  async #compareWithBaseline(isFiltered: boolean): Promise<RunResult['baseline']> {
    const { baseline, tolerance } = this.#config
    const { baselineArm } = this.#options
    if (!baselineArm && !this.#baseline) return undefined
    const { compareWithBaseline } = await import('../evaluation/baseline.ts')
    const options = { tolerance, textRates: this.#textRates, isFiltered }
    if (!baselineArm)
      return compareWithBaseline(this.resolvedCells, this.#baseline!.cells, { ...options, file: baseline! })

    const cells = this.resolvedCells.filter(
      ({ request }) => this.#isUnderTest(request) && !request.rules.drawn,
    )
    const baselineCells = await this.#executor.resolveCells(
      cells.map(({ request }) => ({ ...request, ...baselineArm.fields })),
    )
    const hasSameWeights = baselineCells.some(
      ({ provenance }, index) => provenance.adapterDigest === cells[index]!.cell.provenance.adapterDigest,
    )
    if (hasSameWeights) {
      throw new ClaimcheckError(
        'AGAINST_SAME_ADAPTER',
        `${baselineArm.name} has the same weights as the adapter under test. Pass a different adapter to --against.`,
      )
    }
    return compareWithBaseline(cells, baselineCells, { ...options, file: baselineArm.name })
  }
}
