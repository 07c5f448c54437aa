import { execFileSync } from 'node:child_process'
import { existsSync, readdirSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { afterAll, beforeAll, expect, test, vi } from 'vitest'
import { createRemoteWorker } from '../../../harness/backend/worker/remote.ts'
import { resolveModel } from '../../../harness/models/hub/model.ts'
import { getTinyModel } from '../../support/tiny-model.ts'
import {
  createScoreRequest,
  createTempDirectory,
  TOKEN,
  createTrainRequest,
} from '../../backend/worker/worker-fixture.ts'
import { matchError } from '../../support/match-error.ts'
import { HEAD_ADDRESS, startNode, countNonLoopbackAttempts } from './cluster.ts'
import { spawnCli, LISTENING_PATTERN, runStudy, waitForOutput } from './study.ts'

// The tests share one cluster and change its state, so they must run in order.
const tempDirectory = createTempDirectory(afterAll)
const home = join(tempDirectory, 'home')
const name = await getTinyModel()
const { ref: model } = await resolveModel({ name }, '.')
const POLL_OPTIONS = { timeout: 300_000, interval: 10 }
let headNode, secondNode, server, url

async function runOnBackend(backend, seeds) {
  const recipe = { rank: 2, dropout: 0.1, learningRate: 0.002, batchSize: 2, epochs: 4 }
  const { claims, cells } = await runStudy(createTempDirectory(), backend, { model: name, seeds, recipe })
  expect(claims).toMatchObject([{ verdict: 'holds', seeds }])
  return { claims, cells }
}
const runOnCluster = (seeds) => runOnBackend({ kind: 'remote', url }, seeds)
const runOnLocalWorker = (seeds) => runOnBackend({ kind: 'local', device: 'cpu' }, seeds)

beforeAll(async () => {
  headNode = await startNode('127.0.0.2', home, tempDirectory)
  secondNode = await startNode('127.0.0.3', home, tempDirectory)
  // Waits for the nodes in the same way as the Slurm script in docs/ray.md.
  const ray = join(dirname(process.env.CLAIMCHECK_PYTHON), 'ray')
  const env = { ...process.env, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER: '0' }
  const readRayStatus = () =>
    execFileSync(ray, ['status', '--address', HEAD_ADDRESS], { env, encoding: 'utf8' })
  await vi.waitFor(() => expect(readRayStatus()).toContain('/2.0 CPU'), { timeout: 60_000, interval: 1000 })
  server = spawnCli([
    'serve',
    '--ray',
    HEAD_ADDRESS,
    '--device',
    'cpu',
    '--port',
    '0',
    '--model',
    name,
    '--home',
    home,
  ])
  url = await waitForOutput(server, LISTENING_PATTERN)
})
afterAll(() => [headNode, secondNode].forEach((node) => node?.kill()))

test('two nodes that share no disk give the results of a single worker', async () => {
  expect(await createRemoteWorker(url, TOKEN).identify()).toMatchObject({ concurrency: 2 })
  const seeds = [1, 2, 3, 4]
  const [distributed, single] = await Promise.all([runOnCluster(seeds), runOnLocalWorker(seeds)])
  expect(distributed).toEqual(single)
  expect([headNode, secondNode].map((node) => node.listTrainings().length > 0)).toEqual([true, true])
  expect(readdirSync(join(home, 'training'))).toEqual([])
})

test('job errors and cancellation propagate across the cluster', async () => {
  const worker = createRemoteWorker(url, TOKEN)
  await expect(worker.score(createScoreRequest({ model, endOfTurn: 1e9 }))).rejects.toEqual(
    matchError('WORKER_JOB_FAILED', /score job: .*1000000000.*vocabulary/),
  )
  const cancelled = [1, 2].map((seed) => {
    const controller = new AbortController()
    const call = {
      signal: controller.signal,
      onProgress: ({ done }) => done > 0 && controller.abort(new Error('cancelled')),
    }
    return expect(
      worker.train(createTrainRequest({ model, seed, steps: 100_000 }), createTempDirectory(), call),
    ).rejects.toThrow('cancelled')
  })
  await Promise.all(cancelled)
  expect(await worker.score(createScoreRequest({ model }))).toHaveLength(1)
})

test('the results are the same when a node is killed in the middle of a training', async () => {
  const seeds = [5, 6, 7, 8]
  const earlier = secondNode.listTrainings()
  const isInProgress = (path) => !earlier.includes(path) && !existsSync(join(path, 'result.json'))
  const distributed = runOnCluster(seeds)
  await expect.poll(() => secondNode.listTrainings().some(isInProgress), POLL_OPTIONS).toBe(true)
  secondNode.kill()
  const [afterLoss, single] = await Promise.all([distributed, runOnLocalWorker(seeds)])
  expect(afterLoss).toEqual(single)
})

test('the lost worker is restarted on a node that joins, and receives jobs', async () => {
  secondNode = await startNode('127.0.0.4', home, tempDirectory)
  const worker = createRemoteWorker(url, TOKEN)
  const hasTrainedOnNewNode = async () => {
    await worker.train(createTrainRequest({ model }), createTempDirectory())
    return secondNode.listTrainings().length > 0
  }
  await expect.poll(hasTrainedOnNewNode, { ...POLL_OPTIONS, interval: 1000 }).toBe(true)
})

test('the workers exit with the server', async () => {
  const countActors = () =>
    execFileSync('ps', ['-eo', 'args'], { encoding: 'utf8' }).match(/^ray::Actor/gm)?.length ?? 0
  expect(countActors()).toBe(2)
  server.kill('SIGKILL')
  await expect.poll(countActors, { ...POLL_OPTIONS, interval: 500 }).toBe(0)
})

test('no process tried to reach a non-loopback address', () => {
  expect(countNonLoopbackAttempts()).toBe(0)
})
