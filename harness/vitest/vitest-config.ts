import { join } from 'node:path'
import type { ViteUserConfig } from 'vitest/config'
import { packageRoot } from '../util/paths.ts'

const getBuildPath = (file: string): string => join(packageRoot, 'dist', file).replaceAll('\\', '/')

const ALIASES = [
  { find: /^claimcheck$/, replacement: getBuildPath('index.js') },
  { find: /^claimcheck\/search$/, replacement: getBuildPath('search.js') },
]

/** Marks a vitest that claimcheck started. The plugin in the user's config then creates no session. */
export const MANAGED_PLUGIN_NAME = 'claimcheck:managed'

/** Creates the vitest config that specs require. The aliases resolve claimcheck even if the project has not installed it. */
export const createSpecConfig = (userConfig: ViteUserConfig): ViteUserConfig => ({
  resolve: { alias: ALIASES },
  test: {
    // A hand-written test that awaits toHold may wait for training.
    testTimeout: userConfig.test?.testTimeout ?? 0,
    includeTaskLocation: true,
  },
})

/**
 * Matches the build, which a managed vitest externalises to skip transforming it. Other instances must
 * not: a linked checkout would import a second copy of vitest.
 */
export const BUILD_PATH_PATTERN = new RegExp(`^${RegExp.escape(getBuildPath(''))}/`)

/** Removes the file selection from the user's vitest config, so that only claimcheck's `specs` applies. */
export function createManagedConfig(userConfig: ViteUserConfig): ViteUserConfig {
  for (const key of ['projects', 'project', 'exclude', 'dir'])
    Reflect.deleteProperty(userConfig.test ?? {}, key)
  return createSpecConfig(userConfig)
}
