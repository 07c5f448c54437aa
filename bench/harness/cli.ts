import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { packageRoot } from '../../harness/util/paths.ts'
import { CLI_PATH } from '../../tests/support/project.ts'
import { createFakeProject } from '../../tests/support/fake-worker.ts'

const PEAK_MEMORY_HOOK =
  'data:text/javascript,process.on("exit",()=>console.error(process.resourceUsage().maxRSS))'

interface Timing {
  seconds: number
  megabytes: number
}

/**
 * Returns the duration and peak memory of one `claimcheck` process, and rejects if its exit code is not 0. It must
 * not block, because the fake worker in this process has to respond.
 */
async function timeCliProcess(cwd: string, args: string[]): Promise<Timing> {
  const start = performance.now()
  const { stderr } = await promisify(execFile)(
    process.execPath,
    ['--import', PEAK_MEMORY_HOOK, CLI_PATH, ...args],
    {
      cwd,
      env: { ...process.env, CLAIMCHECK_TOKEN: 'fake-token' },
    },
  )
  return {
    seconds: (performance.now() - start) / 1000,
    megabytes: Number(stderr.trim().split('\n').at(-1)) / 1024,
  }
}

async function printMedianTiming(name: string, repeats: number, cwd: string, args: string[]): Promise<void> {
  const runs = await Array.fromAsync({ length: repeats }, () => timeCliProcess(cwd, args))
  runs.sort((first, second) => first.seconds - second.seconds)
  const { seconds, megabytes } = runs[repeats >> 1]!
  console.log(`${name}: ${seconds.toFixed(2)} s, ${megabytes.toFixed(0)} MB (median of ${repeats})`)
}

/** Fills a store from the fake worker, then times claim evaluation from the store and from a recording. */
async function timeStoredEvaluation(seedCount: number, probeCount: number): Promise<void> {
  const project = await createFakeProject({
    large: `
      const tuned = demo.train('tuned', { rows, seeds: Array.from({ length: ${seedCount} }, (_, seed) => seed) })
      const many = probes('many', ask('fire', ${probeCount}))
      claim('rate', emission(tuned, many), always())
      claim('mean', gain(tuned, many), above(5))`,
  })
  try {
    const recordResult = await project.cli(['record', '--out', 'large.json'])
    if (recordResult.code !== 0)
      throw new Error(`claimcheck record exited with code ${recordResult.code}:\n${recordResult.output}`)
    const size = `${(seedCount * probeCount).toLocaleString('en')} observations (${seedCount} × ${probeCount.toLocaleString('en')})`
    await printMedianTiming(`${size}, from the store`, 1, project.root, ['run'])
    project.configure({ replay: { demo: 'large.json' } })
    await printMedianTiming(`${size}, from a recording`, 1, project.root, ['run'])
  } finally {
    project.remove()
  }
}

export async function runCliBenchmarks(): Promise<void> {
  await printMedianTiming('the published specs', 5, packageRoot, ['run', 'published'])
  for (const [seedCount, probeCount] of [
    [1, 100_000],
    [20, 5000],
    [200, 5000],
  ] as const)
    await timeStoredEvaluation(seedCount, probeCount)
}
