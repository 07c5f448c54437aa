import { hash } from 'node:crypto'
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { connect } from 'node:net'
import { join } from 'node:path'
import * as fc from 'fast-check'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { openApiDocument } from '../../../harness/backend/worker/openapi.ts'
import { jobSchema } from '../../../harness/backend/worker/protocol.ts'
import { createRemoteWorker } from '../../../harness/backend/worker/remote.ts'
import { resolveModel } from '../../../harness/models/hub/model.ts'
import { matchError } from '../../support/match-error.ts'
import { alteredJobs, jobs } from './arbitraries.ts'
import {
  createAdapter,
  createModelRef,
  createScoreRequest,
  createTempDirectory,
  createFakeInterpreter,
  TOKEN,
  createTrainRequest,
} from './worker-fixture.ts'

const cleanups = []
let interpreter, worker, allowedDirectory
beforeAll(async () => {
  interpreter = await createFakeInterpreter((cleanup) => cleanups.unshift(cleanup))
  mkdirSync((allowedDirectory = join(interpreter.directory, 'allowed')))
  writeFileSync(join(allowedDirectory, 'config.json'), '{}')
  worker = await interpreter.startRemoteWorker({ models: ['some/model', allowedDirectory] })
})
afterAll(async () => {
  for (const cleanup of cleanups) await cleanup()
})

async function sendRequest(method, path, body, token = TOKEN) {
  const response = await fetch(worker.url + path, {
    method,
    body,
    headers: token ? { authorization: `Bearer ${token}` } : {},
  })
  return { status: response.status, text: await response.text() }
}
const submitJob = (body) => sendRequest('PUT', `/v1/jobs/${hash('sha256', body)}`, body)

/** Sends only a request's headers, so that no large body has to be allocated. */
function sendHeadersOnly(path, bytes, token = TOKEN) {
  const socket = connect(worker.port, '127.0.0.1').setEncoding('utf8')
  onTestFinished(() => void socket.destroy())
  socket.write(
    `PUT ${path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer ${token}\r\nContent-Length: ${bytes}\r\n\r\n`,
  )
  let received = ''
  socket.on('data', (text) => (received += text))
  return { socket, getReceivedText: () => received }
}
const UNKNOWN_ID = 'b'.repeat(64)
const POLL_OPTIONS = { timeout: 30_000, interval: 10 }

test('every published route is served, and only with the token', async () => {
  for (const [template, { parameters: _, ...methods }] of Object.entries(openApiDocument.paths)) {
    const path = template.replace(/\{(id|digest)\}/, UNKNOWN_ID).replace('{file}', 'adapter_config.json')
    for (const [method, { responses }] of Object.entries(methods)) {
      for (const token of ['', 'wrong', TOKEN.slice(0, -1), `${TOKEN}x`, 'é']) {
        expect((await sendRequest(method, path, undefined, token)).status).toBe(401)
      }
      const { status, text } = await sendRequest(method, path)
      expect(Object.keys(responses).filter((code) => code !== '401')).toContain(String(status))
      expect(text).not.toBe('404: Not Found')
    }
  }
})

test('an invalid or missing token is an error that names CLAIMCHECK_TOKEN', async () => {
  await expect(createRemoteWorker(worker.url, 'wrong').identify()).rejects.toEqual(
    matchError('HTTP_ERROR', /401.*CLAIMCHECK_TOKEN/),
  )
  await expect(createRemoteWorker(worker.url, undefined).identify()).rejects.toEqual(
    matchError('INVALID_AUTH_TOKEN', 'CLAIMCHECK_TOKEN'),
  )
})

test('the token is not logged, even from a header that cannot be parsed', async () => {
  await expect
    .poll(sendHeadersOnly(`/v1/jobs/${UNKNOWN_ID}`, 0, `${TOKEN}\0`).getReceivedText, POLL_OPTIONS)
    .toContain(' 400 ')
  await worker.backend.identify()
  expect(worker.output.join('')).not.toContain(TOKEN)
})

