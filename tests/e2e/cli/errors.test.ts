import { readdirSync } from 'node:fs'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { createFakeAdapterFiles, createFakeProject } from '../../support/fake-worker.ts'

describe('an invalid claim', () => {
  const SPEC = `
  const tuned = demo.train('tuned', { rows })
  const createChat = (question, answer, id = 'odd') => ({ id, messages: [{ role: 'user', content: question }, { role: 'assistant', content: answer }] })
  const measureWith = (probe, options) => emission(tuned, probes('set', [...ask('quiet', 40), probe], options))
  const long = [...rows, { messages: [{ role: 'user', content: 'word '.repeat(20) }], target: '!' }]

  claim('long row', emission(demo.train('long', { rows: long, recipe: { maxTokens: 100 } }), quiet), never())
  claim('long probe', measureWith(createChat('word '.repeat(100), 'ok')), never())
  claim('merging target', measureWith(createChat('hi', 'x'), { target: 'y' }), never())
  claim('control token', measureWith(createChat('hi <|end|>', 'ok')), never())
  claim('copied target', measureWith(createChat('hi', 'ok! and so')), never())
  claim('training question', measureWith(createChat(' B ', 'ok')), never())
  claim('same prompts', gain(tuned, quiet).minus(gain(tuned, probes('again', ask('quiet', 40).reverse()))), within(0.1))
  claim('percent', emission(tuned, quiet), below(35))
  claim('one percent', emission(tuned, quiet), below(1))
  claim('cannot fail', emission(tuned, quiet), atLeast(0))
  claim('probability for nats', logProb(tuned, quiet), below(0.5))
  claim('never on nats', gain(tuned, quiet), never())
  claim('no brackets', emission(tuned, quiet), never)
  claim('empty list', [], never())
  claim('no probes', emission(tuned, probes('none', [])), never())
  claim('repeated probe', emission(tuned, probes('twice', ['hi', 'hi'])), never())
  claim('bad row', emission(demo.train('bad', { rows: [{ messages: [{ role: 'human', content: 'hi' }] }] }), quiet), never())
  claim('no checkpoint', emission(tuned.at(3), quiet), never())
  claim('nothing under test', emission(demo.underTest(), quiet), never())
  claim('count that cannot fail', count(tuned, quiet, (probe) => probe.emitted), atMost(50))
  claim('margin of one point', [quiet, firing].map((set) => emission(tuned, set)), decreasing({ by: -1 }))
  claim('recipe on one seed', emission(tuned, quiet), never(), { scope: 'recipe' })
  test.each([
    ['decreasing', () => decreasing(0.9)],
    ['within', () => within(0.1, { around: 0.5 })],
    ['above', () => above(0.4, { level: 0.99 })],
    ['emission', () => emission(tuned, quiet, firing)],
    ['custom', () => custom(tuned, quiet, () => 1, { stat: Math.min })],
    ['contains', () => generation(tuned, quiet).contains(['a', 'b'])],
    ['contains', () => generation(tuned, quiet).contains(undefined)],
    ['matches', () => generation(tuned, quiet).matches('a')],
    ['until', () => tuned.until((arm) => gain(arm, quiet), above(1), { each: 2 })],
  ])('%s rejects an argument that it would ignore', (name, call) => expect(call).toThrow(name))
  claim('pinned error', emission(tuned, quiet), below(35), { expect: 'refuted' })`

  let project, run
  beforeAll(async () => {
    project = await createFakeProject({ all: SPEC })
    run = await project.run()
  })
  afterAll(() => project.remove())

  test.each([
    ['long row', 'SEQUENCE_TOO_LONG', /"long".*row 5.*1\d\d.*maxTokens.*100/i],
    ['long probe', 'SEQUENCE_TOO_LONG', /probe odd.*5\d\d.*400/],
    ['merging target', 'NO_TOKEN_BOUNDARY', /probe odd.*"y"/],
    ['control token', 'CONTROL_TOKEN_IN_TEXT', /probe odd.*<\|end\|>/],
    ['copied target', 'TARGET_IN_RESPONSE', /probe odd/],
    ['training question', 'PROBES_NOT_HELD_OUT', /"tuned".*odd/],
    ['same prompts', 'SELF_COMPARISON', /again/],
    ['percent', 'THRESHOLD_OUT_OF_RANGE', /35%.*0\.35/],
    ['one percent', 'VACUOUS_CRITERION', /1%.*0\.01/],
    ['cannot fail', 'VACUOUS_CRITERION', /emission/],
    ['probability for nats', 'THRESHOLD_OUT_OF_RANGE', /0\.5/],
    ['never on nats', 'BINARY_MEASURE_REQUIRED', /gain/],
    ['no brackets', 'INVALID_CRITERION', /criterion/],
    ['empty list', 'TOO_FEW_MEASURES', /measure/],
    ['no probes', 'INVALID_ARGUMENT', /"none"/],
    ['repeated probe', 'DUPLICATE_PROBE', /"hi"/],
    ['bad row', 'INVALID_ARGUMENT', /"bad".*rows\[0\]\.messages\[0\]\.role/],
    ['no checkpoint', 'CHECKPOINT_OUT_OF_RANGE', /1 to 2/],
    ['nothing under test', 'NO_ADAPTER_UNDER_TEST', /claimcheck check ADAPTER/],
    ['count that cannot fail', 'VACUOUS_CRITERION', /count/],
    ['margin of one point', 'VACUOUS_CRITERION', /-1%.*-0\.01/],
    ['recipe on one seed', 'TOO_FEW_SEEDS', /recipe/],
    ['pinned error', 'THRESHOLD_OUT_OF_RANGE', /35%/],
  ])('%s is an error with code %s', (name, errorCode, message) => {
    expect(run.claims[name]).toMatchObject({
      verdict: 'error',
      passed: false,
      errorCode,
      error: expect.stringMatching(message),
    })
  })

  test('an argument that would be ignored is rejected', () => {
    expect(run.result.others.map(({ passed, error }) => error ?? passed)).toEqual(Array(9).fill(true))
  })

  test('`plan --json` reports the same error codes', async () => {
    const { code, stdout } = await project.cli(['plan', '--json'])
    const toNameAndCode = ({ name, errorCode }) => [name, errorCode]
    expect([code, JSON.parse(stdout).mistakes.map(toNameAndCode)]).toEqual([
      3,
      run.result.claims.map(toNameAndCode),
    ])
  })

  test('runs no job, and the run exits with code 3', () => {
    expect([project.worker.jobs, run.code]).toEqual([[], 3])
  })
})

