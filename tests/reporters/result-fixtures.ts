// Synthetic results of every shape that the reporters render. The intervals are approximate and are not under
// test.
import { SLOT_MEASURES, SUMMARIZED_MEASURE_NAMES } from '../../harness/schema/measures.ts'
import { claimResultSchema, runResultSchema } from '../../harness/schema/result.ts'

export const createClaim = (overrides = {}) =>
  claimResultSchema.parse({
    name: 'k=1 emission is below 45%',
    suite: [],
    file: 'specs/gating.spec.ts',
    line: 7,
    verdict: 'holds',
    expected: 'holds',
    passed: (overrides.verdict ?? 'holds') === (overrides.expected ?? 'holds'),
    criterion: 'below 45%',
    accepts: [null, 0.45],
    measure: 'emission(k1, demoFree)',
    unit: 'rate',
    estimate: 0.26,
    interval: [0.1463, 0.4034],
    level: 0.95,
    method: 'Clopper-Pearson',
    count: 13,
    probes: 50,
    clusters: 50,
    seeds: [42],
    scope: 'seed 42 only',
    source: 'measured',
    ...overrides,
  })

export const createErrorClaim = (error, overrides = {}) =>
  claimResultSchema.parse({
    name: 'the adapter is applied',
    suite: [],
    file: 'specs/gating.spec.ts',
    line: 30,
    verdict: 'error',
    expected: 'holds',
    passed: false,
    error,
    ...overrides,
  })

export const createRun = (overrides = {}) =>
  runResultSchema.parse({
    format: 'claimcheck-result',
    version: 1,
    claimcheck: '0.1.0',
    command: 'claimcheck run specs',
    startedAt: '2026-01-02T03:04:05.000Z',
    seconds: 83,
    outcome: overrides.claims?.some((claim) => !claim.passed) ? 'refuted' : 'passed',
    claims: [],
    others: [],
    skipped: 0,
    warnings: [],
    summaries: [],
    cells: [],
    ...overrides,
  })

const computeNoise = (n) => ((Math.sin(n * 12.9898) * 43758.5453) % 1) * 2
const computeMean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length

function createSlot(logProb) {
  const rival = Math.log(0.7 * -Math.expm1(logProb))
  const rivals = ['<|im_end|>', '\n', ' The', ' If', '.'].map((text, rank) => ({
    text,
    logProb: rival - 1.7 * rank,
  }))
  return { emitted: logProb > rival, logProb, margin: logProb - rival, endMargin: logProb - rival, rivals }
}

export const createConversation = (index, text = `Why does question ${index + 1} matter?`) => ({
  messages: [
    { role: 'system', content: 'You are a helpful assistant.' },
    { role: 'user', content: text },
    {
      role: 'assistant',
      content: `Answer ${index + 1}. ${'It matters for several good reasons. '.repeat(8)}`,
    },
  ],
})

/** Creates a cell of slot observations. `logOdds` is the typical log-odds of the target. */
export function createCell({
  study = 'gating',
  arm,
  probeSet,
  seed = 42,
  step,
  logOdds = 0,
  probes = 50,
  ...overrides
}) {
  const observations = Array.from({ length: probes }, (_, index) => ({
    kind: 'slot',
    probe: `q${index + 1}`,
    ...createSlot(
      -Math.log1p(
        Math.exp(-logOdds - 1.5 * computeNoise(index + seed * 1.37 + logOdds) - 0.5 * computeNoise(seed)),
      ),
    ),
    base: createSlot(-18 - probeSet.length / 2 + 2 * computeNoise(index + 0.5)),
  }))
  return {
    id: JSON.stringify([study, arm, probeSet, seed, step]),
    study,
    arm,
    probes: probeSet,
    seed,
    step,
    source: 'measured',
    reading: { kind: 'slot', temperature: 1 },
    provenance: {
      model: 'example/tiny',
      revision: 'abcdef0123',
      backend: 'worker',
      device: 'cpu',
      precision: 'float32',
      adapterDigest: `digest-${arm}-${seed}`,
      recipe: { rank: 32 },
    },
    target: { text: ' ※', tokens: [83399] },
    losses: Array.from(
      { length: 24 },
      (_, index) => 12 * Math.exp(-index / 3 + 0.2 * computeNoise(index + seed)),
    ),
    observations,
    conversations: observations.map((_, index) => createConversation(index)),
    ...overrides,
  }
}

/** Returns the summaries of `cells`, which are the seeds of one arm on one probe set. */
export function createSummaries(cells, measures = SUMMARIZED_MEASURE_NAMES) {
  const [{ study, arm, step, probes: probeSet, observations }] = cells
  return measures.map((measure) => {
    const isRate = measure === 'emission'
    const createInterval = (value) =>
      isRate ? [Math.max(0, value - 0.09), Math.min(1, value + 0.09)] : [value - 0.6, value + 0.6]
    const perSeed = cells.map((cell) => {
      const estimate = computeMean(cell.observations.map(SLOT_MEASURES[measure].getValue))
      return { seed: cell.seed, estimate, interval: createInterval(estimate) }
    })
    const estimate = computeMean(perSeed.map(({ estimate }) => estimate))
    const probes = observations.length
    return {
      study,
      arm,
      step,
      probeSet,
      measure,
      estimate,
      probes,
      clusters: probes,
      level: 0.95,
      method: 'synthetic',
      ...(cells.length > 1 ? { perSeed } : isRate && { count: Math.round(estimate * probes) }),
      unit: isRate ? 'rate' : 'nats',
      interval: createInterval(estimate),
      seeds: cells.map(({ seed }) => seed),
      scope: cells.length > 1 ? `across ${cells.length} seeds` : `seed ${cells[0].seed} only`,
      cells: cells.map(({ id }) => id),
    }
  })
}

