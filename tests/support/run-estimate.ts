import { vi } from 'vitest'
import { createEstimateCommand } from '../../harness/cli/estimate.ts'

/** Runs `claimcheck estimate --json` in this process, and returns its output with its `exitCode`. */
export async function runEstimate(...args) {
  const spies = ['log', 'error'].map((name) => vi.spyOn(console, name).mockImplementation(() => {}))
  vi.stubEnv('GITHUB_ACTIONS', undefined).stubEnv('GITHUB_STEP_SUMMARY', undefined)
  try {
    await createEstimateCommand()
      .exitOverride()
      .parseAsync([...args, '--json'], { from: 'user' })
    return { ...JSON.parse(spies[0].mock.calls[0][0]), exitCode: process.exitCode }
  } finally {
    process.exitCode = undefined
    vi.unstubAllEnvs()
    for (const spy of spies) spy.mockRestore()
  }
}
