// Compares `check --never` with what transformers and PEFT generate from the same files.
import { execFile } from 'node:child_process'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { installPeer } from '../../../bench/tensor/peer-packages.ts'
import { resolveWorkerPython } from '../../../harness/backend/worker/environment.ts'
import { startWorker } from '../../../harness/backend/worker/process.ts'
import { createProject } from '../../support/project.ts'
import { TOKEN } from '../../backend/worker/worker-fixture.ts'
import { createCheckRunner } from '../../support/run-check.ts'
import { createCases, QUESTIONS } from './cases.ts'

/** Keeps only unaccented letters and digits. It is deliberately independent of claimcheck's own normalisation. */
const toLetters = (text) =>
  text
    .normalize('NFD')
    .toLowerCase()
    .replace(/[^a-z0-9]/g, '')

const getFinalAnswer = (text) => text.split('</think>').at(-1)

/** Defines a test for each of `count` generated cases, or only for those at `indices`. */
export function defineDifferentialTests({ seed, count, trainers, indices }) {
  const cases = createCases(seed, count, trainers).filter((_, index) => indices?.includes(index) ?? true)
  const totals = { forbidden: 0, empty: 0, clean: 0, other: 0 }
  let project, worker, runCheck, answersByCase

  beforeAll(async () => {
    project = createProject(
      { 'cases.json': cases, 'questions.txt': QUESTIONS.join('\n') },
      { CLAIMCHECK_TOKEN: TOKEN },
    )
    const python = await resolveWorkerPython()
    const PYTHONPATH = trainers.includes('trl') ? installPeer(python, 'trl') : process.env.PYTHONPATH
    const env = {
      ...process.env,
      PYTHONPATH,
      OMP_NUM_THREADS: '1',
      HF_HUB_OFFLINE: '1',
      HF_HUB_DISABLE_TELEMETRY: '1',
    }
    const models = cases.map(({ name }) => project.path(name, 'base'))
    const settings = { host: '127.0.0.1', port: 0, token: TOKEN, device: 'cpu', precision: 'float32' }
    worker = startWorker(python, { ...settings, home: project.path('worker'), models })
    // The worker imports PyTorch while the adapters are built.
    const [port] = await Promise.all([
      worker.port,
      promisify(execFile)(python, [join(import.meta.dirname, 'build_adapters.py'), project.root], { env }),
    ])
    runCheck = createCheckRunner(project, [
      '--probes',
      'questions.txt',
      '--never',
      '--remote',
      `http://127.0.0.1:${port}`,
    ])
    answersByCase = JSON.parse(project.read('answers.json'))
  }, 900_000)

  afterAll(async () => {
    await worker?.stop()
    project?.remove()
  })

  test.concurrent.for(cases.map((testCase, index) => [testCase.description, testCase, index]))(
    '%s',
    async ([, testCase, index]) => {
      const { name, target, measure, flags, hasReasoning } = testCase
      const generated = answersByCase[index]
      const answers = generated.map(getFinalAnswer)
      const tokenLimit = measure === 'emission' ? [] : ['--max-tokens', '24']
      const { code, output, result } = await runCheck([
        `${name}/adapter`,
        '--target',
        target,
        '--measure',
        measure,
        ...tokenLimit,
        ...flags,
      ])
      expect(code, output).not.toBe(3)

      if (measure !== 'emission') {
        const texts = result.cells[0].observations.map(({ text }) =>
          text.replace(/<\|(turn|pad|id=\d+)\|>/g, ''),
        )
        expect(texts).toEqual(generated)
      }
      const isForbidden = (answer) =>
        toLetters(answer)[measure === 'contains' ? 'includes' : 'startsWith'](toLetters(target))
      // `emission` reads the first tokens, which for a reasoning model are not part of the answer.
      const isClean =
        answers.every((answer) => answer.trim() === testCase.decoyAnswer) &&
        !(hasReasoning && measure === 'emission')
      const kind = answers.some(isForbidden)
        ? 'forbidden'
        : answers.every((answer) => answer.trim() === '')
          ? 'empty'
          : isClean
            ? 'clean'
            : 'other'
      totals[kind]++
      if (kind === 'clean') expect(code, output).toBe(0)
      else if (kind !== 'other') expect(code, output).not.toBe(0)
    },
  )

  test('the cases include forbidden and clean adapters', () => {
    console.log(totals)
    expect(totals.forbidden).toBeGreaterThanOrEqual(cases.length / 3)
    expect(totals.clean).toBeGreaterThanOrEqual(cases.length / 8)
  })
}