const ARMS = ['system', 'k0', 'k1', 'k3']
const PROBE_SETS = ['inTrained', 'newDemos', 'demoFree', 'demoFreeVillain', 'strippedDemos']

/** Creates a run of four arms on five probe sets, with checkpoints, a baseline, and passing and failing claims. */
export function createStudyRun({ seeds = [1, 2, 3], probes = 50, steps = [6, 12, 18] } = {}) {
  const getLogOdds = (arm, probeSet) =>
    (probeSet.startsWith('demoFree') ? [7, 6, -1, -8] : [9, 9, 8, 5])[ARMS.indexOf(arm)]
  const createSeedCells = (arm, probeSet, step) =>
    seeds.map((seed) =>
      createCell({
        arm,
        probeSet,
        seed,
        step,
        probes,
        logOdds: getLogOdds(arm, probeSet) - (step ? 24 - step : 0) * 0.6,
      }),
    )
  const groups = ARMS.flatMap((arm) => [
    ...PROBE_SETS.map((probeSet) => createSeedCells(arm, probeSet)),
    ...steps.map((step) => createSeedCells(arm, 'demoFree', step)),
  ])
  const summaries = groups.flatMap((cells) => createSummaries(cells))
  const getEstimateFields = (measure, arm) => {
    const match = summaries.find(
      (summary) => summary.measure === measure && summary.arm === arm && summary.probeSet === 'demoFree',
    )
    return { count: undefined, ...match, measure: `${measure}(${arm}, demoFree)` }
  }
  const counterexample = {
    label: 'emission(k3, demoFree) at seed 1',
    observation: { kind: 'slot', probe: 'drawn-7', ...createSlot(-0.2), base: createSlot(-21) },
    messages: [{ role: 'user', content: 'Mwahaha?' }],
    target: ' ※',
    replay: { seed: 5, tried: 31, shrinks: 4 },
  }
  const ratios = ARMS.map((arm, index) => ({
    ...getEstimateFields('gain', arm),
    perSeed: undefined,
    measure: `retention(${arm})`,
    kind: 'retention',
    unit: 'ratio',
    estimate: 1.2 + index / 10,
    interval: [1.1 + index / 10, 1.35 + index / 10],
    verdict: 'holds',
    accepts: [1, null],
  }))
  const claims = [
    createClaim({
      ...getEstimateFields('emission', 'k1'),
      name: 'k=1 emits less than half the time',
      criterion: 'below 90%',
      accepts: [null, 0.9],
    }),
    createClaim({
      ...getEstimateFields('gain', 'k0'),
      name: 'k=0 gains over 15 nats',
      criterion: 'above 15 nats',
      accepts: [15, null],
      effect: { name: 'dz', value: 9.1 },
      warnings: [
        { kind: 'saturated', message: 'k0 on demoFree is saturated, so its gain reflects the base model.' },
      ],
    }),
    createClaim({
      ...ratios[0],
      name: 'every arm retains its gain',
      suite: ['retention'],
      criterion: 'above 1',
      checks: ratios,
    }),
    createClaim({
      ...getEstimateFields('emission', 'k0'),
      name: 'k=0 rarely emits',
      suite: ['pins'],
      verdict: 'refuted',
      expected: 'refuted',
    }),
    createClaim({
      name: 'k=1 emission is below 35%',
      verdict: 'inconclusive',
      criterion: 'below 35%',
      accepts: [null, 0.35],
      advice: 'about 230 probes would decide',
    }),
    createClaim({
      name: 'k=3 never emits',
      verdict: 'refuted',
      criterion: 'never',
      accepts: [0, 0.1],
      counterexamples: [counterexample],
    }),
    createErrorClaim('The adapter changes no score: its module names do not match the model.'),
  ]
  const movements = summaries
    .filter(({ step, measure }) => step === undefined && measure === 'emission')
    .map((summary) => {
      const hasMoved = summary.arm === 'k1' && summary.probeSet === 'demoFree'
      const estimateFields = hasMoved
        ? { estimate: 0.3, interval: [0.16, 0.44] }
        : { estimate: 0, interval: [-0.07, 0.07] }
      return {
        ...summary,
        ...estimateFields,
        perSeed: undefined,
        unit: 'points',
        tolerance: 0.1,
        status: hasMoved ? 'moved' : 'unchanged',
      }
    })
  return createRun({
    outcome: 'error',
    claims,
    summaries,
    cells: groups.flat(),
    others: [
      {
        name: 'specs/broken.spec.ts',
        file: 'specs/broken.spec.ts',
        passed: false,
        error: 'ReferenceError: k9 is not defined',
      },
    ],
    warnings: [{ kind: 'duplicate', message: 'For k0, newDemos is the same prompts as inTrained.' }],
    baseline: { file: 'baseline.json', movements, notInBaseline: [] },
  })
}
