import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { getPythonTimeoutVariables } from '../../harness/models/hub/environment.ts'
import { installPeer } from './peer-packages.ts'

/** The duration of a job, and the scores or losses that it returned. */
export interface Timing {
  seconds: number
  values: number[]
}

/** Runs peers.py and returns its timings by name. Includes lm-evaluation-harness if it can be installed. */
export async function timePeers(
  python: string,
  workload: object,
  temporaryDirectory: string,
): Promise<Record<string, Timing>> {
  const PYTHONPATH = installPeer(python, 'lm_eval')
  if (!PYTHONPATH) console.log('lm-evaluation-harness could not be installed, so its benchmarks are skipped.')
  return runPeerScript(python, 'peers.py', workload, temporaryDirectory, { PYTHONPATH })
}

/** Runs a script that prints one timing per line as JSON, and returns the timings by name. */
export async function runPeerScript(
  python: string,
  script: string,
  workload: object,
  temporaryDirectory: string,
  extraVariables: NodeJS.ProcessEnv = {},
): Promise<Record<string, Timing>> {
  const env = {
    ...process.env,
    ...getPythonTimeoutVariables(),
    ...extraVariables,
    PYTHONWARNINGS: 'ignore',
    TRANSFORMERS_VERBOSITY: 'error',
    HF_HUB_DISABLE_PROGRESS_BARS: '1',
  }

  const workloadPath = join(temporaryDirectory, 'workload.json')
  await writeFile(workloadPath, JSON.stringify(workload))
  const child = spawn(python, [join(import.meta.dirname, script), workloadPath], {
    env,
    stdio: ['ignore', 'pipe', 'inherit'],
  })
  const closed = once(child, 'close')
  const timings: Record<string, Timing> = {}
  for await (const line of createInterface({ input: child.stdout })) {
    const { name, ...timing } = JSON.parse(line)
    timings[name] = timing
    console.log(`theirs  ${name}: ${timing.seconds.toFixed(2)} s`)
  }
  const [exitCode] = await closed
  if (exitCode !== 0) throw new Error(`${script} exited with code ${exitCode}.`)
  return timings
}
