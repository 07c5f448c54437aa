import { createVitest, type Vitest } from 'vitest/node'
import type { PlannedClaim } from '../schema/cell-request.ts'
import type { OtherResult } from '../schema/result.ts'
import type { RunContext } from './rpc-client.ts'
import { MANAGED_PLUGIN_NAME, createManagedConfig } from './vitest-config.ts'
import { getModuleFailures, getTestResults } from './test-results.ts'

export type CollectedClaim = PlannedClaim & Pick<OtherResult, 'errorCode'>

export interface CollectedTests {
  claims: CollectedClaim[]
  /** The names of hand-written tests. The cells that they request with `toHold` or `audit` are unknown until they run. */
  testNames: string[]
}

const toInvalidClaim = ({ name, error, errorCode }: OtherResult): CollectedClaim => ({
  name,
  cells: [],
  error,
  errorCode,
})

/**
 * Collects the claims and tests in `files` without running them. vitest has no hook between collecting and running,
 * so this imports the specs in a second instance.
 */
export async function collectTests(
  vitest: Vitest,
  files: readonly string[],
  context: RunContext,
): Promise<CollectedTests> {
  const { root, include, exclude, pool, isolate, allowOnly } = vitest.config
  const testNamePattern = vitest.getGlobalTestNamePattern()
  const config = vitest.vite.config.configFile ?? false
  const planner = await createVitest(
    'test',
    {
      root,
      config,
      include,
      exclude,
      pool,
      isolate,
      allowOnly,
      testNamePattern,
      watch: false,
      ui: false,
      api: false,
      silent: true,
      reporters: [{}],
    },
    { plugins: [{ name: MANAGED_PLUGIN_NAME, config: createManagedConfig }] },
  )
  const { exitCode } = process
  try {
    planner.provide('claimcheck', { ...context, rpcServer: undefined })
    const specifications = (await planner.globTestSpecifications()).filter(({ moduleId }) =>
      files.includes(moduleId),
    )
    const { testModules } = await planner.collectTests(specifications)
    const modules = testModules.toSorted((first, second) => first.moduleId.localeCompare(second.moduleId))
    const collected: CollectedTests = {
      claims: modules.flatMap(getModuleFailures).map(toInvalidClaim),
      testNames: [],
    }
    for (const test of modules.flatMap((module) => [...module.children.allTests()])) {
      const { state } = test.result()
      const { claimcheckPlan } = test.meta()
      if (state === 'skipped') continue
      if (state === 'failed') collected.claims.push(...getTestResults(test).others.map(toInvalidClaim))
      else if (claimcheckPlan) collected.claims.push({ name: test.name, ...claimcheckPlan })
      else collected.testNames.push(test.fullName)
    }
    return collected
  } finally {
    process.exitCode = exitCode
    await planner.close()
  }
}
