import { basename, dirname } from 'node:path'
import { globSync } from 'tinyglobby'
import { BaseSequencer, createVitest, type TestSpecification, type Vitest } from 'vitest/node'
import { type Config, type ConfigOverrides, loadConfig } from '../schema/config.ts'
import { mergeDefined } from '../util/collections.ts'
import { ClaimcheckError } from '../util/errors.ts'
import type { PluginOptions } from './plugin.ts'
import type { RunOptions } from './run-options.ts'
import { Session, type SessionHost } from './session.ts'
import { BUILD_PATH_PATTERN, createManagedConfig, MANAGED_PLUGIN_NAME } from './vitest-config.ts'

export interface SpecSelection {
  /** Substrings of spec file paths. */
  filters: string[]
  testNamePattern?: string
  overrides: ConfigOverrides
  options: RunOptions
}

interface ManagedVitest {
  vitest: Vitest
  session: Session
  selectFiles(): Promise<TestSpecification[]>
}

/** Runs files in the order of their filters, so that reports have a deterministic order. */
class InputOrderSequencer extends BaseSequencer {
  override sort = async (files: TestSpecification[]): Promise<TestSpecification[]> => files
}

/** Starts a managed vitest on the selected spec files, calls `callback`, and closes vitest. */
export async function runWithVitest<Result>(
  selection: SpecSelection,
  host: SessionHost,
  callback: (managed: ManagedVitest) => Promise<Result>,
): Promise<Result> {
  const root = process.cwd()
  const specPath = selection.options.standaloneSpec?.path
  let session: Session | undefined
  const vitest = await createVitest(
    'test',
    {
      root,
      include: loadConfig(root, selection.overrides).specs,
      testNamePattern: selection.testNamePattern,
      watch: false,
      reporters: [{ onUserConsoleLog: ({ content }) => host.reporters.emitNotice(content.trimEnd()) }],
      pool: 'threads',
      isolate: false,
      cache: false,
      allowOnly: false,
      ...(specPath && { root: dirname(specPath), include: [basename(specPath)], config: false }),
    },
    {
      test: {
        sequence: { sequencer: InputOrderSequencer },
        server: { deps: { external: [BUILD_PATH_PATTERN] } },
      },
      plugins: [
        {
          name: MANAGED_PLUGIN_NAME,
          config: createManagedConfig,
          async configureVitest({ vitest: instance }) {
            if (session) return
            const { config, options } = mergePluginOptions(instance, root, selection)
            session = new Session(instance, config, options, host)
            await session.open()
          },
        },
      ],
    },
  )
  try {
    return await callback({
      vitest,
      session: session!,
      selectFiles: () => selectSpecFiles(vitest, selection.filters),
    })
  } finally {
    await vitest.close()
  }
}

/** The options of the plugin in the user's vitest config also apply to a managed run, unless `selection` overrides them. */
function mergePluginOptions(
  vitest: Vitest,
  root: string,
  selection: SpecSelection,
): { config: Config; options: RunOptions } {
  const plugin = vitest.vite.config.plugins.find(({ name }) => name === 'claimcheck')
  const { seeds, underTest, ...overrides }: PluginOptions = plugin?.api?.options ?? {}
  return {
    config: loadConfig(root, mergeDefined(overrides, selection.overrides)),
    options: mergeDefined({ seeds, underTest }, selection.options),
  }
}

/** Every glob and filter must match a file, because a misspelt one would otherwise skip its claims silently. */
async function selectSpecFiles(vitest: Vitest, filters: readonly string[]): Promise<TestSpecification[]> {
  const { include, root } = vitest.config
  const unmatchedGlob = include.find(
    (glob) =>
      !glob.startsWith('!') &&
      globSync(glob, { cwd: root, dot: true, ignore: '**/node_modules/**' }).length === 0,
  )
  if (unmatchedGlob !== undefined)
    throw new ClaimcheckError('NO_SPEC_FILES', `No spec file matches the \`specs\` glob ${unmatchedGlob}.`)

  const files = new Map<string, TestSpecification>()
  for (const filter of filters.length > 0 ? filters : [undefined]) {
    const matches = await vitest.globTestSpecifications(filter === undefined ? [] : [filter])
    if (matches.length === 0) {
      throw new ClaimcheckError(
        'NO_SPEC_FILES',
        `No spec file path contains "${filter ?? ''}" (searched ${include.join(', ')}).`,
      )
    }
    for (const file of matches.toSorted((first, second) => first.moduleId.localeCompare(second.moduleId)))
      files.set(file.moduleId, file)
  }
  return [...files.values()]
}
