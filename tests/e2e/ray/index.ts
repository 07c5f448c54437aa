// Installs the Ray tests' dependencies, then runs the tests in a network namespace that has only loopback.
import { spawnSync } from 'node:child_process'
import { join } from 'node:path'
import { RAY_ENVIRONMENT, resolveWorkerPython } from '../../../harness/backend/worker/environment.ts'
import { getTinyModel } from '../../support/tiny-model.ts'

const python = await resolveWorkerPython(({ detail }) => console.error(detail), undefined, RAY_ENVIRONMENT)
await getTinyModel()

const resolveSibling = (file) => join(import.meta.dirname, file)
const vitestCommand = [
  'node_modules/.bin/vitest',
  'run',
  '--project',
  'ray',
  '--reporter',
  'verbose',
  ...process.argv.slice(2),
]
const { status } = spawnSync(resolveSibling('sealed.sh'), vitestCommand, {
  stdio: 'inherit',
  env: {
    ...process.env,
    CLAIMCHECK_PYTHON: python,
    RAY_AUTH_MODE: 'token',
    RAY_AUTH_TOKEN: 'a-token-for-the-cluster',
    // A single thread fixes the summation order, so that results are bit-identical.
    OMP_NUM_THREADS: '1',
  },
})
process.exitCode = status ?? 1
