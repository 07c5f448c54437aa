import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { createFakeAdapterFiles, createFakeModelFiles, createFakeProject } from '../../support/fake-worker.ts'

// The tests of each block are sequential steps on one project.

const matchError = (errorCode, pattern) => ({ errorCode, error: expect.stringMatching(pattern) })

describe('the store', () => {
  const ARM = "const tuned = demo.train('tuned', { rows, seeds: [0, 1], recipe: { batchSize: undefined } })\n"
  let project, firstRun
  beforeAll(async () => {
    project = await createFakeProject(
      {
        one: `${ARM}claim('trained', gain(tuned, firing), above(0), { scope: 'each' })`,
        two: `${ARM}claim('trained too', emission(tuned, quiet), never())
              claim('given', emission(demo.adapter('given', 'given'), quiet), never())
              claim('other', logProb(demo.adapter('other', 'other'), quiet), below(-0.1))`,
      },
      {
        files: {
          ...createFakeAdapterFiles('given', 'clean'),
          ...createFakeAdapterFiles('other', 'also clean'),
        },
      },
    )
  })
  afterAll(() => project.remove())

  const getPlan = async (...args) => JSON.parse((await project.cli(['plan', '--json', ...args])).stdout)
  const listScores = ({ result }) =>
    result.cells.map(({ observations }) => JSON.stringify(observations.map(({ logProb }) => logProb)))

  test('a plan lists the jobs and their tokens, and starts nothing', async () => {
    const { jobs, mistakes: validationErrors } = await getPlan()
    // Each of four rows is <|start|>user\n, a letter, <|end|>\n<|start|>assistant\n, the target and <|end|>.
    expect(jobs.filter(({ kind }) => kind === 'train')).toEqual(
      [0, 1].map((seed) => ({
        kind: 'train',
        subject: `demo: tuned, seed ${seed}`,
        state: 'new',
        size: 2,
        tokens: 4 * 22,
      })),
    )
    expect([jobs.length, validationErrors, project.worker.jobs]).toEqual([8, [], []])
  })

  test('two spec files train an adapter once, seed 0 is valid, and each adapter has its own scores', async () => {
    firstRun = await project.run()
    expect(firstRun.code).toBe(0)
    expect(
      project.worker
        .take('train')
        .map(({ seed }) => seed)
        .sort(),
    ).toEqual([0, 1])
    expect(new Set(listScores(firstRun)).size).toBe(6)
    expect(firstRun.claims.trained).toMatchObject({
      scope: 'each of 2 seeds',
      perSeed: [{ seed: 0 }, { seed: 1 }],
    })
    expect(firstRun.claims['trained too'].scope).toBe('each of 2 seeds')
  })

  test('a second run sends the back end no job', async () => {
    const secondRun = await project.run()
    expect(secondRun.claims).toEqual(firstRun.claims)
    expect(project.worker.jobs).toEqual([])
  })

  test('only an added seed is trained and scored, as the plan predicts', async () => {
    const { jobs } = await getPlan('--seeds', '0-2')
    expect(jobs.filter(({ state }) => state === 'new').map(({ subject }) => subject)).toEqual(
      ['', ' on firing', ' on quiet'].map((probes) => `demo: tuned, seed 2${probes}`),
    )
    const { claims, result } = await project.run(['--seeds', '0-2'])
    const { adapterDigest } = result.cells.find(({ seed }) => seed === 2).provenance
    expect(claims.trained.seeds).toEqual([0, 1, 2])
    expect(
      new Set(project.worker.take().map((job) => (job.kind === 'train' ? job.seed : job.adapter))),
    ).toEqual(new Set([2, adapterDigest]))
  })

  test('an adapter that is overwritten gets a new digest and new scores', async () => {
    project.write(createFakeAdapterFiles('given', 'leaky'))
    const secondRun = await project.run()
    const getDigest = ({ result }) => result.cells.find(({ arm }) => arm === 'given').provenance.adapterDigest
    expect(secondRun.claims.given.verdict).toBe('refuted')
    expect(getDigest(secondRun)).not.toBe(getDigest(firstRun))
  })

  test('another revision of the model shares no score with the first', async () => {
    project.write(createFakeModelFiles('model', 'second'))
    const secondRun = await project.run()
    expect(new Set([...listScores(firstRun), ...listScores(secondRun)]).size).toBe(12)
  })

  test("a change of the back end's precision invalidates its cached results", async () => {
    project.worker.take()
    project.worker.engine.precision = 'bfloat16'
    const { result } = await project.run(['one', '--seeds', '0,5'])
    expect(result.cells.map(({ provenance }) => provenance.precision)).toEqual(['bfloat16', 'bfloat16'])
    expect(project.worker.take('train')).toHaveLength(2)
  })
})

