import { mkdirSync, readdirSync, writeFileSync } from 'node:fs'
import { request } from 'node:http'
import { join } from 'node:path'
import { afterEach, expect, test, vi } from 'vitest'
import { createRemoteWorker } from '../../../harness/backend/worker/remote.ts'
import { matchError } from '../../support/match-error.ts'
import {
  startHttpServer,
  createScoreRequest,
  createTempDirectory,
  createFakeInterpreter,
  TOKEN,
  createTrainRequest,
} from './worker-fixture.ts'

afterEach(() => vi.unstubAllEnvs())

/** Connects to `worker` through a proxy. If `interceptResponse` returns true, the worker's response is discarded. */
async function connectThroughProxy(worker, interceptResponse) {
  const url = await startHttpServer((incoming, outgoing) => {
    const { method, headers } = incoming
    const forwarded = request(worker.url + incoming.url, { method, headers }, (response) => {
      if (interceptResponse(incoming, outgoing, response)) response.resume()
      else response.pipe(outgoing.writeHead(response.statusCode, response.headers))
    })
    incoming.pipe(forwarded.on('error', () => outgoing.destroy()))
  })
  return createRemoteWorker(url, TOKEN)
}

test('a training job that exceeds the HTTP timeout and is resubmitted completes, and runs once', async () => {
  vi.stubEnv('CLAIMCHECK_TIMEOUT', '1')
  const { startRemoteWorker, listPids } = await createFakeInterpreter()
  let submissionCount = 0
  const client = await connectThroughProxy(
    await startRemoteWorker(),
    ({ method }) => method === 'PUT' && ++submissionCount === 1,
  )
  const progress = []
  const request = createTrainRequest({ steps: 25, learningRate: 0.1 })
  const { losses } = await client.train(request, createTempDirectory(), {
    onProgress: (report) => progress.push(report),
  })
  expect(losses).toHaveLength(25)
  expect(submissionCount).toBeGreaterThan(1)
  expect(listPids('train')).toHaveLength(1)
  expect(progress.at(-1)).toMatchObject({ phase: 'training', total: 25, loss: 1 })
})

test('an interrupted download is retried, and a corrupt one is rejected', async () => {
  const { startRemoteWorker, listPids } = await createFakeInterpreter()
  const worker = await startRemoteWorker()
  const isWeights = ({ url }) => url.endsWith('.safetensors')
  const outputDirectory = createTempDirectory()

  const corruptingClient = await connectThroughProxy(
    worker,
    (incoming, outgoing) => isWeights(incoming) && outgoing.end('other'),
  )
  await expect(corruptingClient.train(createTrainRequest(), outputDirectory)).rejects.toEqual(
    matchError('DOWNLOADED_ADAPTER_MISMATCH'),
  )
  expect(readdirSync(outputDirectory)).toEqual([])
  mkdirSync(join(outputDirectory, 'step-2'))
  writeFileSync(join(outputDirectory, 'step-2', 'notes.txt'), 'user data')
  await expect(corruptingClient.train(createTrainRequest(), outputDirectory)).rejects.toEqual(
    matchError('DOWNLOADED_ADAPTER_MISMATCH'),
  )
  expect(readdirSync(join(outputDirectory, 'step-2'))).toEqual(['notes.txt'])

  let downloadCount = 0
  const droppingClient = await connectThroughProxy(worker, (incoming, outgoing, response) => {
    if (!isWeights(incoming) || ++downloadCount > 1) return false
    outgoing.writeHead(200, response.headers).write('seed', () => outgoing.destroy())
    return true
  })
  expect((await droppingClient.train(createTrainRequest(), outputDirectory)).adapters).toHaveLength(1)
  expect([downloadCount, listPids('train').length]).toEqual([2, 1])
})

test('a job is resubmitted to a restarted worker, whose fingerprint must not change', async () => {
  const { startRemoteWorker, listPids } = await createFakeInterpreter()
  const [first, second, other] = await Promise.all([
    startRemoteWorker(),
    startRemoteWorker(),
    startRemoteWorker({ precision: 'bfloat16' }),
  ])
  const current = { url: first.url }
  const client = await connectThroughProxy(current, () => false)
  const trained = client.train(createTrainRequest({ learningRate: 0.3 }), createTempDirectory())
  await expect.poll(() => listPids('train'), { timeout: 60_000, interval: 10 }).toHaveLength(1)
  await first.process.kill()
  current.url = second.url
  expect((await trained).adapters).toHaveLength(1)

  current.url = other.url
  await expect(client.score(createScoreRequest())).rejects.toEqual(
    matchError('BACKEND_CHANGED', /float32.*bfloat16/),
  )
})

const ENGINE = { device: 'cpu', precision: 'float32', versions: {}, numerics: 1 }

async function connectToFixedResponse(body) {
  return createRemoteWorker(await startHttpServer((_, response) => response.end(JSON.stringify(body))), TOKEN)
}

const connectToFixedReads = (reads) =>
  connectToFixedResponse({ state: 'done', engine: ENGINE, result: { reads } })

test('a result that lacks a score is an error', async () => {
  await expect((await connectToFixedReads([])).score(createScoreRequest())).rejects.toEqual(
    matchError('INVALID_RESPONSE', '1 reads'),
  )
})

test.each([
  [undefined, 'protocol version 1'],
  [3, 'protocol version 3'],
])('a worker that reports protocol %s is an error', async (protocol, message) => {
  const worker = await connectToFixedResponse({ protocol, engine: ENGINE, slots: 1 })
  await expect(worker.identify()).rejects.toEqual(
    matchError('PROTOCOL_VERSION_MISMATCH', new RegExp(`${message}.*version 2`)),
  )
})

/** The target is token 3. */
function createRead({ logProb = -3, endOfTurnLogProb = -4, top = { 8: -1, 9: -2 } }) {
  const entries = Object.entries(top).map(([token, value]) => ({ token: Number(token), logProb: value }))
  return { logProb, endOfTurnLogProb, top: entries }
}

test.each([
  [{ logProb: 0.5 }, '0.5 is positive'],
  [{ endOfTurnLogProb: 2 }, '2 is positive'],
  [{ top: { 8: 11, 9: -2 } }, '11 is positive'],
  [{ top: { 8: -2, 9: -1 } }, 'not in descending order'],
  [{ top: { 3: -1, 9: -2 } }, 'token 3 has both -3 and -1'],
  [{ logProb: -1.5 }, 'missing from top tokens'],
  [{ top: { 8: 0, 9: -2 } }, 'sum to 1.18'],
])('a score with %j is an error', async (fields, message) => {
  const worker = await connectToFixedReads([createRead(fields)])
  await expect(worker.score(createScoreRequest())).rejects.toEqual(matchError('INVALID_LOG_PROBS', message))
})

test('a probability of 1, up to rounding, is accepted', async () => {
  const read = createRead({ logProb: 1e-7, endOfTurnLogProb: -40, top: { 3: 1e-7, 9: -15 } })
  expect(await (await connectToFixedReads([read])).score(createScoreRequest())).toEqual([[read]])
})
