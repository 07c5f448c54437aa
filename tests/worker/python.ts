import { spawn } from 'node:child_process'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { resolveWorkerPython } from '../../harness/backend/worker/environment.ts'
import { packageRoot } from '../../harness/util/paths.ts'

/** Starts a Python process that runs the functions in worker/tests, one call at a time. */
export async function startPython(env) {
  const child = spawn(await resolveWorkerPython(), [join(packageRoot, 'worker/tests/rpc_server.py')], {
    stdio: ['pipe', 'pipe', 'ignore'],
    env: { ...process.env, OMP_NUM_THREADS: '1', ...env },
  })
  const responses = createInterface({ input: child.stdout })[Symbol.asyncIterator]()
  return {
    async call(...nameAndArguments) {
      child.stdin.write(`${JSON.stringify(nameAndArguments)}\n`)
      const { value, error } = JSON.parse(
        (await responses.next()).value ?? '{"error": "The Python process exited without a response."}',
      )
      if (error) throw new Error(error)
      return value
    },
    stop: () => void child.kill(),
  }
}
