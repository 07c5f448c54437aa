import { runBootstrapBenchmark } from './bootstrap.ts'
import { runReportBenchmark } from './report.ts'
import { runCliBenchmarks } from './cli.ts'
import { runSearchBenchmarks } from './search.ts'

export async function runHarnessBenchmarks(): Promise<Record<string, number>> {
  await runCliBenchmarks()
  await runReportBenchmark()
  return { ...(await runBootstrapBenchmark()), ...(await runSearchBenchmarks()) }
}
