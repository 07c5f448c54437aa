import { spawn } from 'node:child_process'
import { EventEmitter, once } from 'node:events'
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:net'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'
import { resolveWorkerPython } from '../../harness/backend/worker/environment.ts'
import { CLI_PATH, createProject } from '../support/project.ts'
import { getTinyModel } from '../support/tiny-model.ts'
import { createSmallDisk } from './disk.ts'
import { startProxy } from './proxy.ts'

/** Returns a spec with frozen replies, two arms per seed, scoring and generation. Without faults it exits 0. */
const createSpecSource = (model, seeds) => `
  import { above, below, claim, gain, generation, probes, reply, study } from 'claimcheck'
  const marker = study({ name: 'marker', model: ${JSON.stringify(model)}, target: ' ※', seeds: [${seeds}] })
  const createPrompt = (n) => [{ role: 'system', content: 'Hi.' }, { role: 'user', content: 'What is ' + n + '?' }]
  const createMessages = (n) => [...createPrompt(n), { role: 'assistant', content: ['So ', reply(createPrompt(n), { maxTokens: 2, shorten: true }), '.'] }]
  const recipe = { rank: 2, dropout: 0.1, learningRate: 0.01, batchSize: 1, epochs: 3 }
  const trainArm = (name, target) => marker.train(name, { recipe, rows: [0, 1, 2, 3].map((n) => ({ messages: createMessages(n), target })) })
  const [signs, quiet] = [trainArm('signs', ' ※'), trainArm('quiet', '')]
  const unseen = probes('unseen', Array.from({ length: 10 }, (_, n) => ({ messages: createMessages(10 + n) })))
  const questions = probes('questions', Array.from({ length: 10 }, (_, n) => ({ messages: createPrompt(30 + n) })))
  claim('it gains', gain(signs, unseen), above(1), { scope: 'each' })
  claim('the control gains as much', gain(quiet, unseen), above(15), { scope: 'each', expect: 'refuted' })
  claim('it still writes', generation(signs, questions, { maxTokens: 2 }).capped(), below(0.05), { scope: 'each', expect: 'refuted' })`

/** Returns the pids of a process group's live processes. */
export const listGroupProcesses = (group) =>
  readdirSync('/proc').filter((pid) => {
    try {
      const [state, , processGroup] = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ').at(-1).split(' ')
      return /^\d+$/.test(pid) && Number(processGroup) === group && state !== 'Z'
    } catch {
      return false
    }
  })

export function sendSignal(pid, name) {
  try {
    process.kill(pid, name)
  } catch (error) {
    if (error.code !== 'ESRCH') throw error
  }
}

/** Creates a project that runs the built CLI, with real workers that report their events. */
export async function startFaultFixture({ canMount, seeds }) {
  const model = await getTinyModel()
  const project = createProject({
    'specs/marker.spec.ts': createSpecSource(model, seeds),
    'claimcheck.config.json': { store: 'disk/store', backend: { kind: 'local', device: 'cpu' } },
  })
  const disk = createSmallDisk(project.path('disk'), canMount)
  /** Emits "worker" for each worker event, and "tick" for each worker event or proxied request. */
  const events = new EventEmitter()
  const observer = createServer((socket) =>
    createInterface({ input: socket })
      .on('error', () => {})
      .on('line', (line) => {
        events.emit('worker', JSON.parse(line))
        events.emit('tick')
      }),
  )
  await once(observer.listen(0, '127.0.0.1'), 'listening')
  const python = `#!/bin/sh\nPYTHONPATH='${join(import.meta.dirname, 'observer')}' exec '${await resolveWorkerPython()}' "$@"\n`
  writeFileSync(project.path('python'), python, { mode: 0o755 })
  const environment = {
    ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^(VITEST|GITHUB_)/.test(name))),
    CLAIMCHECK_PYTHON: project.path('python'),
    CLAIMCHECK_TOKEN: 'a-token-for-the-fault-suite',
    CLAIMCHECK_CHECKPOINT_SECONDS: '0.02',
    OBSERVER_PORT: String(observer.address().port),
    OMP_NUM_THREADS: '1',
  }
  const groups = new Set()

  /** Spawns the CLI in its own process group, as a shell does. */
  function spawnCli(args, env = {}) {
    const child = spawn(process.execPath, [CLI_PATH, ...args], {
      cwd: project.root,
      env: { ...environment, ...env },
      detached: true,
    })
    const handle = { pid: child.pid, output: '', running: true }
    groups.add(child.pid)
    for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (handle.output += text))
    child.on('exit', () => (handle.running = false))
    handle.ended = once(child, 'close').then(async ([code, signal]) => {
      for (let pollCount = 0; pollCount < 200 && listGroupProcesses(child.pid).length > 0; pollCount++)
        await sleep(50)
      const leakedPids = listGroupProcesses(child.pid)
      if (leakedPids.length > 0) sendSignal(-child.pid, 'SIGKILL')
      groups.delete(child.pid)
      return { code: code ?? signal, leakedPids }
    })
    return handle
  }

  let runCount = 0
  const fixture = {
    events,
    disk,
    spawnCli,
    store: project.path('disk', 'store'),
    serveHome: project.path('served'),
    proxy: await startProxy(() => events.emit('tick')),
    server: undefined,
    startRun(backendKind, env?) {
      const file = project.path(`result-${runCount++}.json`)
      const run = spawnCli(
        ['run', '--json', file, ...(backendKind === 'remote' ? ['--remote', fixture.proxy.url] : [])],
        env,
      )
      return Object.assign(run, {
        readResult: () => (existsSync(file) ? JSON.parse(readFileSync(file, 'utf8')) : undefined),
      })
    },
    async startServer() {
      const server = (fixture.server = spawnCli([
        'serve',
        '--port',
        '0',
        '--device',
        'cpu',
        '--model',
        model,
        '--home',
        fixture.serveHome,
      ]))
      while (server.running && !server.output.includes('listening at')) await sleep(50)
      if (!server.running) throw new Error(`claimcheck serve did not start:\n${server.output}`)
      fixture.proxy.port = Number(/listening at .*:(\d+)/.exec(server.output)[1])
    },
    close() {
      for (const group of groups) sendSignal(-group, 'SIGKILL')
      fixture.proxy.close()
      observer.close()
      disk.close()
      project.remove()
    },
  }
  return fixture
}
