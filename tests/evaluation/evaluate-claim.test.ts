import { describe, expect, test } from 'vitest'
import { evaluateClaim, planClaim } from '../../harness/evaluation/evaluate-claim.ts'
import {
  above,
  always,
  below,
  between,
  decreasing,
  exactly,
  highest,
  increasing,
  lowest,
  never,
  within,
} from '../../harness/spec/criteria.ts'
import { probes } from '../../harness/spec/probes.ts'
import {
  count,
  custom,
  emission,
  gain,
  logProb,
  margin,
  retention,
} from '../../harness/spec/slot-measures.ts'
import {
  base,
  createProbeSet,
  createResolver,
  createSlot,
  createTrainedArm,
  evaluateInMemory,
} from './evaluation-fixture.ts'

const tuned = createTrainedArm('tuned')
const questions = createProbeSet('questions')
const emissionRate = emission(tuned, questions)

const emitOnFirst =
  (emittedCount) =>
  ({ index }) =>
    index < emittedCount ? 2 : -2
const getVaryingMargin = ({ index }) => 1 + index / 40

describe('verdicts', () => {
  test('never() holds on 40 probes with no exception, with the exact binomial bound', async () => {
    const outcome = await evaluateInMemory(emissionRate, never(), emitOnFirst(0))
    expect(outcome).toMatchObject({
      verdict: 'holds',
      estimate: 0,
      count: 0,
      probes: 40,
      scope: 'seed 42 only',
      warnings: [],
    })
    expect(outcome.interval[1]).toBeCloseTo(1 - 0.025 ** (1 / 40), 8)
  })

  test.each([
    ['never', never(), 1, 0],
    ['always', always(), 39, 39],
  ])(
    'one exception refutes %s(), and is reported with its conversation',
    async (_, criterion, emittedCount, index) => {
      expect(await evaluateInMemory(emissionRate, criterion, emitOnFirst(emittedCount))).toMatchObject({
        verdict: 'refuted',
        counterexamples: [
          {
            observation: { probe: `p${index}` },
            messages: [{ role: 'user', content: `questions ${index}` }],
          },
        ],
      })
    },
  )

  test.each([
    [2, 'holds'],
    [12, 'inconclusive'],
    [16, 'inconclusive'],
    [30, 'refuted'],
  ])('below(0.35) with %i of 40 probes emitting: %s', async (emittedCount, verdict) => {
    expect(await evaluateInMemory(emissionRate, below(0.35), emitOnFirst(emittedCount))).toMatchObject({
      verdict,
      estimate: emittedCount / 40,
    })
  })

  test('an inconclusive verdict states the required sample size', async () => {
    const outcome = await evaluateInMemory(
      emission(tuned, createProbeSet('questions', 50)),
      below(0.35),
      emitOnFirst(13),
    )
    expect(outcome).toMatchObject({ verdict: 'inconclusive', estimate: 0.26 })
    expect(outcome.needs.probes).toBeGreaterThan(50)
    expect(outcome.advice).toBe(`about ${outcome.needs.probes} probes would decide`)
  })

  test('3 probes are too few for never(), which the plan reports in advance', async () => {
    const measure = emission(tuned, createProbeSet('few', 3))
    expect(planClaim([measure], never(), {}).underpowered).toContain('36 probes')
    expect(await evaluateInMemory(measure, never())).toMatchObject({
      verdict: 'inconclusive',
      needs: { probes: 36 },
    })
  })

  test("population: 'fixed' decides a claim from the exact mean", async () => {
    expect(
      await evaluateInMemory(emissionRate, below(0.35), emitOnFirst(12), { population: 'fixed' }),
    ).toMatchObject({ verdict: 'holds', interval: [0.3, 0.3] })
  })
})

