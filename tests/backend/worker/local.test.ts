import { spawn } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, utimesSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, afterEach, expect, onTestFinished, test, vi } from 'vitest'
import { createLocalWorker } from '../../../harness/backend/worker/local.ts'
import { matchError } from '../../support/match-error.ts'
import {
  createAdapter,
  isRunning,
  createModelRef,
  createScoreRequest,
  createTempDirectory,
  createFakeInterpreter,
  createTrainRequest,
  listWeightFiles,
} from './worker-fixture.ts'

afterEach(() => vi.unstubAllEnvs())
const pollValue = (read) => expect.poll(read, { timeout: 60_000, interval: 10 })

// Shared by the tests that do not stop or reconfigure the worker.
const sharedInterpreter = await createFakeInterpreter(afterAll)
const worker = sharedInterpreter.createLocalBackend()

test('starts once, on the first call, and exits on close', async () => {
  const { createLocalBackend, listPids } = await createFakeInterpreter()
  await createLocalBackend().close()
  expect(listPids('start')).toEqual([])
  const backend = createLocalBackend()
  await Promise.all([backend.identify(), backend.score(createScoreRequest())])
  await backend.close()
  expect(listPids('start').map(isRunning)).toEqual([false])
  await expect(backend.identify()).rejects.toEqual(matchError('BACKEND_CLOSED'))
})

test('scores are returned in order, and a non-finite score is NaN', async () => {
  const items = [[7, 8], [0], [7, 9], [7, 8]].map((target) => ({ context: [1], target }))
  const scores = await worker.score(createScoreRequest({ items }))
  expect(scores.map((item) => item.map(({ logProb }) => logProb))).toEqual([
    [-7, -8],
    [NaN],
    [-7, -9],
    [-7, -8],
  ])
  expect(scores[1][0]).toMatchObject({ endOfTurnLogProb: NaN, top: [{ logProb: -1 }, { logProb: NaN }] })
})

test('a missing adapter is uploaded, and rejected if it no longer matches its digest', async () => {
  const [adapter, changed] = [await createAdapter(randomBytes(5_000_000)), await createAdapter('before')]
  expect((await worker.score(createScoreRequest({ adapter })))[0][0].logProb).toBe(-5_000_003)
  rmSync(adapter.directory, { recursive: true })
  expect((await worker.score(createScoreRequest({ adapter })))[0][0].logProb).toBe(-5_000_003)
  writeFileSync(join(changed.directory, 'adapter_model.safetensors'), 'after')
  await expect(worker.score(createScoreRequest({ adapter: changed }))).rejects.toEqual(
    matchError('HTTP_ERROR', /400.*digest/),
  )
})

test('a failed job reports its cause, and runs again when resubmitted', async () => {
  const before = sharedInterpreter.listPids('score').length
  for (const _ of [1, 2]) {
    await expect(worker.score(createScoreRequest({ model: createModelRef('reject') }))).rejects.toEqual(
      matchError('WORKER_JOB_FAILED', 'Simulated job error.'),
    )
  }
  expect(sharedInterpreter.listPids('score')).toHaveLength(before + 2)
})

test('a cancelled training job stops, and the worker runs the next job', async () => {
  const controller = new AbortController()
  const onProgress = ({ phase }) => phase === 'training' && controller.abort(new Error('cancelled'))
  const longRequest = createTrainRequest({ steps: 10_000, learningRate: 0.05 })
  await expect(
    worker.train(longRequest, createTempDirectory(), { signal: controller.signal, onProgress }),
  ).rejects.toThrow('cancelled')
  expect(await worker.score(createScoreRequest())).toHaveLength(1)
})

test.each(['SIGKILL', 'SIGSTOP'])(
  'after %s mid-job the worker is replaced and the job completes',
  async (signal) => {
    vi.stubEnv('CLAIMCHECK_TIMEOUT', '0.7')
    const { createLocalBackend, listPids } = await createFakeInterpreter()
    const trained = createLocalBackend().train(
      createTrainRequest({ learningRate: 0.2 }),
      createTempDirectory(),
    )
    await pollValue(() => listPids('train')).toHaveLength(1)
    process.kill(listPids('train')[0], signal)
    expect((await trained).adapters).toHaveLength(1)
    expect(listPids('start').map(isRunning)).toEqual([false, true])
  },
)

