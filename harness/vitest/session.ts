import type {
  Reporter as VitestReporter,
  TestCase,
  TestModule,
  TestRunEndReason,
  TestSpecification,
  Vitest,
} from 'vitest/node'
import { BackendPool } from '../executor/backend-pool.ts'
import { CellExecutor } from '../executor/cell-executor.ts'
import type { ResolvedCell } from '../schema/cell-request.ts'
import type { Config } from '../schema/config.ts'
import type { RunResult } from '../schema/result.ts'
import { getErrorCode } from '../util/errors.ts'
import { type CollectedTests, collectTests } from './collect-tests.ts'
import { InputWatcher } from './input-watcher.ts'
import type { ReporterList } from './reporter-list.ts'
import type { RunContext } from './rpc-client.ts'
import { startRpcServer } from './rpc-server.ts'
import type { RunOptions } from './run-options.ts'
import { createRunFailure } from './run-result.ts'
import { Run } from './run.ts'
import { countSkippedClaims, getModuleFailures, getTestResults } from './test-results.ts'

export interface FinishedRun {
  result: RunResult
  cells: ResolvedCell[]
  /** True if the selection includes claims and none of them ran. */
  skipsEveryClaim: boolean
}

/** What the command line or the plugin supplies to a session. */
export interface SessionHost {
  /** The command that reproduces the run. */
  command: string
  reporters: ReporterList
  /** Receives each finished run. The host decides whether and when to pass it to `reporters`. */
  onRunEnd?(run: FinishedRun): void | Promise<void>
}

/** Connects one vitest instance to a back-end pool. It is a vitest reporter, so that it sees each run start and end. */
export class Session implements VitestReporter {
  readonly config: Config
  readonly #vitest: Vitest
  readonly #options: RunOptions
  readonly #host: SessionHost
  readonly #backendPool: BackendPool
  readonly #context: RunContext
  readonly #inputWatcher?: InputWatcher
  #run?: Run
  #specifications: readonly TestSpecification[] = []

  constructor(vitest: Vitest, config: Config, options: RunOptions, host: SessionHost) {
    const reporterNames = vitest.config.reporters.map((reporter) =>
      Array.isArray(reporter) ? reporter[0] : '',
    )
    this.config = config
    this.#vitest = vitest
    this.#options = options
    this.#host = host
    this.#backendPool = new BackendPool(config, (status) => host.reporters.emitStatus(status))
    this.#context = {
      seeds: options.seeds,
      underTest: options.underTest,
      standaloneSpec: options.standaloneSpec,
      showsFigures: vitest.config.ui || reporterNames.includes('html'),
      hasBaseline: Boolean(config.baseline || options.baselineArm),
      isWatching: vitest.config.watch,
    }
    if (vitest.config.watch) this.#inputWatcher = new InputWatcher(vitest, config)
  }

  async open(): Promise<void> {
    const rpcServer = await startRpcServer(() => this.#run!)
    this.#vitest.provide('claimcheck', { ...this.#context, rpcServer: rpcServer.address })
    this.#vitest.config.reporters.push(this)
    this.#vitest.onClose(async () => {
      rpcServer.close()
      await this.#backendPool.close()
    })
  }

  /** Creates the executor for one run of `specifications`. */
  createExecutor(specifications: readonly TestSpecification[]): CellExecutor {
    return new CellExecutor(this.#backendPool, {
      collectClaims: async () => (await this.collectTests(specifications)).claims,
      onNotice: (message) => this.#host.reporters.emitNotice(message),
    })
  }

  collectTests(specifications: readonly TestSpecification[]): Promise<CollectedTests> {
    const paths = specifications.map(({ moduleId }) => moduleId)
    return collectTests(this.#vitest, paths, this.#context)
  }

  async onTestRunStart(specifications: readonly TestSpecification[]): Promise<void> {
    await this.#backendPool.resetFailures()
    this.#specifications = specifications
    this.#run = new Run(this.createExecutor(specifications), this.config, this.#options)
  }

  onTestModuleEnd(module: TestModule): void {
    this.#inputWatcher?.addInputs(module)
  }

  /** Returns true if a name pattern, a tag or a line number selects tests within the files. */
  #hasTestFilter(): boolean {
    return (
      Boolean(this.#vitest.getGlobalTestNamePattern() ?? this.#vitest.config.tagsFilter?.length) ||
      this.#specifications.some(
        ({ testNamePattern, testLines, testIds }) => testNamePattern ?? testLines?.length ?? testIds?.length,
      )
    )
  }

  /** Returns true if the run excludes any test or spec file of the project. */
  async #isFiltered(modules: readonly TestModule[]): Promise<boolean> {
    const { config } = this.#vitest
    if (this.#hasTestFilter() || config.shard || config.project.length > 0) return true
    const executed = new Set(modules.map(({ moduleId }) => moduleId))
    return (await this.#vitest.globTestSpecifications()).some(({ moduleId }) => !executed.has(moduleId))
  }

  onTestCaseResult(test: TestCase): void {
    for (const claim of getTestResults(test).claims) this.#host.reporters.emitClaim(claim)
  }

  async onTestRunEnd(
    modules: readonly TestModule[],
    unhandledErrors: readonly { message: string }[],
    reason: TestRunEndReason,
  ): Promise<void> {
    const tests = modules.flatMap((module) => [...module.children.allTests()])
    const testResults = tests.map(getTestResults)
    const claims = testResults.flatMap((results) => results.claims)
    const others = [
      ...modules.flatMap(getModuleFailures),
      ...testResults.flatMap((results) => results.others),
      ...unhandledErrors.map((error) => createRunFailure(getErrorCode(error), error.message)),
      ...(reason === 'interrupted' ? [createRunFailure('RUN_INTERRUPTED', 'The run was interrupted.')] : []),
    ]
    const skipped = tests.filter((test) => test.result().state === 'skipped').length
    const isFiltered = this.#context.hasBaseline && (await this.#isFiltered(modules))
    const run = this.#run!
    const result = await run.buildResult({ claims, others, skipped }, this.#host.command, { isFiltered })
    // A filter that selects only ordinary tests skips the claims on purpose.
    const selectsOtherTests = this.#hasTestFilter() && skipped < tests.length
    const skipsEveryClaim =
      claims.length === 0 && !selectsOtherTests && countSkippedClaims(tests, this.config.specs) > 0
    await this.#host.onRunEnd?.({ result, cells: run.resolvedCells, skipsEveryClaim })
  }
}
