import { afterEach, expect, onTestFinished, test, vi } from 'vitest'
import { createRemoteWorker } from '../../../harness/backend/worker/remote.ts'
import { createServeCommand } from '../../../harness/cli/serve.ts'
import { matchError } from '../../support/match-error.ts'
import {
  startHttpServer,
  createModelRef,
  createScoreRequest,
  createFakeInterpreter,
  TOKEN,
} from './worker-fixture.ts'

afterEach(() => vi.unstubAllEnvs())
const runServeCommand = (...options) => createServeCommand().parseAsync(options, { from: 'user' })

async function stubWorkerEnvironment() {
  const interpreter = await createFakeInterpreter()
  vi.stubEnv('CLAIMCHECK_PYTHON', interpreter.python).stubEnv('CLAIMCHECK_TOKEN', TOKEN)
  return interpreter
}

test.each([undefined, 'short', 'sixteen letters and spaces'])(
  'does not start with the token %j',
  async (token) => {
    vi.stubEnv('CLAIMCHECK_TOKEN', token)
    await expect(runServeCommand()).rejects.toEqual(matchError('INVALID_AUTH_TOKEN', 'CLAIMCHECK_TOKEN'))
  },
)

test.each([
  [['--port', '70000'], 'INVALID_OPTION', 'port'],
  [['--device', 'gpu'], 'INVALID_OPTION', 'expected auto, cpu'],
  [['--model', './absent'], 'MODEL_NOT_FOUND', './absent'],
  [['--ray', 'local'], 'INVALID_OPTION', 'HOST:PORT'],
])('rejects %j', async (options, code, detail) => {
  await stubWorkerEnvironment()
  await expect(runServeCommand(...options)).rejects.toEqual(matchError(code, detail))
})

test('a port that is in use is reported as the cause', async () => {
  const { home } = await stubWorkerEnvironment()
  const { port } = new URL(await startHttpServer(() => {}))
  await expect(runServeCommand('--port', port, '--home', home)).rejects.toEqual(
    matchError('WORKER_START_FAILED', 'address already in use'),
  )
})

test('serves Hub models but no directory by default, and exits when its worker does', async () => {
  const { home, listPids } = await stubWorkerEnvironment()
  const logSpy = vi.spyOn(console, 'log').mockImplementation(() => {})
  onTestFinished(() => logSpy.mockRestore())
  const exitError = runServeCommand('--port', '0', '--home', home).catch((error) => error)
  await expect.poll(() => logSpy.mock.calls, { timeout: 60_000 }).toHaveLength(1)
  const client = createRemoteWorker(/http:\/\/127\.0\.0\.1:\d+/.exec(logSpy.mock.calls[0][0])[0], TOKEN)
  expect(await client.score(createScoreRequest())).toHaveLength(1)
  for (const directory of [home, 'tests/backend', '../elsewhere']) {
    await expect(client.score(createScoreRequest({ model: createModelRef(directory) }))).rejects.toEqual(
      matchError('HTTP_ERROR', /403.*--model/),
    )
  }
  process.kill(listPids('start')[0], 'SIGKILL')
  expect(await exitError).toEqual(matchError('WORKER_CRASHED', 'SIGKILL'))
})
