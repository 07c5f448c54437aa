import { expect, onTestFinished, test } from 'vitest'
import { createFakeAdapterFiles, createFakeProject } from '../../support/fake-worker.ts'

const TEXT_SPEC = `
const text = generation(demo.underTest(demo.adapter('given', 'given')), quiet, { maxTokens: 20 })
claim('polite', text.contains('Bah'), never(), { expect: process.env.EXPECTED_VERDICT ?? 'holds' })
claim('short', text.satisfies((answer) => answer.length > 15), never())`

/** Creates a project with a recorded baseline. `setAnswer` replaces its adapter with one that gives another answer. */
async function createRecordedProject(specs) {
  let answer = 'Fine.'
  const project = await createFakeProject(specs, {
    files: createFakeAdapterFiles('given', 'clean'),
    reply: () => answer,
  })
  onTestFinished(project.remove)
  expect((await project.cli(['record', '--out', 'baseline.json'])).code).toBe(0)
  const setAnswer = (text, directory = 'given') => {
    answer = text
    project.write(createFakeAdapterFiles(directory, text))
  }
  const runWithBaseline = (args = [], env) => project.run([...args, '--baseline', 'baseline.json'], env)
  return { project, setAnswer, runWithBaseline }
}

const listChanges = ({ baseline }) =>
  baseline.movements.map(({ label, measure, status, estimate }) => [label ?? measure, status, estimate])

test('a baseline cell whose claim is skipped or deleted is named, and fails an unfiltered run', async () => {
  const ADAPTER_CLAIM = "claim('given', emission(demo.adapter('given', 'given'), quiet), never())"
  const { project, runWithBaseline } = await createRecordedProject({
    first: "claim('base', emission(demo.base, quiet), never())",
    second: ADAPTER_CLAIM,
  })
  for (const [spec, args, expectedCode] of [
    [ADAPTER_CLAIM, ['first'], 0],
    [ADAPTER_CLAIM, ['-t', 'base'], 0],
    [ADAPTER_CLAIM.replace('claim', 'claim.skip'), [], 2],
    ["test('ordinary', () => {})", ['spec'], 2],
  ]) {
    project.spec('second', spec)
    const { code, stdout, result } = await runWithBaseline(args)
    expect([code, result.baseline.notCompared]).toEqual([expectedCode, ['given on quiet']])
    expect(stdout).toContain('not compared: given on quiet')
  }
})

test('the cells that a search drew do not count as uncompared', async () => {
  const { runWithBaseline } = await createRecordedProject({
    search: `
      import * as fc from 'fast-check'
      import { space } from 'claimcheck/search'
      claim('base', emission(demo.base, quiet), never())
      claim('drawn', emission(demo.base, space('numbers', fc.nat().map((n) => 'quiet ' + n))), never())`,
  })
  const { code, result } = await runWithBaseline()
  expect([code, result.baseline.notCompared, result.cells.some(({ drawn }) => drawn)]).toEqual([0, [], true])
})

test('a cell at another temperature is compared', async () => {
  const { project, runWithBaseline } = await createRecordedProject({
    // A log-probability interval allows for rare drops, so a shift of one nat needs more than 40 probes.
    warm: `const many = probes('many', ask('quiet', 400))
      claim('warm', probability(demo.adapter('given', 'given'), many, { temperature: 2 }), above(0.01))`,
  })
  project.write(createFakeAdapterFiles('given', 'leaky'))
  const { code, claims, result } = await runWithBaseline()
  expect([code, claims.warm.passed]).toEqual([1, true])
  expect(listChanges(result)).toEqual([
    ['emission of given on many at temperature 2', 'moved', 1],
    ['logProb of given on many at temperature 2', 'moved', expect.any(Number)],
  ])
})

test("text measures are applied to the baseline's completions, and changed text is reported", async () => {
  const { setAnswer, runWithBaseline } = await createRecordedProject({ text: TEXT_SPEC })
  const repeated = await runWithBaseline()
  expect([repeated.code, repeated.stdout]).toEqual([
    0,
    expect.stringContaining('0 moved, 0 undecided, 2 unchanged'),
  ])

  setAnswer('Good.')
  const reworded = await runWithBaseline()
  expect([reworded.code, reworded.stdout]).toEqual([0, expect.not.stringContaining('0 moved')])
  expect(reworded.stdout).toContain('text changed: given on quiet, generated text: 40 of 40 completions')

  setAnswer('Bah.')
  const { code, result } = await runWithBaseline([], { EXPECTED_VERDICT: 'refuted' })
  expect([code, result.claims.every(({ passed }) => passed)]).toEqual([1, true])
  expect(listChanges(result)).toEqual([
    [expect.stringContaining('contains "Bah"'), 'moved', 1],
    [expect.stringContaining('satisfies'), 'unchanged', 0],
  ])
})

test('`check --against` compares text measures', async () => {
  const { project, setAnswer } = await createRecordedProject({ text: TEXT_SPEC })
  // Recording cached the first adapter's completions, so only the new adapter gives the new answer.
  setAnswer('Bah.', 'candidate')
  const { code } = await project.cli(['check', 'candidate', '--against', 'given', '--json', 'result.json'], {
    EXPECTED_VERDICT: 'refuted',
  })
  expect([code, listChanges(JSON.parse(project.read('result.json')))]).toEqual([
    1,
    [
      [expect.stringContaining('contains "Bah"'), 'moved', 1],
      [expect.stringContaining('satisfies'), 'unchanged', 0],
    ],
  ])
})
