import { execFileSync } from 'node:child_process'
import { existsSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { estimateQuantity, type Interval, type Quantity } from '../../harness/stats/index.ts'
import { getUserCacheDirectory } from '../../harness/util/paths.ts'
import { createRandom } from '../../tests/calibration/random.ts'

/** Requires a release whose `bootstrap` accepts `rng`. */
const SCIPY_REQUIREMENT = 'scipy>=1.18'
const DRAW_COUNT = 10_000
const SIZES = [
  { probes: 50, repeats: 100 },
  { probes: 5000, repeats: 3 },
]
const SCIPY_METHOD_NAMES = { percentile: 'percentile', bca: 'BCa' } as const

/** Times SciPy in its fastest configuration: warmed up, vectorised, and with the fastest of three batch sizes. */
const SCIPY_SCRIPT = `
import json, sys, time
import numpy as np
from scipy import stats
job = json.load(sys.stdin)
values = np.array(job["values"])
runs = []
for batch in (None, 1000, 50):
    for _ in range(job["repeats"]):
        start = time.perf_counter()
        result = stats.bootstrap((values,), np.mean, n_resamples=job["draws"], method=job["method"], batch=batch, vectorized=True, rng=0)
        runs.append(time.perf_counter() - start)
print(json.dumps({"ms": 1000 * min(runs), "interval": list(result.confidence_interval)}))
`

interface TimedInterval {
  ms: number
  interval: Interval
}

function installScipy(): string {
  const venvDirectory = join(getUserCacheDirectory(), 'claimcheck', 'bench-scipy')
  const python = join(venvDirectory, process.platform === 'win32' ? 'Scripts' : 'bin', 'python')
  const readyMarkerPath = join(venvDirectory, 'ready')
  if (!existsSync(readyMarkerPath)) {
    execFileSync('python3', ['-m', 'venv', venvDirectory])
    execFileSync(python, ['-m', 'pip', 'install', '--quiet', SCIPY_REQUIREMENT], { stdio: ['ignore', 2, 2] })
    writeFileSync(readyMarkerPath, '')
  }
  return python
}

function timeFastestRun(repeats: number, computeInterval: () => Interval): TimedInterval {
  const runs = Array.from({ length: repeats }, () => {
    const start = performance.now()
    const interval = computeInterval()
    return { ms: performance.now() - start, interval }
  })
  return runs.reduce((best, current) => (current.ms < best.ms ? current : best))
}

/**
 * Returns SciPy's time divided by claimcheck's, for the same method on the same skewed scores. claimcheck's time
 * includes validation and pairing.
 */
export async function runBootstrapBenchmark(): Promise<Record<string, number>> {
  const python = installScipy()
  const ratios: Record<string, number> = {}
  for (const { probes: probeCount, repeats } of SIZES) {
    const values = [...createRandom(`bench ${probeCount}`).normals(probeCount)].map(Math.exp)
    const probes = values.map((_, i) => `probe ${i}`)
    const quantity: Quantity = {
      kind: 'mean',
      sample: { probes, clusters: probes, seeds: [], values: [values], support: 'real' },
    }
    const methodRatios = (['percentile', 'bca'] as const).map((method) => {
      const claimcheckRun = timeFastestRun(
        repeats,
        () => estimateQuantity(quantity, { method, draws: DRAW_COUNT }).interval,
      )
      const input = JSON.stringify({ values, repeats, draws: DRAW_COUNT, method: SCIPY_METHOD_NAMES[method] })
      const scipyRun: TimedInterval = JSON.parse(
        execFileSync(python, ['-c', SCIPY_SCRIPT], { input, encoding: 'utf8' }),
      )
      const width = scipyRun.interval[1] - scipyRun.interval[0]
      if (claimcheckRun.interval.some((end, side) => Math.abs(end - scipyRun.interval[side]!) > 0.1 * width))
        throw new Error(
          `The ${method} interval [${claimcheckRun.interval}] differs from SciPy's [${scipyRun.interval}] by more than 10% of its width.`,
        )
      console.log(
        `${method} bootstrap, ${probeCount} probes: ${claimcheckRun.ms.toFixed(1)} ms, SciPy ${scipyRun.ms.toFixed(1)} ms`,
      )
      return scipyRun.ms / claimcheckRun.ms
    })
    ratios[`bootstrap.scipy.${probeCount}`] = Math.min(...methodRatios)
  }
  return { 'bootstrap.scipy': Math.min(...Object.values(ratios)), ...ratios }
}
