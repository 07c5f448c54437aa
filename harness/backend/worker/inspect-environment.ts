import { existsSync, globSync, readFileSync } from 'node:fs'
import { homedir } from 'node:os'
import { basename, delimiter, dirname, join, resolve } from 'node:path'
import type { LocalSettings } from '../../schema/backend-settings.ts'
import { getEnvironmentDirectory } from './environment.ts'
import { WORKER_NUMERICS } from './numerics.ts'
import type { BackendFingerprint, WorkerEnvironment } from '../../schema/store-keys.ts'
import { packageRoot } from '../../util/paths.ts'

const LIBRARIES = ['torch', 'transformers', 'peft']
const SITE_PACKAGES = '{lib/python3*/{site,dist}-packages,Lib/site-packages}'
const DEVICE_VARIABLES = ['CUDA_VISIBLE_DEVICES', 'NVIDIA_VISIBLE_DEVICES', 'HIP_VISIBLE_DEVICES']

/** Describes the local worker's libraries and hardware from files alone. Importing PyTorch takes seconds. */
export async function readWorkerEnvironment({
  python,
  device,
  precision,
}: LocalSettings): Promise<WorkerEnvironment> {
  return {
    device,
    precision,
    numerics: WORKER_NUMERICS,
    packages: await listPackages(python),
    hardware: [`${process.platform}-${process.arch}`, ...(device === 'cpu' ? [] : listAccelerators())],
  }
}

/** Whether the installed packages match the fingerprint's versions. If not, only the worker can report them. */
export function matchesFingerprint(
  { packages }: WorkerEnvironment,
  { versions }: BackendFingerprint,
): boolean {
  return LIBRARIES.every((name) => packages.includes(`${name}-${versions[name]}`))
}

async function listPackages(python: string | undefined): Promise<string[]> {
  const requirements = readFileSync(join(packageRoot, 'worker', 'requirements.txt'), 'utf8')
  const managed = await getEnvironmentDirectory()
  const overrides = (process.env.PYTHONPATH ?? '').split(delimiter).filter(Boolean).flatMap(listDistributions)
  if (python === undefined && !existsSync(join(managed, 'installed'))) {
    // A CI job that restored only the store would install exactly the pinned versions.
    const pinned = [...requirements.matchAll(/^([\w-]+)==([^\s;]+)/gm)].filter(([, name]) =>
      LIBRARIES.includes(name!),
    )
    return [...overrides, ...pinned.map(([, name, version]) => `${name}-${version}`).sort()]
  }
  const prefixes = python === undefined ? [managed] : findPrefixes(python)
  const directories = prefixes.flatMap((cwd) =>
    globSync(SITE_PACKAGES, { cwd })
      .sort()
      .map((path) => join(cwd, path)),
  )
  return [...overrides, ...directories.flatMap(listDistributions)]
}

/** Returns the installation prefixes that `python` imports from, or none if it is a shim or cannot be found. */
function findPrefixes(python: string): string[] {
  const searchPath = basename(python) === python ? (process.env.PATH ?? '').split(delimiter) : ['.']
  const executable = searchPath
    .map((directory) => resolve(directory, python))
    .find((path) => existsSync(path))
  if (executable === undefined) return []
  const prefix = dirname(dirname(executable))
  const config = readText(join(prefix, 'pyvenv.cfg'))
  if (/^include-system-site-packages\s*=\s*false/m.test(config)) return [prefix]
  const home = /^home\s*=\s*(.+)/m.exec(config)?.[1]
  const userBase = process.env.PYTHONUSERBASE || join(homedir(), '.local')
  return [prefix, userBase, join(prefix, 'local'), ...(home ? [dirname(home)] : [])]
}

const listDistributions = (cwd: string): string[] =>
  globSync(`{${LIBRARIES.join()}}-*.{dist,egg}-info`, { cwd })
    .map((name) => name.replace(/\.\w+-info$/, ''))
    .sort()

function listAccelerators(): string[] {
  const models = globSync('/proc/driver/nvidia/gpus/*/information')
    .sort()
    .map((path) => /^Model:\s*(.+)/m.exec(readText(path))?.[1] ?? 'unknown')
  return [
    ...models,
    ...globSync('/dev/{nvidia[0-9]*,kfd,dxg}').sort(),
    ...(readText('/proc/driver/nvidia/version').match(/\d+\.\d+[.\d]*/) ?? []),
    ...DEVICE_VARIABLES.flatMap((name) => (name in process.env ? [`${name}=${process.env[name]}`] : [])),
  ]
}

function readText(path: string): string {
  try {
    return readFileSync(path, 'utf8')
  } catch {
    return ''
  }
}