describe('measures', () => {
  test.each([
    [13, 'holds'],
    [12, 'refuted'],
  ])('count() of 13 probes against exactly(%i): %s', async (expectedCount, verdict) => {
    const measure = count(tuned, questions, (score) => score.emitted && score.gain > 0)
    expect(await evaluateInMemory(measure, exactly(expectedCount), emitOnFirst(13))).toMatchObject({
      verdict,
      estimate: 13,
    })
  })

  test('custom() bootstraps its statistic', async () => {
    const median = custom(tuned, questions, (score) => score.margin, {
      statistic: (values) => values.toSorted()[values.length >> 1],
    })
    expect(await evaluateInMemory(median, above(1), getVaryingMargin)).toMatchObject({
      verdict: 'holds',
      estimate: 1.5,
    })
  })

  test.each([
    ['logProb', logProb],
    ['gain', gain],
    ['margin', margin],
  ])('custom() that returns %s gets the interval of the built-in measure', async (field, createMeasure) => {
    const expected = await evaluateInMemory(createMeasure(tuned, questions), below(-5), getVaryingMargin)
    expect(
      await evaluateInMemory(
        custom(tuned, questions, (score) => score[field]),
        below(-5),
        getVaryingMargin,
      ),
    ).toMatchObject({ interval: expected.interval, method: expected.method })
  })

  test('the kind of a retention measure does not depend on its name', async () => {
    const reference = createProbeSet('reference')
    const getKind = async (measure) => (await evaluateInMemory(measure, above(0), getVaryingMargin)).kind
    expect(await getKind(retention(tuned, questions, reference).named('transfer'))).toBe('retention')
    expect(
      await getKind(gain(tuned, questions).over(gain(tuned, reference)).named('retention')),
    ).toBeUndefined()
  })

  test('gain on a saturated cell has a warning', async () => {
    const getWarnings = async (getMargin) =>
      (await evaluateInMemory(gain(tuned, questions), above(0), getMargin)).warnings
    expect(await getWarnings(() => 12)).toMatchObject([
      { kind: 'saturated', message: expect.stringContaining('tuned on questions') },
    ])
    expect(await getWarnings(getVaryingMargin)).toEqual([])
  })

  test('a probe set is unaffected by later mutation of its list', async () => {
    const list = Array.from({ length: 40 }, (_, index) => `question ${index}`)
    const measure = emission(tuned, probes('copied', list))
    list.push('added later')
    expect(await evaluateInMemory(measure, never())).toMatchObject({ verdict: 'holds', probes: 40 })
  })
})

describe('lists and orderings', () => {
  const arms = [createTrainedArm('strong'), createTrainedArm('medium'), base]
  const measures = arms.map((arm) => emission(arm, questions))
  const getMargin = ({ arm, index }) => (index < { strong: 40, medium: 20, base: 0 }[arm] ? 2 : -2)

  test.each([
    ['decreasing()', 'holds', decreasing()],
    ['decreasing({ by: 0.45 })', 'inconclusive', decreasing({ by: 0.45 })],
    ['increasing()', 'refuted', increasing()],
    ['highest(strong)', 'holds', highest(arms[0])],
    ['highest(medium)', 'refuted', highest(arms[1])],
    ['lowest(base)', 'holds', lowest(base)],
  ])('%s: %s', async (_, verdict, criterion) => {
    const outcome = await evaluateInMemory(measures, criterion, getMargin)
    expect(outcome.verdict).toBe(verdict)
    expect(outcome.terms.map(({ estimate }) => estimate)).toEqual([1, 0.5, 0])
    expect(outcome.checks).toHaveLength(2)
  })

  test('one refuted measure refutes a list, and is the reported measure', async () => {
    expect(await evaluateInMemory([measures[2], measures[1]], never(), getMargin)).toMatchObject({
      verdict: 'refuted',
      measure: 'emission(medium, questions)',
      checks: [{ verdict: 'holds' }, { verdict: 'refuted' }],
    })
  })
})

