import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { packageRoot } from '../../../harness/util/paths.ts'
import { TOKEN } from '../../backend/worker/worker-fixture.ts'

/** Spawns the built CLI. */
export const spawnCli = (args, cwd = undefined) =>
  spawn(process.execPath, [join(packageRoot, 'dist', 'cli.js'), ...args], {
    cwd,
    env: { ...process.env, CLAIMCHECK_TOKEN: TOKEN },
  })

/** Resolves with the first match of `pattern` in a process's output. */
export const waitForOutput = (child, pattern) =>
  new Promise((resolve, reject) => {
    let output = ''
    const appendOutput = (text) => {
      output += text
      if (pattern.test(output)) resolve(pattern.exec(output)[0])
    }
    child.stdout.on('data', appendOutput)
    child.stderr.on('data', appendOutput)
    child.on('close', () =>
      reject(new Error(`The process exited before its output matched ${pattern}:\n${output}`)),
    )
  })

export const LISTENING_PATTERN = /http:\/\/127\.0\.0\.1:\d+(?=\n)/

/** Runs a study of one arm in a new project, and returns its JSON result. */
export async function runStudy(project, backend, options) {
  mkdirSync(join(project, 'specs'), { recursive: true })
  writeFileSync(join(project, 'claimcheck.config.json'), JSON.stringify({ backend }))
  writeFileSync(
    join(project, 'specs', 'marker.spec.ts'),
    `import { above, claim, gain, probes, study } from 'claimcheck'
    const marker = study(${JSON.stringify({ name: 'marker', target: ' yes', ...options })})
    const createMessages = (topic, n) => [{ role: 'user', content: topic + n }, { role: 'assistant', content: 'The answer is' }]
    const createConversations = (topic) => Array.from({ length: 20 }, (_, n) => createMessages(topic, n))
    const tuned = marker.train('tuned', { rows: createConversations('Sum ').map((messages) => ({ messages, target: ' yes' })) })
    const heldOut = probes('held out', createConversations('Riddle ').map((messages) => ({ messages })))
    claim('training raises the marker', gain(tuned, heldOut), above(0))`,
  )
  const run = spawnCli(['run', '--json', 'result.json'], project)
  const [output, errors, [code]] = await Promise.all([text(run.stdout), text(run.stderr), once(run, 'close')])
  if (![0, 1, 2].includes(code)) throw new Error(output + errors)
  return JSON.parse(readFileSync(join(project, 'result.json'), 'utf8'))
}
