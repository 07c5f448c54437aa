import { spawn } from 'node:child_process'
import { mkdirSync, readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { packageRoot } from '../../../harness/util/paths.ts'
import { waitForOutput } from './study.ts'

export const HEAD_ADDRESS = '127.0.0.2:6379'

/** Starts a Ray node with one CPU and a private tmpfs mounted at `home`. */
export async function startNode(address, home, tempDirectory) {
  const interfaces = readFileSync('/proc/net/dev', 'utf8').match(/\S+(?=:)/g)
  if (interfaces.join() !== 'lo')
    throw new Error('Ray is only started with no network: use npm run test:ray.')
  mkdirSync(home, { recursive: true })
  const isHead = HEAD_ADDRESS.startsWith(`${address}:`)
  // A separate PID namespace lets one signal kill all of a node's processes.
  const pidNamespaceArgs = isHead ? [] : ['--pid', '--fork', '--kill-child', '--mount-proc']
  const startCommand = [process.env.CLAIMCHECK_PYTHON, '-m', 'claimcheck_worker.ray_start', '--block']
  const roleArgs = isHead ? ['--head', '--port', HEAD_ADDRESS.split(':')[1]] : ['--address', HEAD_ADDRESS]
  const resourceArgs = ['--num-cpus', '1', '--object-store-memory', '100000000']
  const tmpfsWrapper = ['sh', '-c', 'mount -t tmpfs none "$0" && exec "$@"', home]
  const node = spawn(
    'unshare',
    [
      '--mount',
      ...pidNamespaceArgs,
      ...tmpfsWrapper,
      ...startCommand,
      ...roleArgs,
      ...resourceArgs,
      '--node-ip-address',
      address,
    ],
    {
      cwd: join(packageRoot, 'worker'),
      env: { ...process.env, RAY_TMPDIR: tempDirectory, PYTHONUNBUFFERED: '1' },
    },
  )
  await waitForOutput(node, /Ray runtime started/)
  const nodeHome = `/proc/${node.pid}/root${home}`
  const listTrainingEntries = () =>
    readdirSync(join(nodeHome, 'training'), { withFileTypes: true }).filter((entry) => entry.isDirectory())
  return {
    kill: () => node.kill('SIGKILL'),
    listTrainings: () => listTrainingEntries().map(({ name }) => join(nodeHome, 'training', name)),
  }
}

/** Returns the number of attempts in this network namespace to reach a non-loopback address. */
export function countNonLoopbackAttempts() {
  const [names, counts] = readFileSync('/proc/net/snmp', 'utf8')
    .split('\n', 2)
    .map((line) => line.split(' '))
  const [, ipv6] = /Ip6OutNoRoutes\s+(\d+)/.exec(readFileSync('/proc/net/snmp6', 'utf8'))
  return Number(counts[names.indexOf('OutNoRoutes')]) + Number(ipv6)
}