test('a worker that keeps crashing is an error that includes its stderr', async () => {
  const { createLocalBackend, listPids } = await createFakeInterpreter()
  await expect(
    createLocalBackend().score(createScoreRequest({ model: createModelRef('crash') })),
  ).rejects.toEqual(matchError('WORKER_CRASHED', /3 times.*code 1.*simulated CUDA error/s))
  expect(listPids('start')).toHaveLength(3)
})

test('a job that keeps crashing the worker does not fail a concurrent job', async () => {
  const worker = (await createFakeInterpreter()).createLocalBackend()
  const crashing = expect(
    worker.score(createScoreRequest({ model: createModelRef('crash') })),
  ).rejects.toEqual(matchError('WORKER_CRASHED', '3 times'))
  const [trained] = await Promise.all([
    worker.train(createTrainRequest({ learningRate: 0.2 }), createTempDirectory()),
    crashing,
  ])
  expect(trained.adapters).toHaveLength(1)
})

test.each([
  ['is killed twice is replaced', 2, 'kill -9 $$', 3, undefined],
  [
    'is always killed is an error after three attempts',
    9,
    'kill -9 $$',
    3,
    matchError('WORKER_CRASHED', /3 times.*SIGKILL/),
  ],
  ['exits with an error code is not restarted', 9, 'exit 4', 1, matchError('WORKER_START_FAILED', 'code 4')],
])('in start-up, a worker that %s', async (_, failureCount, fault, startCount, error) => {
  const { directory, python: realPython, home } = await createFakeInterpreter()
  const [python, startLog] = [join(directory, 'failing-python'), join(directory, 'start-log')]
  const script = `echo >> '${startLog}'; [ $(wc -l < '${startLog}') -gt ${failureCount} ] || ${fault}; exec '${realPython}' "$@"`
  writeFileSync(python, `#!/bin/sh\n${script}\n`, { mode: 0o755 })
  const worker = createLocalWorker({ kind: 'local', python, device: 'cpu', precision: 'auto' }, home)
  onTestFinished(() => worker.close())
  const outcomes = await Promise.allSettled([worker.identify(), worker.score(createScoreRequest())])
  expect(outcomes.map(({ reason }) => reason)).toMatchObject([error, error])
  expect(readFileSync(startLog)).toHaveLength(startCount)
})

test('an interpreter that is missing is named', async () => {
  const python = join(createTempDirectory(), 'absent')
  const worker = createLocalWorker(
    { kind: 'local', python, device: 'cpu', precision: 'auto' },
    createTempDirectory(),
  )
  await expect(worker.identify()).rejects.toEqual(matchError('WORKER_START_FAILED', python))
})

test('the worker exits, even mid-job and suspended, when the harness is killed with SIGKILL', async () => {
  const { python, home, listPids } = await createFakeInterpreter()
  const script = `import { createLocalWorker } from './harness/backend/worker/local.ts'
    const [settings, home, request] = JSON.parse(process.argv[1])
    await createLocalWorker(settings, home).train(request, home)`
  const input = JSON.stringify([
    { python, device: 'cpu', precision: 'auto' },
    home,
    createTrainRequest({ learningRate: 500 }),
  ])
  const harness = spawn(process.execPath, ['--input-type=module', '-e', script, input])
  onTestFinished(() => void harness.kill('SIGKILL'))
  await pollValue(() => listPids('train')).toHaveLength(1)
  if (process.platform === 'linux') process.kill(listPids('train')[0], 'SIGSTOP')
  harness.kill('SIGKILL')
  await pollValue(() => isRunning(listPids('train')[0])).toBe(false)
})

test('two runs with the same home directory and training job train once, and leave no weights behind', async () => {
  const { createLocalBackend, listPids, home } = await createFakeInterpreter()
  const workers = [createLocalBackend(), createLocalBackend()]
  const [first, second] = await Promise.all(
    workers.map((backend) => backend.train(createTrainRequest({ learningRate: 0.2 }), createTempDirectory())),
  )
  expect(first.adapters[0].digest).toBe(second.adapters[0].digest)
  expect(listPids('train')).toHaveLength(1)
  await Promise.all(workers.map((worker) => worker.close()))
  expect(listWeightFiles(home)).toEqual([])
})