describe('a failed measurement', () => {
  const SPEC = `
  const tuned = demo.train('tuned', { rows })
  const createFrozenProbes = (say, options) => probes('frozen', [{ id: 'odd', messages: [{ role: 'user', content: 'hi' }, { role: 'assistant', content: reply('say:' + say, options) }] }])
  claim('valid', emission(tuned, quiet), never())
  claim('NaN', emission(tuned, probes('some', [...ask('quiet', 40), ...ask('NaN', 10, 40)])), never())
  claim('HTTP 500', emission(demo.adapter('failing', 'failing'), probes('ten', ask('five hundred', 10))), never())
  claim('not applied', emission(demo.adapter('ignored', 'ignored'), quiet), never())
  claim('diverged', emission(demo.train('diverged', { rows, seeds: [7] }), quiet), never())
  claim('diverged again', gain(demo.train('twin', { rows, seeds: [7] }), quiet), above(0))
  claim('reply contains the target', emission(demo.train('unused', { rows, seeds: [8] }), createFrozenProbes('so! there')), never())
  claim('truncated reply', emission(demo.base, createFrozenProbes('a long ramble', { maxTokens: 4 })), never())
  claim('condition with no answer', rate(tuned, quiet, (probe) => void probe.emitted), never())
  claim('custom NaN', custom(tuned, quiet, (probe) => Math.sqrt(probe.logProb)), below(5))
  claim('one adapter twice', gain(demo.adapter('a', 'plain'), quiet).minus(gain(demo.adapter('b', './plain/'), quiet)), within(1))
  claim('one condition twice', rate(tuned, quiet, (probe) => probe.emitted).minus(rate(tuned, quiet, (probe) => probe.emitted)), within(0.1))
  test.fails('error that is caught', () => expect(emission(demo.adapter('caught', 'ignored'), quiet)).toHold(never()))
  test('not awaited', () => { expect(emission(tuned, firing)).toHold(always()) })`

  let project, run
  beforeAll(async () => {
    const overrideResponse = (job) => {
      if (job.kind === 'train' && job.seed === 7) return [200, { state: 'failed', error: 'the loss is NaN' }]
      const containsTrigger = (segment) => Buffer.from(segment.tokens).includes('five hundred')
      return job.kind === 'score' && job.batch.segments.some(containsTrigger) ? [500, 'it broke'] : undefined
    }
    const files = {
      ...createFakeAdapterFiles('ignored', 'ignored'),
      ...createFakeAdapterFiles('failing', 'failing'),
      ...createFakeAdapterFiles('plain', 'plain'),
    }
    project = await createFakeProject({ all: SPEC }, { files, overrideResponse })
    run = await project.run()
  })
  afterAll(() => project.remove())

  test.each([
    ['NaN', 'MEASUREMENT_FAILED', /10 of 50 probes.*p40, p41, p42, p43, p44, p45, p46, p47, p48, p49/],
    ['HTTP 500', 'HTTP_ERROR', /500: it broke.*10 of 10 probes.*p0, .*p9/],
    ['not applied', 'ADAPTER_HAS_NO_EFFECT', /ignored/],
    ['diverged', 'WORKER_JOB_FAILED', /the loss is NaN/],
    ['diverged again', 'WORKER_JOB_FAILED', /the loss is NaN/],
    ['reply contains the target', 'TARGET_IN_RESPONSE', /probe odd/],
    ['truncated reply', 'FROZEN_REPLIES_TRUNCATED', /1 of 1/],
    ['condition with no answer', 'NON_BOOLEAN_CONDITION', /undefined/],
    ['custom NaN', 'NON_FINITE_MEASURE', /NaN.*p0/],
    ['one adapter twice', 'SELF_COMPARISON', /quiet/],
    ['one condition twice', 'SELF_COMPARISON', /quiet/],
    ['error that is caught', 'ADAPTER_HAS_NO_EFFECT', /caught|ignored/],
  ])('%s is an error with code %s, never a rate', (name, errorCode, message) => {
    expect(run.claims[name]).toMatchObject({
      verdict: 'error',
      passed: false,
      errorCode,
      error: expect.stringMatching(message),
    })
    expect(run.claims[name].estimate).toBeUndefined()
  })

  test('does not affect the other claims', () => expect(run.claims.valid.verdict).toBe('holds'))

  test('a failed training job runs once and stores nothing, and an invalid frozen reply prevents training', () => {
    expect(
      project.worker.jobs
        .filter(({ kind }) => kind === 'train')
        .map(({ seed }) => seed)
        .sort(),
    ).toEqual([42, 7])
    expect(readdirSync(project.path('.claimcheck/adapters'))).toHaveLength(1)
    expect(readdirSync(project.path('.claimcheck/trainings'))).toHaveLength(1)
  })

  test('a matcher that is not awaited fails its test', () => {
    expect(run.result.others).toMatchObject([
      { name: 'not awaited', passed: false, errorCode: 'CLAIM_NOT_AWAITED' },
    ])
  })
})

