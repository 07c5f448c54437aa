import { resolve } from 'node:path'
import { pathToFileURL } from 'node:url'
import type { RunStatus } from '../schema/activity.ts'
import type { ResolvedCell } from '../schema/cell-request.ts'
import type { Config } from '../schema/config.ts'
import { getRunOutcome } from '../schema/outcome.ts'
import type { Reporter } from '../schema/reporter.ts'
import type { ClaimResult, OtherResult, RunResult } from '../schema/result.ts'
import { ClaimcheckError, getErrorMessage } from '../util/errors.ts'
import { createRunFailure } from './run-result.ts'

const METHOD_NAMES = ['onStatus', 'onNotice', 'onClaim', 'onFinish'] as const satisfies (keyof Reporter)[]

/** Sends a run's events to the config's reporters and then to the built-in ones. */
export class ReporterList {
  readonly #reporters: Reporter[]
  #needsDetails: boolean
  /** The first failure of each config reporter in the current run, by path. */
  readonly #failures = new Map<string, OtherResult>()

  /** With `needsDetails`, the result includes summaries and conversations, which are slow to compute. */
  constructor(builtInReporters: readonly Reporter[], { needsDetails = false } = {}) {
    this.#reporters = [...builtInReporters]
    this.#needsDetails = needsDetails
  }

  /** Imports the config's reporters. They run first, so that the built-in reporters can show their failures. */
  async loadConfigReporters({ root, reporters: paths }: Pick<Config, 'root' | 'reporters'>): Promise<void> {
    const reporters: Reporter[] = []
    for (const path of paths) reporters.push(this.#isolateReporter(await importReporter(root, path), path))
    this.#reporters.unshift(...reporters)
    this.#needsDetails ||= reporters.length > 0
  }

  emitStatus(status: RunStatus): void {
    for (const reporter of this.#reporters) reporter.onStatus?.(status)
  }

  emitNotice(message: string): void {
    for (const reporter of this.#reporters) reporter.onNotice?.(message)
  }

  emitClaim(claim: ClaimResult): void {
    for (const reporter of this.#reporters) reporter.onClaim?.(claim)
  }

  /** Calls each `onFinish` in order. Returns the result with the reporters' failures added. */
  async emitFinish(runResult: RunResult, cells: readonly ResolvedCell[]): Promise<RunResult> {
    const result = this.#needsDetails
      ? (await import('../evaluation/summaries.ts')).addResultDetails(runResult, cells)
      : runResult
    try {
      for (const reporter of this.#reporters) await reporter.onFinish?.(this.#addFailures(result))
      return this.#addFailures(result)
    } finally {
      this.#failures.clear()
    }
  }

  #addFailures(result: RunResult): RunResult {
    if (this.#failures.size === 0) return result
    const others = [...result.others, ...this.#failures.values()]
    return { ...result, others, outcome: getRunOutcome({ ...result, others }) }
  }

  /** Wraps a user's reporter so that it receives copies, and so that its errors are recorded instead of thrown. */
  #isolateReporter(reporter: Reporter, path: string): Reporter {
    const pendingCalls = new Set<Promise<void>>()
    const callMethod = async (name: keyof Reporter, argument: unknown): Promise<void> => {
      if (this.#failures.has(path)) return
      try {
        await reporter[name]?.(structuredClone(argument) as never)
      } catch (error) {
        const message = `Reporter "${path}" failed in ${name}: ${getErrorMessage(error)}`
        this.#failures.getOrInsert(path, createRunFailure('REPORTER_FAILED', message))
      }
    }
    const createListener = (name: keyof Reporter) => (argument: unknown) => {
      const call = callMethod(name, argument).then(() => void pendingCalls.delete(call))
      pendingCalls.add(call)
    }
    return {
      onStatus: createListener('onStatus'),
      onNotice: createListener('onNotice'),
      onClaim: createListener('onClaim'),
      async onFinish(result) {
        await Promise.all(pendingCalls)
        await callMethod('onFinish', result)
      },
    }
  }
}

async function importReporter(root: string, path: string): Promise<Reporter> {
  const throwLoadError = (reason: string): never => {
    throw new ClaimcheckError('REPORTER_LOAD_FAILED', `Cannot load reporter "${path}": ${reason}`)
  }
  const { default: reporter } = await import(pathToFileURL(resolve(root, path)).href).catch(
    (error: unknown) => throwLoadError(getErrorMessage(error)),
  )
  const methods = METHOD_NAMES.map((name) => reporter?.[name]).filter((method) => method !== undefined)
  if (methods.length === 0 || methods.some((method) => typeof method !== 'function'))
    throwLoadError(
      `its default export must be an object with at least one of the methods ${METHOD_NAMES.join(', ')}.`,
    )
  return reporter
}