test.runIf(process.platform === 'linux')(
  "the token is not in the worker's command line or environment",
  () => {
    const readProcFile = (file) => readFileSync(`/proc/${interpreter.listPids('start')[0]}/${file}`, 'utf8')
    expect(readProcFile('cmdline')).toContain('claimcheck_worker')
    expect(readProcFile('cmdline') + readProcFile('environ')).not.toContain(TOKEN)
  },
)

test('only the models that the operator named are served', async () => {
  const score = (model) => worker.backend.score(createScoreRequest({ model }))
  expect(await score((await resolveModel({ name: allowedDirectory }, '.')).ref)).toHaveLength(1)
  for (const name of [
    'other/model',
    interpreter.directory,
    `${allowedDirectory}/..`,
    `${allowedDirectory}-too`,
    '..',
    '',
    '\0',
  ]) {
    await expect(score(createModelRef(name))).rejects.toMatchObject({ status: 403 })
  }
  await expect(score({ name: 'some/model', revision: '../main' })).rejects.toMatchObject({ status: 403 })
})

test("a model directory is served only while its files match the client's copy", async () => {
  const files = [
    'model.safetensors',
    'módel-2.safetensors',
    'model.safetensors.index.json',
    'a.gguf',
    'chat_template.jinja',
    'pytorch_model.bin',
    'generation_config.json',
    'tokenizer.json',
    'special_tokens_map.json',
  ]
  for (const file of files) writeFileSync(join(allowedDirectory, file), 'ours')
  const { ref: model } = await resolveModel({ name: allowedDirectory }, '.')
  writeFileSync(join(allowedDirectory, 'README.md'), 'It changes no number.')
  expect(await worker.backend.score(createScoreRequest({ model }))).toHaveLength(1)

  writeFileSync(join(allowedDirectory, 'model.safetensors'), 'theirs')
  await expect(worker.backend.score(createScoreRequest({ model }))).rejects.toEqual(
    matchError('WORKER_JOB_FAILED', allowedDirectory),
  )
  await expect(worker.backend.train(createTrainRequest({ model }), createTempDirectory())).rejects.toEqual(
    matchError('WORKER_JOB_FAILED', allowedDirectory),
  )
})

test("a download returns only an adapter's two files", async () => {
  const adapter = await createAdapter('weights')
  await worker.backend.score(createScoreRequest({ adapter }))
  const downloadFile = (file) => sendRequest('GET', `/v1/adapters/${adapter.digest}/${file}`)
  expect((await downloadFile('adapter_model.safetensors')).text).toBe('weights')
  // This path resolves to the fake engine's log, outside the worker's home directory.
  expect((await downloadFile(encodeURIComponent('../../../../log'))).status).toBe(404)
})

test('a misnamed, malformed or oversized upload is rejected, and leaves no files', async () => {
  const before = readdirSync(interpreter.directory, { recursive: true })
  const form = new FormData()
  form.append('../../stray', new Blob(['{}']), '../../stray')
  for (const body of [form, new FormData(), 'text']) {
    expect((await sendRequest('PUT', `/v1/adapters/${UNKNOWN_ID}`, body)).status).toBe(400)
  }
  for (const config of [{ r: 1e9 }, { rank_pattern: { q_proj: 1e9 } }, { notes: 'x'.repeat(2 ** 20) }]) {
    const adapter = await createAdapter('weights', config)
    await expect(worker.backend.score(createScoreRequest({ adapter }))).rejects.toEqual(
      matchError('HTTP_ERROR', /413.*(4,096|1,048,576)/),
    )
  }
  expect(readdirSync(interpreter.directory, { recursive: true })).toEqual(before)
})

test('an oversized body is rejected from its Content-Length header', async () => {
  await expect
    .poll(sendHeadersOnly(`/v1/jobs/${UNKNOWN_ID}`, 2 ** 28 + 1).getReceivedText, POLL_OPTIONS)
    .toMatch(/413.*268,435,456/s)
  await expect
    .poll(sendHeadersOnly(`/v1/adapters/${UNKNOWN_ID}`, 2 ** 40).getReceivedText, POLL_OPTIONS)
    .toMatch(/413.*8,589/s)
})

