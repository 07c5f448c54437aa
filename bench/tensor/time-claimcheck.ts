import { join } from 'node:path'
import pLimit from 'p-limit'
import type { AdapterRef, Backend, ScoreRequest, TrainResult } from '../../harness/schema/backend.ts'
import type { Timing } from './peers.ts'
import { END_OF_TURN, type Workload } from './workload.ts'

/** `small` is the number of prompts in a small job. `timedSteps` is the number of steps per arm that peers run. */
export interface BenchmarkLimits {
  small: number
  timedSteps: number
}

export interface ClaimcheckTimings {
  timings: Record<string, Timing>
  adapters: AdapterRef[]
}

/**
 * Times complete back-end calls at the concurrency of a real run, including packing, HTTP, initialization, and
 * saving and downloading adapters.
 */
export async function timeClaimcheck(
  backend: Backend,
  workload: Workload,
  { small, timedSteps }: BenchmarkLimits,
  temporaryDirectory: string,
): Promise<ClaimcheckTimings> {
  const { arms, distinct, generation } = workload
  const timings: ClaimcheckTimings['timings'] = {}
  const limit = pLimit((await backend.identify()).concurrency)
  let trainResults: TrainResult[] = []
  async function timeJob(name: string, runJob: () => Promise<number[]>) {
    const start = performance.now()
    const values = await runJob()
    timings[name] = { seconds: (performance.now() - start) / 1000, values }
    console.log(`ours    ${name}: ${timings[name].seconds.toFixed(2)} s`)
  }
  const createGenerateJob = (promptCount: number) => async () => {
    await backend.generate({ ...generation, prompts: generation.prompts.slice(0, promptCount) })
    return []
  }

  await timeJob('generate', createGenerateJob(Infinity))
  await timeJob('generateSmall', createGenerateJob(small))
  await timeJob('train', async () => {
    trainResults = await limit.map(arms, ({ name, training }) =>
      backend.train(training, join(temporaryDirectory, name)),
    )
    return trainResults.flatMap(({ losses }) => losses.slice(0, timedSteps))
  })
  const adapters = trainResults.flatMap((arm) => arm.adapters)
  await timeJob('score', async () => {
    const jobs = [
      { cells: arms.flatMap(({ cells }) => cells), adapter: undefined },
      ...arms.map(({ cells }, index) => ({ cells, adapter: adapters[index] })),
    ]
    return (
      await limit.map(jobs, ({ cells, adapter }) => scoreItems(backend, workload, cells, adapter))
    ).flat()
  })
  await timeJob('scoreDistinct', () => scoreItems(backend, workload, distinct))
  await timeJob('scoreSmall', () => scoreItems(backend, workload, distinct.slice(0, small)))
  return { timings, adapters }
}

/** Loads the model and runs each kind of job once, which triggers compilation on a GPU. */
export async function warmUpBackend(
  backend: Backend,
  workload: Workload,
  temporaryDirectory: string,
): Promise<void> {
  const { arms, distinct, generation } = workload
  const prompts = generation.prompts.slice(0, 2).map((prompt) => ({ ...prompt, maxTokens: 12 }))
  await backend.generate({ ...generation, prompts })
  const start = performance.now()
  const { adapters } = await backend.train(
    { ...arms[0]!.training, saveAt: [1] },
    join(temporaryDirectory, 'warm-up'),
  )
  const probes = distinct.slice(0, 2)
  for (const adapter of [undefined, adapters[0]]) await scoreItems(backend, workload, probes, adapter)
  console.log(`ours    warm-up, not counted: ${((performance.now() - start) / 1000).toFixed(1)} s`)
}

async function scoreItems(
  backend: Backend,
  { model }: Workload,
  items: ScoreRequest['items'],
  adapter?: AdapterRef,
) {
  const scores = await backend.score({ model, adapter, items, endOfTurn: END_OF_TURN, temperature: 1 })
  return scores.map(([first]) => first!.logProb)
}
