import { readFileSync, statSync } from 'node:fs'
import { appendFile } from 'node:fs/promises'
import { resolve } from 'node:path'
import type { Reporter } from '../schema/reporter.ts'
import type { RunResult } from '../schema/result.ts'
import { ClaimcheckError } from '../util/errors.ts'
import { writeFileAtomically } from '../util/files.ts'
import type { ReportFlags } from './options.ts'

type FormatName = Exclude<keyof ReportFlags, 'baseline'>

interface ReportFormat {
  /** Matches the start of a report in this format. */
  signature: RegExp
  render(result: RunResult): Promise<string>
}

const FORMATS: Record<FormatName, ReportFormat> = {
  json: {
    signature: /^\{\s*"format":\s*"claimcheck-result"/,
    render: async (result) => (await import('../../reporters/json.ts')).renderJson(result),
  },
  junit: {
    signature: /^<\?xml[^>]*>\s*<testsuites/,
    render: async (result) => (await import('../../reporters/junit.ts')).renderJunitReport(result),
  },
  markdown: {
    signature: /^## claimcheck/,
    render: async (result) => (await import('../../reporters/markdown.ts')).renderMarkdownReport(result),
  },
  csv: {
    signature: /^study,arm,/,
    render: async ({ cells }) => (await import('../data/export.ts')).formatObservationsAsCsv(cells),
  },
  jsonl: {
    signature: /^\{"study":/,
    render: async ({ cells }) => (await import('../data/export.ts')).formatObservationsAsJsonLines(cells),
  },
  html: {
    signature: /^<!doctype html>[^]*Content-Security-Policy/,
    render: async (result) => (await import('../../reporters/html/index.ts')).renderHtmlReport(result),
  },
}

/** A report overwrites only an empty file or one in its own format, so `run --json specs/a.spec.ts` cannot destroy a spec. */
function assertOverwritable(format: FormatName, path: string): void {
  const stats = statSync(path, { throwIfNoEntry: false })
  if (!stats) return
  if (!stats.isFile()) {
    throw new ClaimcheckError(
      'OUTPUT_PATH_EXISTS',
      `--${format} expects the path of a file to write, but ${path} is not a file.`,
    )
  }
  const prefix = readFileSync(path).subarray(0, 500).toString().trim()
  if (prefix !== '' && !FORMATS[format].signature.test(prefix)) {
    throw new ClaimcheckError(
      'OUTPUT_PATH_EXISTS',
      `--${format} would overwrite ${path}, which is not a claimcheck ${format} report. Pass a different path.`,
    )
  }
}

/** Creates one reporter for each report flag. Throws if a report would overwrite an unrelated file. */
export const createFileReporters = (flags: ReportFlags, log = console.log): Reporter[] =>
  (Object.keys(FORMATS) as FormatName[]).flatMap((format) => {
    const path = flags[format]
    if (path === undefined) return []
    assertOverwritable(format, path)
    return {
      async onFinish(result) {
        await writeFileAtomically(resolve(path), await FORMATS[format].render(result))
        if (format === 'html') log(`Report: ${resolve(path)}`)
      },
    }
  })

/** Creates the reporter that prints annotations and appends the job summary on GitHub Actions. */
export const createGitHubReporter = (log = console.log): Reporter => ({
  async onFinish(result) {
    const { GITHUB_ACTIONS, GITHUB_STEP_SUMMARY } = process.env
    if (GITHUB_ACTIONS === 'true')
      log((await import('../../reporters/github.ts')).renderGitHubAnnotations(result))
    if (GITHUB_STEP_SUMMARY)
      await appendFile(GITHUB_STEP_SUMMARY, `${await FORMATS.markdown.render(result)}\n`)
  },
})
