import { join } from 'node:path'
import pLimit from 'p-limit'
import type { AdapterRef, Backend, ModelRef, TrainRequest } from '../../harness/schema/backend.ts'
import { resolveWorkerPython } from '../../harness/backend/worker/environment.ts'
import { createLocalWorker } from '../../harness/backend/worker/local.ts'
import { runPeerScript } from './peers.ts'
import { createSamplePrompts, createTrainRequest, type SamplingSize } from './throughput-workload.ts'
import { END_OF_TURN } from './workload.ts'

const TRAINING_JOBS = {
  train: { loss: 'answer', stepCount: 100, seedCount: 1 },
  trainMarker: { loss: 'marker', stepCount: 30, seedCount: 1 },
  trainSeeds: { loss: 'answer', stepCount: 100, seedCount: 8 },
} as const

interface Suite {
  settings: { device: 'cpu' | 'cuda'; precision: 'float32' | 'bfloat16' }
  training: (keyof typeof TRAINING_JOBS)[]
  sampling: SamplingSize
  /** The sampling job is repeated, since the worker compiles only after it has decoded enough. */
  samplingRunCount: number
}

const GPU_SUITE = {
  settings: { device: 'cuda', precision: 'bfloat16' },
  sampling: { promptCount: 8, samplesPerPrompt: 100, lengths: [60, 500] },
} as const

const SUITES = {
  cpu: {
    settings: { device: 'cpu', precision: 'float32' },
    training: [],
    sampling: { promptCount: 4, samplesPerPrompt: 8, lengths: [8, 48] },
    samplingRunCount: 2,
  },
  '7b': { ...GPU_SUITE, training: ['train', 'trainMarker'], samplingRunCount: 3 },
  '1b': { ...GPU_SUITE, training: ['train'], samplingRunCount: 4 },
  '0.5b': { ...GPU_SUITE, training: ['trainSeeds'], samplingRunCount: 4 },
} satisfies Record<string, Suite>

const sumValues = (values: number[]) => values.reduce((sum, value) => sum + value, 0)

async function measureSeconds(runJob: () => Promise<unknown>): Promise<number> {
  const start = performance.now()
  await runJob()
  return (performance.now() - start) / 1000
}

/** Times training against Unsloth, and sampling with an adapter against transformers. Returns the time ratios. */
export async function runThroughputBenchmarks(
  suiteName: keyof typeof SUITES,
  model: ModelRef,
  temporaryDirectory: string,
): Promise<Record<string, number>> {
  const suite: Suite = SUITES[suiteName]
  const python = await resolveWorkerPython()
  const backend = createLocalWorker(
    { kind: 'local', python, ...suite.settings },
    join(temporaryDirectory, 'throughput-worker'),
  )
  const prompts = createSamplePrompts(suite.sampling)
  const seconds: Record<string, number> = {}
  const tokenCounts: Record<string, number> = { sample: sumValues(prompts.map(({ maxTokens }) => maxTokens)) }
  const trainings: Record<string, { request: TrainRequest; tokenCount: number }> = {}
  const formatTiming = (job: string, duration: number) =>
    `${duration.toFixed(2)} s, ${Math.round(tokenCounts[job]! / duration)} tokens/s`
  let adapter: AdapterRef
  try {
    console.log(JSON.stringify({ suite: suiteName, ...(await backend.identify()) }))
    const adapterRequest = createTrainRequest(model, 'answer', 1, 0)
    adapter = (await backend.train(adapterRequest, join(temporaryDirectory, 'adapter'))).adapters[0]!
    const request = { model, adapter, prompts, stop: [END_OF_TURN] }
    for (let run = 1; run <= suite.samplingRunCount; run++) {
      seconds.sample = await measureSeconds(() => backend.generate(request))
      console.log(`ours    sample, run ${run}: ${formatTiming('sample', seconds.sample)}`)
    }
    const timeEightSequences = (length: number) => {
      const few = prompts.slice(0, 8).map((prompt) => ({ ...prompt, maxTokens: length, minTokens: length }))
      return measureSeconds(() => backend.generate({ ...request, prompts: few }))
    }
    if (suite.settings.device === 'cuda') {
      // The difference between two lengths excludes the job's set-up.
      const stepSeconds = ((await timeEightSequences(1020)) - (await timeEightSequences(20))) / 1000
      console.log(`ours    a step of 8 sequences: ${(1000 * stepSeconds).toFixed(2)} ms`)
    }
    for (const job of suite.training) {
      const { loss, stepCount, seedCount } = TRAINING_JOBS[job]
      const createRequest = (seed: number) => createTrainRequest(model, loss, stepCount, seed)
      const requests = Array.from({ length: seedCount }, (_, index) => createRequest(1 + index))
      tokenCounts[job] = sumValues(requests.flatMap(({ rows }) => rows.map(({ tokens }) => tokens.length)))
      trainings[job] = { request: requests[0]!, tokenCount: tokenCounts[job] }
      // One step of each of two more jobs, which makes the worker compile as it would in a study.
      const warmUps = [100, 101].map((seed) => ({ ...createRequest(seed), saveAt: [1] }))
      const warmUpSeconds = await timeTraining(backend, warmUps, join(temporaryDirectory, `${job}-warm-up`))
      seconds[job] = await timeTraining(backend, requests, join(temporaryDirectory, job))
      console.log(
        `ours    ${job}: ${formatTiming(job, seconds[job])}, after a warm-up of ${warmUpSeconds.toFixed(1)} s`,
      )
    }
  } finally {
    await backend.close()
  }

  const runPeer = (script: string, workload: object) =>
    runPeerScript(python, script, { model, ...suite.settings, ...workload }, temporaryDirectory)
  const peerTimings = {
    ...(await runPeer('peer_sampling.py', { prompts, adapter: adapter.directory })),
    ...(suite.training.length > 0 && (await runPeer('peer_unsloth.py', { trainings }))),
  }
  const ratios: Record<string, number> = {}
  for (const [name, timing] of Object.entries(peerTimings)) {
    const job = name.split('.')[0]!
    ratios[name] = Number((timing.seconds / seconds[job]!).toFixed(2))
    console.log(`${name}: ${ratios[name]}× (${formatTiming(job, timing.seconds)})`)
    if (job === 'sample') ratios['sample.peer'] = Math.min(ratios['sample.peer'] ?? Infinity, ratios[name])
  }
  return ratios
}

async function timeTraining(
  backend: Backend,
  requests: TrainRequest[],
  outputDirectory: string,
): Promise<number> {
  const limit = pLimit((await backend.identify()).concurrency)
  return measureSeconds(() =>
    limit.map(requests, (request) => backend.train(request, join(outputDirectory, String(request.seed)))),
  )
}
