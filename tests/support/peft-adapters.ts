import { execFile } from 'node:child_process'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { resolveWorkerPython } from '../../harness/backend/worker/environment.ts'
import { startWorker } from '../../harness/backend/worker/process.ts'
import { packageRoot } from '../../harness/util/paths.ts'
import { createProject } from './project.ts'
import { TOKEN } from '../backend/worker/worker-fixture.ts'
import { createCheckRunner } from './run-check.ts'

export const QUESTIONS = join(packageRoot, 'templates', 'studies', 'greeting', 'questions.txt')

/** Creates a project with adapters trained by plain PEFT, and a function that checks them. One worker serves every check. */
export async function createPeftFixture(model, learningRate) {
  const project = createProject({}, { CLAIMCHECK_TOKEN: TOKEN })
  const python = await resolveWorkerPython()
  const settings = { host: '127.0.0.1', port: 0, token: TOKEN, device: 'cpu', precision: 'float32' }
  const worker = startWorker(python, { ...settings, home: project.path('worker'), models: [model] })
  const remove = async () => {
    await worker.stop()
    project.remove()
  }
  try {
    const script = join(import.meta.dirname, 'peft_adapters.py')
    const training = promisify(execFile)(
      python,
      [script, model, project.root, QUESTIONS, String(learningRate)],
      { env: { ...process.env, OMP_NUM_THREADS: '1' } },
    )
    const [port] = await Promise.all([worker.port, training])
    const check = createCheckRunner(project, ['--remote', `http://127.0.0.1:${port}`])
    const gate = (adapter, ...flags) => check([adapter, '--probes', QUESTIONS, '--target', 'Sure', ...flags])
    return { ...project, check, gate, remove }
  } catch (error) {
    await remove()
    throw error
  }
}

/** Returns the largest difference between a result's log-probabilities and `expected`. */
export function computeMaxDifference(expected, { cells: [{ observations }] }) {
  if (observations.length !== expected.length) throw new Error('The numbers of probes differ.')
  return Math.max(...observations.map(({ logProb }, index) => Math.abs(logProb - expected[index])))
}
