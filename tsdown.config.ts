import { readdirSync, readFileSync } from 'node:fs'
import { defineConfig } from 'tsdown'

/** Returns a comment with the licences of the bundled packages, which every report includes. */
function renderLicenceBanner({ moduleIds }: { moduleIds: string[] }): string {
  const directories = new Set(
    moduleIds.flatMap((id) => /^.*node_modules[\\/](@[^\\/]+[\\/])?[^\\/]+/.exec(id)?.[0] ?? []),
  )
  const notices = [...directories].sort().map((directory) => {
    const file = readdirSync(directory).find((name) => /^licen[cs]e/i.test(name))
    return `${directory.split(/node_modules[\\/]/).at(-1)}\n${readFileSync(`${directory}/${file}`, 'utf8')}`
  })
  return `/*! This script includes the following packages.\n\n${notices.join('\n')}*/`
}

export default defineConfig([
  {
    entry: {
      index: 'harness/index.ts',
      search: 'harness/search/index.ts',
      vitest: 'harness/vitest/plugin.ts',
      wandb: 'reporters/wandb/index.ts',
      cli: 'harness/cli/index.ts',
      'check-spec': 'harness/cli/check-spec.ts',
    },
    copy: 'reporters/wandb/log_runs.py',
    fixedExtension: false,
    // Type declarations take most of the build time, and only a published package needs them.
    dts: process.env.CLAIMCHECK_SKIP_TYPES === undefined,
    logLevel: 'warn',
  },
  // The script and styles that the HTML report inlines. The script's libraries are bundled, so users do not install them.
  {
    entry: { report: 'reporters/html/page/index.ts' },
    copy: 'reporters/html/styles',
    platform: 'browser',
    format: 'iife',
    target: 'es2024',
    deps: { alwaysBundle: () => true, onlyBundle: false },
    outputOptions: { postBanner: renderLicenceBanner },
    minify: true,
    dts: false,
    logLevel: 'warn',
  },
])