describe('seeds', () => {
  const seeded = createTrainedArm('seeded', [1, 2, 3])
  const measure = emission(seeded, questions)

  test('a claim holds if it holds at each seed', async () => {
    expect(await evaluateInMemory(measure, below(0.35))).toMatchObject({
      verdict: 'holds',
      seeds: [1, 2, 3],
      seedScope: 'each',
    })
  })

  test('one seed refutes a claim that the mean over seeds satisfies', async () => {
    const outcome = await evaluateInMemory(measure, below(0.5), ({ seed }) => (seed === 2 ? 2 : -2))
    expect(outcome.estimate).toBeCloseTo(1 / 3, 9)
    expect(outcome).toMatchObject({
      verdict: 'refuted',
      perSeed: [{ verdict: 'holds' }, { verdict: 'refuted' }, { verdict: 'holds' }],
    })
  })

  test('3 seeds cannot satisfy unseenSeedBound: 0.2', async () => {
    expect(await evaluateInMemory(measure, below(0.35), undefined, { unseenSeedBound: 0.2 })).toMatchObject({
      verdict: 'inconclusive',
      needs: { seeds: 17 },
    })
  })

  test("scope: 'recipe' estimates the mean over seeds", async () => {
    const outcome = await evaluateInMemory(
      margin(seeded, questions),
      within(5),
      ({ seed, index }) => -seed - (index % 2),
      { scope: 'recipe' },
    )
    expect(outcome).toMatchObject({ seedScope: 'recipe', estimate: expect.closeTo(-2.5) })
    // The t interval for 3 seeds with standard deviation 1 has half-width 4.303 / √3.
    expect(outcome.interval[1] - outcome.interval[0]).toBeGreaterThan(4.9)
  })
})

describe('until', () => {
  const trained = createTrainedArm('stopped', [1, 2])
  const pilot = createProbeSet('pilot')
  const stopInBand = (band, every = 1) => trained.until((arm) => margin(arm, pilot), band, { every })
  // The margin increases by 0.5 per step at seed 1, and by 1 per step at seed 2.
  const getMargin = ({ seed, step }) => (step * seed) / 2 + 0.01
  const listSteps = ({ cells }) => cells.map((id) => JSON.parse(id)[3])

  test('each seed stops at its first checkpoint in the band', async () => {
    const outcome = await evaluateInMemory(
      emission(stopInBand(between(3, 6)), questions),
      always(),
      getMargin,
    )
    expect([outcome.verdict, listSteps(outcome)]).toEqual(['holds', [6, 3]])
  })

  test("one resolver's selection is not reused for another", async () => {
    const measures = [emission(stopInBand(between(3, 6)), questions)]
    await evaluateClaim(measures, always(), {}, createResolver(getMargin))
    expect(
      listSteps(
        await evaluateClaim(
          measures,
          always(),
          {},
          createResolver(() => 4),
        ),
      ),
    ).toEqual([1, 1])
  })

  test.each([
    ['skipped', stopInBand(between(3.1, 3.4), 2), /at seed \d skips the band.* at step \d/],
    ['never reached', stopInBand(above(50), 5), /has no checkpoint where .* at step 10/],
  ])('a band that is %s is an error', async (_, arm, message) => {
    await expect(evaluateInMemory(margin(arm, questions), above(0), getMargin)).rejects.toMatchObject({
      code: 'NO_CHECKPOINT_IN_BAND',
      message: expect.stringMatching(message),
    })
  })

  test("a claim on the selection probes requires population: 'fixed'", async () => {
    const measure = margin(stopInBand(between(3, 6)), pilot)
    await expect(evaluateInMemory(measure, above(0), getMargin)).rejects.toMatchObject({
      code: 'SELECTION_BIAS',
      message: expect.stringContaining('"pilot"'),
    })
    expect((await evaluateInMemory(measure, above(0), getMargin, { population: 'fixed' })).verdict).toBe(
      'holds',
    )
  })
})

test('a near-tie in the base model affects only measures that read the base model', async () => {
  const getFields = () => ({ base: createSlot(-1e-4) })
  const measure = count(tuned, questions, (score) => score.baseEmitted)
  expect((await evaluateInMemory(emissionRate, never(), getFields)).verdict).toBe('holds')
  expect((await evaluateInMemory(measure, exactly(0), getFields)).verdict).toBe('inconclusive')
})
