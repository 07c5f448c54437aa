import { availableParallelism } from 'node:os'
import { defineConfig, type TestProjectInlineConfiguration } from 'vitest/config'
import { BaseSequencer, type TestSpecification } from 'vitest/node'
import { claimcheck } from 'claimcheck/vitest'
import { getPythonTimeoutVariables } from './harness/models/hub/environment.ts'

type TestOptions = NonNullable<TestProjectInlineConfiguration['test']>

const LONG_TIMEOUTS = { testTimeout: 900_000, hookTimeout: 900_000 }

/** A project of the tests in tests/e2e/`name`, unless `options` includes others. */
const defineTestProject = (name: string, options: TestOptions = {}): TestProjectInlineConfiguration => ({
  test: {
    name,
    include: [`tests/e2e/${name}/**/*.test.ts`],
    testTimeout: 120_000,
    hookTimeout: 120_000,
    maxWorkers: 2,
    isolate: false,
    env: getPythonTimeoutVariables(),
    ...options,
  },
})

/** With no cache, vitest starts the largest files first. These are small and slow, so they would run alone at the end. */
const SLOW_FILES = /\/(real-worker|quick|plugin|stale-results)\.test\.ts$/

class SlowFirstSequencer extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const isSlow = ({ moduleId }: TestSpecification): number => Number(SLOW_FILES.test(moduleId))
    return (await super.sort(files)).toSorted((first, second) => isSlow(second) - isSlow(first))
  }
}

export default defineConfig({
  test: {
    // The other projects need a GPU, a browser or a network namespace, so they run only when --project names them.
    project: ['specs'],
    sequence: { sequencer: SlowFirstSequencer },
    projects: [
      { plugins: [claimcheck()], test: { name: 'specs', include: ['specs/**/*.spec.ts'] } },
      defineTestProject('unit', {
        include: ['tests/**/*.test.ts'],
        exclude: ['tests/e2e/**', 'tests/worker/**'],
      }),
      defineTestProject('engine', { include: ['tests/worker/**/*.test.ts'] }),
      defineTestProject('cli'),
      defineTestProject('browser', { expect: { poll: { timeout: 20_000 } } }),
      defineTestProject('install', LONG_TIMEOUTS),
      defineTestProject('llama-cpp', LONG_TIMEOUTS),
      defineTestProject('peer', LONG_TIMEOUTS),
      defineTestProject('ray', LONG_TIMEOUTS),
      defineTestProject('gpu', { ...LONG_TIMEOUTS, maxConcurrency: Math.min(availableParallelism(), 16) }),
    ],
  },
})
