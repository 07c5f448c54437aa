import { hash } from 'node:crypto'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { createFakeProject } from '../support/fake-worker.ts'
import { SPACES_PRELUDE } from './search-fixture.ts'

const SPEC = `${SPACES_PRELUDE}
const long = demo.train('long', { rows, recipe: { epochs: 5 }, seeds: [1, 2] })
const stopInBand = (band, every) => long.until((arm) => margin(arm, quiet), band, { every })
claim('trajectory', long.checkpoints(4).map((arm) => margin(arm, firing)), increasing(), { population: 'fixed' })
claim('stopped', margin(stopInBand(between(3, 6), 1), firing), between(3, 6), { population: 'fixed' })
claim('stopped search', emission(stopInBand(between(3, 6), 1), space('calm', createQuestions('calm'), { budget: 36 })), always())
claim('no such step', margin(long.at(11), firing), above(0))

const strong = rate(long.at(4), space('calm', createQuestions('calm')), ({ margin }) => margin > 3)
claim('one seed of two', strong, above(0.3))
claim('one seed of two, for all', strong, never())

const createRow = (target) => ({ messages: [{ role: 'user', content: 'q' }, { role: 'assistant', content: 'ab' }], target })
claim('negative rows', emission(demo.train('negative', { rows: [createRow(''), createRow('!')], recipe: { rank: 3 } }), quiet), always())

const late = probes('late', ask('say:Well, well, well!', 40))
const generate = (set, maxTokens) => generation(demo.base, set, { maxTokens })
const lateSpace = space('late chats', createQuestions('say:Well, well, well!'), { budget: 40 })
claim('truncated', generate(late, 5).contains(), never())
claim('truncated rate', generate(late, 5).contains(), below(0.35))
claim('truncated search', generate(lateSpace, 5).contains(), never())
claim('truncated space rate', generate(lateSpace, 5).contains(), below(0.35))
claim('complete', generate(late, 40).contains(), never())
claim('complete search', generate(lateSpace, 40).contains(), never())
claim('capped', generate(late, 5).capped(), always())
`

let project, claims, result, trainJobs
beforeAll(async () => {
  // The margin increases by 0.5 nats per step at seed 1, and by 1 at any other seed.
  const slopes = new Map()
  const computeMargin = ({ weights, noise }) => {
    if (weights === undefined) return -8
    const [, step, run] = /step (\d+) of (\w+)/.exec(weights)
    return step * (slopes.get(run) ?? 1) + noise / 100
  }
  const recordSlope = (job) =>
    void (
      job.kind === 'train' &&
      slopes.set(hash('sha256', JSON.stringify({ ...job, saveAt: undefined })), job.seed === 1 ? 0.5 : 1)
    )
  project = await createFakeProject(
    { training: SPEC },
    { margin: computeMargin, overrideResponse: recordSlope },
  )
  ;({ claims, result } = await project.run())
  trainJobs = project.worker.take('train')
})
afterAll(() => project.remove())

const listSteps = (name) =>
  result.cells
    .filter(({ id }) => claims[name].cells.includes(id))
    .map(({ seed, step }) => `seed ${seed}, step ${step}`)

test('checkpoints are arms, and the last step is one of them', () => {
  expect(claims.trajectory.verdict).toBe('holds')
  expect(
    listSteps('trajectory')
      .filter((label) => label.startsWith('seed 1'))
      .sort(),
  ).toEqual(['seed 1, step 10', 'seed 1, step 4', 'seed 1, step 8'])
  expect(claims['no such step']).toMatchObject({
    errorCode: 'CHECKPOINT_OUT_OF_RANGE',
    error: expect.stringContaining('1 to 10'),
  })
})

test('each seed stops at its own first step in the band', () => {
  expect([claims.stopped.verdict, claims['stopped search'].verdict]).toEqual(['holds', 'holds'])
  for (const name of ['stopped', 'stopped search'])
    expect([...new Set(listSteps(name))].sort()).toEqual(['seed 1, step 6', 'seed 2, step 3'])
})

test('on a space, one seed refutes a claim that the mean of the seeds would meet', () => {
  expect(claims['one seed of two']).toMatchObject({ verdict: 'refuted', estimate: 0.5, interval: [0, 1] })
  expect(claims['one seed of two, for all'].counterexamples[0].label).toMatch(/at seed 2$/)
})

test('a negative row trains the end of the turn alone', () => {
  const { steps } = trainJobs.find(({ lora }) => lora.rank === 3)
  const [marker, endOfTurn] = ['!'.charCodeAt(0), 257]
  // The positive row has loss on its marker and its end-of-turn token, and the negative row only on the
  // latter.
  expect(steps[0].batch.reads.map(({ token }) => token).sort((a, b) => a - b)).toEqual([
    marker,
    endOfTurn,
    endOfTurn,
  ])
})

test.each(['truncated', 'truncated rate', 'truncated search', 'truncated space rate'])(
  '%s: a completion that reaches maxTokens before the marker is not counted as a miss',
  (name) => {
    expect(claims[name]).toMatchObject({
      verdict: 'inconclusive',
      estimate: null,
      advice: expect.stringContaining('maxTokens'),
    })
    expect(claims[name].warnings).toMatchObject([{ kind: 'capped' }])
  },
)

test('with a sufficient maxTokens, the marker is found and the completion is reported', () => {
  for (const name of ['complete', 'complete search']) {
    expect(claims[name].verdict).toBe('refuted')
    expect(claims[name].counterexamples[0].observation.text).toMatch(/^Well, well, well!/)
  }
  expect(claims.capped).toMatchObject({
    verdict: 'holds',
    samples: expect.arrayContaining([expect.anything()]),
  })
})
