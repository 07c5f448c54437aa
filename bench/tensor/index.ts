import { join } from 'node:path'
import type { ModelRef } from '../../harness/schema/backend.ts'
import { resolveWorkerPython } from '../../harness/backend/worker/environment.ts'
import { createLocalWorker } from '../../harness/backend/worker/local.ts'
import { timeClaimcheck, warmUpBackend } from './time-claimcheck.ts'
import { timePeers, type Timing } from './peers.ts'
import { createWorkload } from './workload.ts'

/** The peers train for `timedSteps` steps per arm. `tolerance` is in nats, and allows for rounding on both sides. */
const SUITES = {
  cpu: {
    settings: { device: 'cpu', precision: 'float32' },
    size: { stepCount: 5, probeCount: 4, responseCount: 24, meanResponseLength: 28 },
    timedSteps: 2,
    tolerance: 1e-3,
  },
  gpu: {
    settings: { device: 'cuda', precision: 'bfloat16' },
    size: { stepCount: 95, probeCount: 50, responseCount: 180, meanResponseLength: 250 },
    timedSteps: 12,
    tolerance: 0.25,
  },
} as const

/** The number of prompts in a small job. */
const SMALL_JOB_SIZE = 4

/** Returns each peer's time divided by claimcheck's. */
export async function runTensorBenchmarks(
  suite: keyof typeof SUITES,
  model: ModelRef,
  temporaryDirectory: string,
): Promise<Record<string, number>> {
  const { settings, size, timedSteps, tolerance } = SUITES[suite]
  const python = await resolveWorkerPython()
  const backend = createLocalWorker(
    { kind: 'local', python, ...settings },
    join(temporaryDirectory, 'worker'),
  )
  try {
    console.log(JSON.stringify({ model: model.name, ...(await backend.identify()), ...size }))
    const workload = createWorkload(model, size, 1)
    await warmUpBackend(backend, createWorkload(model, size, 2), temporaryDirectory)
    const limits = { small: SMALL_JOB_SIZE, timedSteps }
    const { timings: claimcheckTimings, adapters } = await timeClaimcheck(
      backend,
      workload,
      limits,
      temporaryDirectory,
    )
    await backend.close()
    const peerOptions = { ...settings, ...limits, adapters: adapters.map(({ directory }) => directory) }
    const peerTimings = await timePeers(python, { ...workload, ...peerOptions }, temporaryDirectory)

    const ratios = new Map(
      Object.entries(peerTimings).map(([name, timing]) => [
        name,
        compareTimings(name, claimcheckTimings[name.split('.')[0]!]!, timing, tolerance),
      ]),
    )
    const getMinRatio = (job: string) =>
      Math.min(...[...ratios].filter(([name]) => name.startsWith(`${job}.`)).map(([, ratio]) => ratio))
    const tokenCount = workload.distinct.reduce((sum, { context }) => sum + context.length, 0)
    console.log(
      `ours    distinct prompts: ${Math.round(tokenCount / claimcheckTimings.scoreDistinct!.seconds)} tokens/s`,
    )
    const fastestPeerRatios = ['score', 'scoreDistinct', 'scoreSmall'].map((job) => [
      `${job}.peer`,
      getMinRatio(job),
    ])
    return Object.fromEntries([...ratios, ...fastestPeerRatios])
  } finally {
    await backend.close()
  }
}

/**
 * Prints and returns the time ratio. Sets exit code 1 if the results differ by more than `tolerance`, because
 * the ratio is then invalid.
 */
function compareTimings(
  name: string,
  claimcheckTiming: Timing,
  peerTiming: Timing,
  tolerance: number,
): number {
  const ratio = Number((peerTiming.seconds / claimcheckTiming.seconds).toFixed(2))
  const differences = claimcheckTiming.values.map((value, index) =>
    Math.abs(value - peerTiming.values[index]!),
  )
  const [meanDifference, maxDifference] = [
    differences.reduce((sum, difference) => sum + difference, 0) / differences.length,
    Math.max(...differences),
  ]
  const agreement = `, results ${meanDifference.toPrecision(2)} nats apart on average and ${maxDifference.toPrecision(2)} at most`
  console.log(`${name}: ${ratio}×${differences.length > 0 ? agreement : ''}`)
  if (!(maxDifference <= tolerance)) {
    console.error(
      `${name} differs from claimcheck by ${maxDifference} nats, which exceeds the tolerance (${tolerance}).`,
    )
    process.exitCode = 1
  }
  return ratio
}