test('a sequence, a job or a rank that exceeds its limit is rejected', async () => {
  const createItems = (length, targets) =>
    targets.map((token) => ({ context: Array(length).fill(1), target: [token] }))
  expect(await worker.backend.score(createScoreRequest({ items: createItems(2 ** 18, [1]) }))).toHaveLength(1)
  const prompt = { tokens: [1], maxTokens: 2 ** 17, minTokens: 0, temperature: 0, seed: 0 }
  const oversizedCalls = [
    [
      () => worker.backend.score(createScoreRequest({ items: createItems(2 ** 18 + 1, [1]) })),
      /413.*262,145/,
    ],
    [
      () => worker.backend.generate({ ...createScoreRequest(), prompts: Array(2048).fill(prompt), stop: [] }),
      /413.*268,435,456/,
    ],
    [
      () =>
        worker.backend.train(
          createTrainRequest({ lora: { ...createTrainRequest().lora, rank: 4097 } }),
          createTempDirectory(),
        ),
      /413.*4,097/,
    ],
  ]
  for (const [call, reason] of oversizedCalls)
    await expect(call()).rejects.toEqual(matchError('HTTP_ERROR', reason))
})

test('a full queue returns Retry-After, and accepts jobs again once its clients disconnect', async () => {
  const senders = [1, 2, 3, 4, 5].map(() => sendHeadersOnly(`/v1/jobs/${UNKNOWN_ID}`, 2 ** 28))
  const getReceivedText = () => senders.map((sender) => sender.getReceivedText()).join('')
  await expect.poll(getReceivedText, POLL_OPTIONS).toMatch(/429.*Retry-After: 10/s)
  expect((await submitJob('{}')).status).toBe(429)
  for (const { socket } of senders) socket.destroy()
  await expect.poll(async () => (await submitJob('{}')).status, POLL_OPTIONS).toBe(400)
})

test.each([
  ['truncated', '{"kind": "sco'],
  ['not UTF-8', Buffer.from([0xff, 0xfe, 0xfd])],
  ['nested too deeply', '['.repeat(100_000)],
])('a body that is %s is rejected', async (_, body) => {
  expect(await submitJob(body)).toMatchObject({ status: 400, text: expect.stringContaining('JSON') })
})

test('a body that is a JSON array is rejected', async () => {
  expect(await submitJob('[]')).toMatchObject({
    status: 400,
    text: expect.stringContaining('should be an object'),
  })
})

test("a non-finite number, and an id that is not the body's hash, are rejected", async () => {
  const job = {
    kind: 'score',
    model: createModelRef('some/model'),
    adapter: null,
    batch: { segments: [], reads: [] },
  }
  const body = JSON.stringify({ ...job, endOfTurn: 0, temperature: 7 })
  expect((await submitJob(body)).status).toBe(200)
  expect((await sendRequest('PUT', `/v1/jobs/${UNKNOWN_ID}`, body)).status).toBe(400)
  for (const number of ['NaN', 'Infinity', '1e999', '9'.repeat(400)]) {
    expect((await submitJob(body.replace('7', number))).text).toMatch(/job\.temperature: .* finite number/)
  }
})

test("the worker's job validation agrees with the protocol's schema", async () => {
  const expectAccepted = async (job) => void expect((await submitJob(JSON.stringify(job))).status).toBe(200)
  await fc.assert(fc.property(jobs, expectAccepted), { seed: 1, numRuns: 40 })

  const expectSameValidity = async (job) => {
    const { status, text } = await submitJob(JSON.stringify(job))
    expect(status).toBeLessThan(500)
    const violatesSchema = status === 400 && !/parent\.$|ascend\.$/.test(text)
    expect(violatesSchema, text).toBe(!jobSchema.safeParse(job).success)
  }
  await fc.assert(fc.property(alteredJobs, expectSameValidity), { seed: 1, numRuns: 400 })
})
