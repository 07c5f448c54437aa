import type { Plugin } from 'vitest/config'
import type { Vitest } from 'vitest/node'
import {
  describeBaselineChanges,
  formatBaselineTotals,
  formatClaimTitle,
  getClaimStatus,
  getFailedClaims,
} from '../../reporters/claim-status.ts'
import { createLogProgress } from '../../reporters/progress.ts'
import { dropWebFonts } from '../../reporters/vitest-ui.ts'
import { type ConfigOverrides, loadConfig } from '../schema/config.ts'
import type { Reporter } from '../schema/reporter.ts'
import type { RunResult } from '../schema/result.ts'
import { escapeForLog, joinNonEmpty } from '../util/text.ts'
import { ReporterList } from './reporter-list.ts'
import type { RunOptions } from './run-options.ts'
import { Session, type SessionHost } from './session.ts'
import { createSpecConfig, MANAGED_PLUGIN_NAME } from './vitest-config.ts'

export type PluginOptions = ConfigOverrides & Pick<RunOptions, 'seeds' | 'underTest'>

/** Lists what vitest's reporters may omit: failures that a test caught, run-level errors and baseline changes. */
function listSummaryLines({ claims, others, baseline }: RunResult): string[] {
  return [
    ...getFailedClaims({ claims }).map((claim) =>
      joinNonEmpty([getClaimStatus(claim).label, formatClaimTitle(claim), claim.error], ': '),
    ),
    ...others.filter(({ file }) => file === '').map(({ name, error }) => `error: ${name}: ${error}`),
    ...(baseline
      ? [[formatBaselineTotals(baseline), ...describeBaselineChanges(baseline)].join('\n  ')]
      : []),
  ]
}

/** vitest's own reporters show the claims, so this one adds only progress and a summary. */
function createStderrReporter(): Reporter {
  const progress = createLogProgress(process.stderr)
  return {
    onStatus: (status) => progress.show(status),
    onNotice: (message) => progress.print(escapeForLog(message)),
    onFinish(result) {
      for (const line of listSummaryLines(result)) progress.print(escapeForLog(line))
    },
  }
}

function createSessionHost(vitest: Vitest): SessionHost {
  const reporters = new ReporterList([createStderrReporter()])
  let hasSetExitCode = false
  // A rerun clears an exit code that the plugin set, but never one that vitest set.
  vitest.onTestsRerun(() => {
    if (hasSetExitCode) process.exitCode = undefined
    hasSetExitCode = false
  })
  return {
    command: 'npx vitest run',
    reporters,
    async onRunEnd({ result, cells, skipsEveryClaim }) {
      // vitest alone decides the outcome of a run that has only ordinary tests.
      if (result.claims.length + result.cells.length === 0 && !skipsEveryClaim) return
      const { outcome } = await reporters.emitFinish(result, cells)
      hasSetExitCode = outcome !== 'passed' && !process.exitCode
      if (hasSetExitCode) process.exitCode = 1
    },
  }
}

/** The vitest configs that have a session. Projects that each list the plugin share one. */
const configsWithSession = new WeakSet<object>()

/**
 * Creates the plugin that lets vitest run claims. `options` override claimcheck.config.json.
 *
 * @example export default defineConfig({ plugins: [claimcheck()] })
 */
export function claimcheck(options: PluginOptions = {}): Plugin {
  return {
    name: 'claimcheck',
    api: { options },
    config: createSpecConfig,
    async configureVitest({ vitest }) {
      const isManaged = vitest.vite.config.plugins.some(({ name }) => name === MANAGED_PLUGIN_NAME)
      if (isManaged || configsWithSession.has(vitest.config)) return
      configsWithSession.add(vitest.config)
      dropWebFonts(vitest.vite)
      const { seeds, underTest, ...overrides } = options
      const config = loadConfig(vitest.config.root, overrides)
      const host = createSessionHost(vitest)
      await host.reporters.loadConfigReporters(config)
      await new Session(vitest, config, { seeds, underTest }, host).open()
    },
  }
}
