import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { onTestFinished } from 'vitest'
import { computeAdapterDigest } from '../../../harness/util/adapter-digest.ts'
import { resolveWorkerPython } from '../../../harness/backend/worker/environment.ts'
import { createLocalWorker } from '../../../harness/backend/worker/local.ts'
import { startWorker } from '../../../harness/backend/worker/process.ts'
import { createRemoteWorker } from '../../../harness/backend/worker/remote.ts'

export const TOKEN = 'a-token-for-the-tests'

export function createTempDirectory(registerCleanup = onTestFinished) {
  const directory = mkdtempSync(join(tmpdir(), 'claimcheck-'))
  registerCleanup(() => rmSync(directory, { recursive: true, force: true }))
  return directory
}

/** Creates a Python wrapper that loads the fake engine, with functions that read that engine's event log. */
export async function createFakeInterpreter(registerCleanup = onTestFinished) {
  const directory = createTempDirectory(registerCleanup)
  const [python, log, home] = ['python', 'log', 'home'].map((name) => join(directory, name))
  const environment = `PYTHONPATH='${join(import.meta.dirname, 'fake-engine')}' FAKE_ENGINE_LOG='${log}'`
  writeFileSync(python, `#!/bin/sh\n${environment} exec '${await resolveWorkerPython()}' "$@"\n`, {
    mode: 0o755,
  })
  writeFileSync(log, '')
  const readEvents = (name) =>
    readFileSync(log, 'utf8')
      .split('\n')
      .filter(Boolean)
      .map((line) => JSON.parse(line))
      .filter(({ event }) => event === name)
  const listPids = (name) => readEvents(name).map(({ pid }) => pid)
  const createLocalBackend = () => {
    const backend = createLocalWorker({ kind: 'local', python, device: 'cpu', precision: 'float32' }, home)
    registerCleanup(() => backend.close())
    return backend
  }
  const startRemoteWorker = async (settings = {}) => {
    const output = []
    const defaults = { host: '127.0.0.1', port: 0, token: TOKEN, device: 'cpu', precision: 'float32' }
    const log = { write: (text) => output.push(text) }
    const process = startWorker(python, { ...defaults, home, models: [], ...settings }, log)
    registerCleanup(() => process.kill())
    const port = await process.port
    const url = `http://127.0.0.1:${port}`
    return { process, port, url, output, backend: createRemoteWorker(url, TOKEN) }
  }
  return { directory, python, home, readEvents, listPids, createLocalBackend, startRemoteWorker }
}

/** Starts an HTTP server on loopback until the test finishes, and returns its URL. */
export async function startHttpServer(handleRequest) {
  const server = createServer(handleRequest)
  await new Promise((resolve) => server.listen(0, '127.0.0.1', resolve))
  onTestFinished(() => void server.close().closeAllConnections())
  return `http://127.0.0.1:${server.address().port}`
}

export const createModelRef = (name) => ({ name, revision: 'a'.repeat(40) })

export const createScoreRequest = (overrides = {}) => ({
  model: createModelRef('some/model'),
  items: [{ context: [1, 2], target: [3] }],
  endOfTurn: 2,
  temperature: 1,
  ...overrides,
})

/** On the fake engine, each step takes `learningRate` seconds. */
export const createTrainRequest = ({ steps = 2, learningRate = 0, ...overrides } = {}) => ({
  model: createModelRef('some/model'),
  seed: 0,
  lora: { rank: 2, alpha: 4, rsLora: false, dropout: 0, modules: 'all-linear' },
  adamW: { betas: [0.9, 0.999], epsilon: 1e-8, weightDecay: 0, maxGradNorm: 1 },
  rows: [{ tokens: [1, 2, 3], lossAt: [2] }],
  steps: Array.from({ length: steps }, () => ({ rows: [0], learningRate })),
  saveAt: [steps],
  ...overrides,
})

export async function createAdapter(weights, config = {}) {
  const directory = join(createTempDirectory(), 'adapter')
  mkdirSync(directory)
  writeFileSync(join(directory, 'adapter_config.json'), JSON.stringify({ peft_type: 'LORA', ...config }))
  writeFileSync(join(directory, 'adapter_model.safetensors'), weights)
  return { directory, digest: await computeAdapterDigest(directory) }
}

export const listWeightFiles = (directory) =>
  existsSync(directory)
    ? readdirSync(directory, { recursive: true }).filter((file) => file.endsWith('.safetensors'))
    : []

export function isRunning(pid) {
  try {
    return process.kill(pid, 0)
  } catch {
    return false
  }
}