describe('a recording', () => {
  const createSpec = (recipe) => `
    const answered = probes('answered', ask('quiet', 40).map((probe) => ({ ...probe, messages: [...probe.messages, { role: 'assistant', content: reply('say:Hello. Well', { maxTokens: 9, shorten: true }) }] })))
    claim('trained', gain(demo.train('tuned', { rows, recipe: ${JSON.stringify(recipe)} }), answered), above(0))
    claim('given', emission(demo.adapter('given', 'given'), quiet), never(), { expect: process.env.EXPECT })`
  let project
  beforeAll(async () => {
    project = await createFakeProject(
      { all: createSpec({}) },
      { files: createFakeAdapterFiles('given', 'clean') },
    )
  })
  afterAll(() => project.remove())

  test('replays the same scores with no back end and no store, and marks them as replayed', async () => {
    expect((await project.cli(['record', '--out', 'kept.json'])).code).toBe(0)
    const live = await project.run()
    project.configure({ store: 'empty', replay: { demo: 'kept.json' } })
    project.worker.take()
    const { claims, result } = await project.run()
    expect(claims.trained).toEqual({ ...live.claims.trained, source: 'replayed' })
    expect(result.cells.find(({ arm }) => arm === 'tuned').conversations[0].messages.at(-1).content).toBe(
      'Hello.',
    )
    expect(project.worker.jobs).toEqual([])
  })

  test('is overwritten only with --update', async () => {
    expect(await project.cli(['record', '--out', 'kept.json'])).toMatchObject({
      code: 3,
      stderr: expect.stringContaining('--update'),
    })
  })

  test('is not replayed for another seed, recipe or adapter', async () => {
    project.write(createFakeAdapterFiles('given', 'leaky'))
    const { claims } = await project.run(['--seeds', '1'])
    expect(claims.trained).toMatchObject(
      matchError('RECORDING_CELL_MISSING', /kept\.json.*tuned, seed 1 on answered/),
    )
    expect(claims.given).toMatchObject(matchError('RECORDING_FILES_CHANGED', /adapter given /))
    project.spec('all', createSpec({ rank: 4 }))
    expect((await project.run()).claims.trained).toMatchObject(
      matchError('RECORDING_INPUTS_CHANGED', /recipe/),
    )
  })

  test('is not replayed for other model weights, and cannot be its own baseline', async () => {
    project.spec('all', createSpec({}))
    project.write(createFakeModelFiles('model', 'second'))
    expect((await project.run()).claims.trained).toMatchObject(
      matchError('RECORDING_FILES_CHANGED', /^model /),
    )
    project.write(createFakeModelFiles())
    expect((await project.run(['--baseline', 'kept.json'])).result.others[0]).toMatchObject(
      matchError('BASELINE_IS_REPLAYED', /kept\.json/),
    )
  })

  test('as a baseline, fails a run whose claims all pass when a cell has changed', async () => {
    project.spec('all', createSpec({}))
    project.configure({ baseline: 'kept.json', tolerance: { rate: 0.01 } })
    const before = project.read('kept.json')
    const { code, result } = await project.run([], { EXPECT: 'refuted' })
    expect(result.claims.every(({ passed }) => passed)).toBe(true)
    expect(
      result.baseline.movements.map(({ arm, measure, status }) => `${arm} ${measure} ${status}`).sort(),
    ).toEqual([
      'given emission moved',
      'given logProb moved',
      'tuned emission unchanged',
      'tuned logProb unchanged',
    ])
    expect([code, project.read('kept.json')]).toEqual([1, before])
  })
})
