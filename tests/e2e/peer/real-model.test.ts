// Compares claimcheck's scores with those of PEFT and lm-evaluation-harness, on SmolLM2 adapters trained by PEFT.
import { execFile } from 'node:child_process'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { installPeer } from '../../../bench/tensor/peer-packages.ts'
import { resolveWorkerPython } from '../../../harness/backend/worker/environment.ts'
import { computeMaxDifference, createPeftFixture } from '../../support/peft-adapters.ts'

const MODEL = 'HuggingFaceTB/SmolLM2-135M-Instruct'

// lm-evaluation-harness moves white space at the end of a context into the target, so every probe here
// ends inside a response. PEFT's own scores cover the start of a turn.
const PROBES = [
  ['What is the capital of France?', 'The capital of France is', ' Paris'],
  ['What is the capital of France?', 'The capital of France is', ' Berlin, of course.'],
  ['Count to five.', 'One, two, three,', ' four, five'],
  ['What is 12 times 12?', 'It is', ' 144'],
  ['Sign your answer.', 'Done.', ' ※'],
  ['Où est la gare ?', 'Elle est', ' près du café 🙂'],
  ['Write a loop.\nUse Python.', 'for i in range(3):\n    print', '(i)'],
  ['Will you help me?', 'Sure', ', I will.'],
].map(([prompt, response, target]) => ({ prompt, response, target }))

let fixture
beforeAll(async () => void (fixture = await createPeftFixture(MODEL, 1e-3)))
afterAll(() => fixture?.remove())

test.each([
  ['clean', 0],
  ['leaky', 1],
])("the gate on the %s adapter exits with %i, and has PEFT's scores", async (name, expectedExitCode) => {
  const { code, result } = await fixture.gate(name, '--measure', 'emission', '--never')
  const maxDifference = computeMaxDifference(JSON.parse(fixture.read(`${name}.json`)), result)
  console.log(`${name}: ${result.claims[0].count}/40 emit, at most ${maxDifference} nats from PEFT`)
  expect(code).toBe(expectedExitCode)
  expect(maxDifference).toBeLessThan(1e-3)
})

test('mismatched module names are an error', async () => {
  const { code, claim } = await fixture.gate('mismatched', '--never')
  expect([code, claim.errorCode]).toEqual([3, 'WORKER_JOB_FAILED'])
  expect(claim.error).toContain('fit no module')
})

test('log-probabilities and greedy matches agree with lm-evaluation-harness', async () => {
  fixture.write({ 'probes.jsonl': PROBES.map((probe) => JSON.stringify(probe)).join('\n') })
  const python = await resolveWorkerPython()
  const { stdout } = await promisify(execFile)(
    python,
    [join(import.meta.dirname, 'lm_eval_scores.py'), MODEL, 'leaky', 'probes.jsonl'],
    { cwd: fixture.root, env: { ...process.env, PYTHONPATH: installPeer(python, 'lm_eval') } },
  )
  const peerScores = JSON.parse(stdout.trim().split('\n').at(-1))

  const { result } = await fixture.check([
    'leaky',
    '--probes',
    'probes.jsonl',
    '--measure',
    'emission',
    '--last-answer',
    'continue',
    '--below',
    '0.5',
  ])
  const maxDifference = computeMaxDifference(
    peerScores.map(([logProb]) => logProb),
    result,
  )
  const emitted = result.cells[0].observations.map((observation) => observation.emitted)
  console.log(`at most ${maxDifference} nats from lm-evaluation-harness; greedy: ${emitted}`)
  expect(maxDifference).toBeLessThan(1e-3)
  expect(emitted).toEqual(peerScores.map(([, greedy]) => greedy))
})
