import { execFile, spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { resolveWorkerPython } from '../../../harness/backend/worker/environment.ts'
import { getUserCacheDirectory } from '../../../harness/util/paths.ts'

const execFileAsync = promisify(execFile)
const [LLAMA_CPP_DIRECTORY, GGUF_DIRECTORY] = ['llama.cpp-9222', 'gguf-0.19.0'].map((name) =>
  join(getUserCacheDirectory(), 'claimcheck', name),
)

/** Installs llama.cpp from conda-forge and its `gguf` package from PyPI into the user's cache, unless already there. */
export async function installLlamaCpp() {
  const commands = [
    [
      LLAMA_CPP_DIRECTORY,
      'micromamba',
      'create',
      '-y',
      '-q',
      '-p',
      LLAMA_CPP_DIRECTORY,
      '--override-channels',
      '-c',
      'conda-forge',
      'llama.cpp=9222=cpu*',
    ],
    [
      GGUF_DIRECTORY,
      await resolveWorkerPython(),
      '-m',
      'pip',
      'install',
      '-q',
      '--no-deps',
      '--upgrade',
      '--target',
      GGUF_DIRECTORY,
      'gguf==0.19.0',
    ],
  ]
  for (const [directory, program, ...args] of commands) {
    if (existsSync(join(directory, 'installed'))) continue
    await execFileAsync(program, args).catch((error) => {
      throw error.code === 'ENOENT' ? new Error(`These tests need ${program} on the PATH.`) : error
    })
    writeFileSync(join(directory, 'installed'), '')
  }
}

export async function toGguf(model, outputPath, adapter?) {
  const args = [join(import.meta.dirname, 'to_gguf.py'), model, outputPath, ...(adapter ? [adapter] : [])]
  await execFileAsync(await resolveWorkerPython(), args, {
    env: { ...process.env, PYTHONPATH: GGUF_DIRECTORY },
  })
  return outputPath
}

export const quantiseGguf = (inputPath, outputPath, type) =>
  execFileAsync(join(LLAMA_CPP_DIRECTORY, 'bin', 'llama-quantize'), [inputPath, outputPath, type, '1']).then(
    () => outputPath,
  )

/** Starts llama-server with a float32 KV cache, so that only its arithmetic differs from the worker's. */
export async function startLlamaServer(registerCleanup, { model, loras = [], args = [], cwd, port = 0 }) {
  const settings = [
    '--host',
    '127.0.0.1',
    '--port',
    port,
    '--offline',
    '-t',
    1,
    '-c',
    512,
    '-ctk',
    'f32',
    '-ctv',
    'f32',
    '-fa',
    'off',
  ]
  const adapters = loras.length > 0 ? ['--lora', loras.join()] : []
  const child = spawn(
    join(LLAMA_CPP_DIRECTORY, 'bin', 'llama-server'),
    ['-m', model, ...adapters, ...settings, ...args].map(String),
    { cwd },
  )
  const closed = once(child, 'close')
  const stop = () => (child.kill('SIGKILL'), closed)
  registerCleanup(stop)
  let log = ''
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (log += text))
  let match
  while (!(match = /listening on (http:\S+:(\d+))\n/.exec(log))) {
    if (child.exitCode !== null || child.signalCode)
      throw new Error(`llama-server exited before listening:\n${log}`)
    await sleep(50)
  }
  return { url: match[1], port: match[2], stop }
}
