import { spawnSync } from 'node:child_process'
import { delimiter, join } from 'node:path'
import { getUserCacheDirectory } from '../../harness/util/paths.ts'

/**
 * Keyed by import name: each peer's pinned release, followed by its dependencies that the worker's environment
 * lacks.
 */
const PEER_PACKAGES = {
  lm_eval: ['lm-eval==0.4.13', 'more-itertools', 'requests', 'urllib3', 'charset-normalizer', 'certifi'],
  trl: [
    'trl==1.21.1',
    'datasets==5.3.0',
    'dill==0.4.1',
    'multiprocess==0.70.19',
    'pandas',
    'pyarrow',
    'python-dateutil',
    'tzdata',
    'xxhash',
  ],
  wandb: [
    'wandb==0.31.0',
    'certifi',
    'charset-normalizer',
    'googleapis-common-protos',
    'opentelemetry-api',
    'opentelemetry-exporter-http-transport',
    'opentelemetry-exporter-otlp-common',
    'opentelemetry-exporter-otlp-proto-common',
    'opentelemetry-exporter-otlp-proto-http',
    'opentelemetry-proto',
    'opentelemetry-sdk',
    'opentelemetry-semantic-conventions',
    'platformdirs',
    'protobuf',
    'requests',
    'urllib3',
    'xxhash',
  ],
} as const

/** Returns a PYTHONPATH on which `python` finds `peer`, or undefined if it cannot be installed. */
export function installPeer(python: string, peer: keyof typeof PEER_PACKAGES): string | undefined {
  const packages = PEER_PACKAGES[peer]
  const targetDirectory = join(getUserCacheDirectory(), 'claimcheck', packages[0].replace('==', '-'))
  const PYTHONPATH = [targetDirectory, process.env.PYTHONPATH].filter(Boolean).join(delimiter)
  const runPython = (...args: string[]): boolean =>
    spawnSync(python, args, { env: { ...process.env, PYTHONPATH } }).status === 0
  const installArgs = ['-m', 'pip', 'install', '--no-deps', '--no-compile', '--target', targetDirectory]
  return runPython('-c', `import ${peer}`) || runPython(...installArgs, ...packages) ? PYTHONPATH : undefined
}