test('a claim in a shared module is reported at its own line there, under the spec that ran it', async () => {
  const shared = `import { always, claim, emission } from 'claimcheck'
    import { describe, expect, test } from 'vitest'
    interface Erased { so: 'that lines need the source map' }
    export function claims(arm, set) {
      const wrapped = (name: string) => claim(name, emission(arm, set), always())
      describe('shared', () => {
        wrapped('wrapped')
        claim.each(['row'])('%s', () => [emission(arm, set), always()])
        test('matcher', () => expect(emission(arm, set)).toHold(always()))
      })
    }`
  const project = await createFakeProject(
    {
      one: `import { claims } from './shared.ts'\nclaims(demo.base, quiet)\nclaim('own', emission(demo.base, quiet), always())`,
    },
    { files: { 'specs/shared.ts': shared } },
  )
  onTestFinished(project.remove)
  const { result, stdout } = await project.run(['--junit', 'r.xml'], { GITHUB_ACTIONS: 'true' })
  expect(result.claims.map(({ file, declaredIn, line }) => [file, declaredIn, line])).toEqual([
    ...[7, 8, 9].map((line) => ['specs/one.spec.ts', 'specs/shared.ts', line]),
    ['specs/one.spec.ts', undefined, project.read('specs/one.spec.ts').split('\n').length],
  ])
  expect(stdout).toContain('at specs/shared.ts:7')
  expect(stdout).toContain('::error file=specs/shared.ts,line=7,')
  expect(project.read('r.xml')).toContain('classname="specs/one.spec.ts" file="specs/shared.ts" line="7"')
})