test('a training result that could not be downloaded is reused, unless it is corrupt', async () => {
  const { createLocalBackend, listPids, home } = await createFakeInterpreter()
  const unwritable = join(createTempDirectory(), 'a file')
  writeFileSync(unwritable, '')
  const failToCollect = async () => {
    const worker = createLocalBackend()
    await expect(worker.train(createTrainRequest(), unwritable)).rejects.toThrow('a file')
    await worker.close()
  }
  await failToCollect()
  await failToCollect()
  expect(listPids('train')).toHaveLength(1)

  writeFileSync(join(home, listWeightFiles(home)[0]), 'corrupt')
  const outputDirectory = createTempDirectory()
  await createLocalBackend().train(createTrainRequest(), outputDirectory)
  expect(readdirSync(outputDirectory)).toEqual(['step-2'])
  expect(readFileSync(join(outputDirectory, 'step-2', 'adapter_model.safetensors'), 'utf8')).toBe(
    'seed 0, step 2',
  )
})

test.runIf(process.platform === 'linux')(
  'a full disk is reported as the cause, and the worker keeps running',
  async () => {
    await expect(
      worker.train(createTrainRequest({ model: createModelRef('full') }), createTempDirectory()),
    ).rejects.toEqual(matchError('WORKER_JOB_FAILED', 'disk is full'))
    expect((await worker.train(createTrainRequest(), createTempDirectory())).adapters).toHaveLength(1)
  },
)

test("idle directories of earlier workers are deleted, and the user's own files never are", async () => {
  const { createLocalBackend, home } = await createFakeInterpreter()
  const createOwnedName = (digit) => `claimcheck-${digit.repeat(64)}`
  const expired = { [`adapters/${createOwnedName('1')}`]: 1, [`training/${createOwnedName('2')}`]: 15 }
  const recent = { [`adapters/${createOwnedName('3')}`]: 0, [`training/${createOwnedName('4')}`]: 13 }
  // The last two names are those of a store's adapter and of a user's copy of a training.
  const userNames = [
    'run-1',
    'tmpa1b2c3d4',
    'claimcheck-baseline',
    'a'.repeat(64),
    `${createOwnedName('2')}-copy`,
  ]
  const userPaths = ['adapters', 'training'].flatMap((parent) => userNames.map((name) => `${parent}/${name}`))
  const idleDays = { ...expired, ...recent, ...Object.fromEntries(userPaths.map((path) => [path, 400])) }
  for (const [path, days] of Object.entries(idleDays)) {
    const modifiedAt = Date.now() / 1000 - days * 86_400
    mkdirSync(join(home, path), { recursive: true })
    writeFileSync(join(home, path, 'data'), path)
    utimesSync(join(home, path), modifiedAt, modifiedAt)
  }
  writeFileSync(join(home, 'training', 'run-1.lock'), 'user data')
  const worker = createLocalBackend()
  await worker.train(createTrainRequest(), createTempDirectory())
  await pollValue(() => Object.keys(expired).filter((path) => existsSync(join(home, path)))).toEqual([])
  await worker.close()
  for (const path of [...Object.keys(recent), ...userPaths])
    expect(readFileSync(join(home, path, 'data'), 'utf8')).toBe(path)
  expect(readFileSync(join(home, 'training', 'run-1.lock'), 'utf8')).toBe('user data')
})

test('an interpreter that lacks a package is an error that names the package', async () => {
  const { directory, python: completePython, home } = await createFakeInterpreter()
  const python = join(directory, 'python-without-packages')
  writeFileSync(python, `#!/bin/sh\nexec '${completePython}' -S "$@"\n`, { mode: 0o755 })
  const worker = createLocalWorker({ kind: 'local', python, device: 'cpu', precision: 'auto' }, home)
  onTestFinished(() => worker.close())
  await expect(worker.identify()).rejects.toEqual(
    matchError('WORKER_START_FAILED', /pydantic.* -m pip install /),
  )
})
