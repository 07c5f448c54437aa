// Several samples per question, filters and gold labels.
import {
  estimateQuantity,
  type ProbeScores,
  type Quantity,
  type StatsOptions,
} from '../../harness/stats/index.ts'
import { computeSum } from '../../harness/util/collections.ts'
import { createIds, minus } from '../stats/samples.ts'
import { createRandom, type Random } from './random.ts'
import {
  EXTENSION_FACTOR,
  formatPercent,
  NOMINAL_ERROR_RATE,
  type Section,
  type TableRow,
  TRIAL_COUNT,
  validateErrorRate,
} from './section.ts'

/** A kind of question. Each arm has a list of them, and the lists of two arms correspond by index. */
interface QuestionType {
  share: number
  /** The probability that a sample's true label is 1. */
  rate: number
  /** The probability that the filter keeps a sample. */
  keptRate?: number
  sensitivity?: number
  specificity?: number
}

interface Design extends Pick<StatsOptions, 'population' | 'scope'> {
  questions: number
  samples: number
  /** The number of consecutive questions that form one cluster, and have one type. */
  clusterSize?: number
  /** The number of gold labels per arm and seed, drawn uniformly. */
  gold?: number
  /** Each seed shifts every rate by a normal value with this standard deviation. */
  seedSd?: number
  seeds?: number
  /** Adds standard normal noise to each score, and declares no range. */
  isUnbounded?: boolean
}

const computeTrueRate = (types: readonly QuestionType[]): number =>
  computeSum(types.map(({ share, rate, keptRate = 1 }) => share * keptRate * rate)) /
  computeSum(types.map(({ share, keptRate = 1 }) => share * keptRate))

function drawTypeIndex(types: readonly QuestionType[], random: Random): number {
  let remainder = random.uniform() * computeSum(types.map(({ share }) => share))
  return types.findIndex(({ share }) => (remainder -= share) < 0)
}

function drawScores(
  questions: readonly QuestionType[],
  design: Design,
  shift: number,
  random: Random,
): ProbeScores[] {
  const labels = questions.map(({ rate, keptRate = 1 }) =>
    Array.from({ length: design.samples })
      .filter(() => random.uniform() < keptRate)
      .map(() => Number(random.uniform() < rate + shift)),
  )
  // Selection sampling draws exactly `design.gold` samples.
  let [remainingGold, remainingSamples] = [design.gold, labels.flat().length]
  const isLabelled = (): boolean =>
    random.uniform() * remainingSamples-- < remainingGold && remainingGold-- > 0
  return labels.map((trueLabels, index) => {
    const { sensitivity = 1, specificity = 1 } = questions[index]
    const drawScore = (label: number): number =>
      design.isUnbounded
        ? label + random.normal()
        : Number(random.uniform() < (label ? sensitivity : 1 - specificity))
    return {
      values: trueLabels.map(drawScore),
      droppedCount: design.samples - trueLabels.length,
      gold: design.gold && trueLabels.map((label) => (isLabelled() ? label : null)),
    }
  })
}

/** Returns one study's interval, and the true value at each seed that it must cover. */
function runStudy(arms: readonly QuestionType[][], design: Design, random: Random) {
  const {
    questions: questionCount,
    clusterSize = 1,
    seeds: seedCount = 1,
    seedSd = 0,
    population,
    scope,
  } = design
  const clusterTypes = Array.from({ length: questionCount / clusterSize }, () =>
    drawTypeIndex(arms[0], random),
  )
  const probes = createIds(questionCount)
  const [first, second] = arms.map((types) => {
    const questions = probes.map((_, i) => types[clusterTypes[Math.floor(i / clusterSize)]])
    const shifts = Array.from(random.normals(seedCount), (value) => value * seedSd)
    const sample = {
      probes,
      clusters: probes.map((_, i) => `c${Math.floor(i / clusterSize)}`),
      seeds: seedCount > 1 ? shifts.map((_, index) => index + 1) : [],
      values: [],
      scores: shifts.map((shift) => drawScores(questions, design, shift, random)),
      support: design.isUnbounded ? 'real' : 'unit',
    } as const
    const rate = computeTrueRate(
      population === 'fixed' ? questions.map((type) => ({ ...type, share: 1 })) : types,
    )
    const quantity: Quantity = { kind: 'mean', sample }
    return { quantity, trueValues: shifts.map((shift) => (scope === 'recipe' ? rate : rate + shift)) }
  })
  const quantity = second ? minus(first.quantity, second.quantity) : first.quantity
  return {
    interval: estimateQuantity(quantity, { population, scope, draws: 399 }).interval,
    trueValues: first.trueValues.map((value, s) => value - (second?.trueValues[s] ?? 0)),
  }
}

const createRow = (name: string, arms: QuestionType[][], design: Design): TableRow => ({
  name,
  run(scale) {
    const random = createRandom(name)
    const [widths, missCounts] = [[], [0, 0]]
    const runTrials = (count: number): number => {
      while (widths.length < count) {
        const {
          interval: [low, high],
          trueValues,
        } = runStudy(arms, design, random)
        widths.push(high - low)
        missCounts[0] += Number(!(low <= Math.min(...trueValues)))
        missCounts[1] += Number(!(high >= Math.max(...trueValues)))
      }
      return Math.max(...missCounts) / count
    }
    let falseHoldRate = runTrials(scale * TRIAL_COUNT)
    if (falseHoldRate > NOMINAL_ERROR_RATE) falseHoldRate = runTrials(EXTENSION_FACTOR * scale * TRIAL_COUNT)
    const medianWidth = widths.sort((a, b) => a - b)[widths.length >> 1]
    return {
      cells: [widths.length, formatPercent(falseHoldRate), medianWidth.toPrecision(2)],
      failures: validateErrorRate('the false-hold rate', falseHoldRate, widths.length),
    }
  },
})

const createTypes = (
  rates: number[],
  fields: (rate: number) => Partial<QuestionType> = () => ({}),
): QuestionType[] => rates.map((rate) => ({ share: 1, rate, ...fields(rate) }))

const SKEWED_RATES = [0, 0, 0.02, 0.05, 0.1, 0.15, 0.3, 0.75]
const MIDDLE_RATES = [0.2, 0.3, 0.45, 0.6, 0.8]
const skewed = createTypes(SKEWED_RATES)
/** The filter drops more samples of the questions with high rates. */
const filtered = createTypes(SKEWED_RATES, (rate) => ({ keptRate: 0.95 - rate }))
const middleFiltered = createTypes(MIDDLE_RATES, (rate) => ({ keptRate: 1 - rate }))
const middleReversed = createTypes(MIDDLE_RATES, (rate) => ({ keptRate: rate }))
const rareKept = [
  { share: 0.96, rate: 0.05, keptRate: 0.1 },
  { share: 0.04, rate: 0.95 },
]

const COLUMNS = ['trials', 'false holds, %', 'median width']

export const samplesSection: Section = {
  id: 'samples',
  columns: COLUMNS,
  rows: [
    createRow('rate 17%, 8 questions × 100', [skewed], { questions: 8, samples: 100 }),
    createRow('rate 17%, 50 × 10', [skewed], { questions: 50, samples: 10 }),
    createRow('filtered, 8 × 100', [filtered], { questions: 8, samples: 100 }),
    createRow('filtered, 50 × 10', [filtered], { questions: 50, samples: 10 }),
    createRow('filtered, 300 × 2', [filtered], { questions: 300, samples: 2 }),
    createRow('rare questions keep 10 times as many samples, 40 × 10', [rareKept], {
      questions: 40,
      samples: 10,
    }),
    createRow('filtered, 120 × 4 in clusters of 4', [filtered], {
      questions: 120,
      samples: 4,
      clusterSize: 4,
    }),
    createRow('filtered, no range, 30 × 10', [middleFiltered], {
      questions: 30,
      samples: 10,
      isUnbounded: true,
    }),
    createRow('difference of opposite filters, 20 × 10', [middleFiltered, middleReversed], {
      questions: 20,
      samples: 10,
    }),
    createRow('difference of opposite filters, 200 × 1', [middleFiltered, middleReversed], {
      questions: 200,
      samples: 1,
    }),
    createRow('difference, rare questions keep more, 40 × 10', [rareKept, createTypes([0.05, 0.05])], {
      questions: 40,
      samples: 10,
    }),
    createRow('filtered, 50 × 5, each of 3 seeds', [middleFiltered], {
      questions: 50,
      samples: 5,
      seeds: 3,
      seedSd: 0.05,
    }),
    createRow('filtered, 50 × 5, mean over 5 seeds', [middleFiltered], {
      questions: 50,
      samples: 5,
      seeds: 5,
      seedSd: 0.05,
      scope: 'recipe',
    }),
    createRow('these very questions, filtered, 8 × 100', [filtered], {
      questions: 8,
      samples: 100,
      population: 'fixed',
    }),
    createRow('these very questions, no range, 8 × 10', [middleFiltered], {
      questions: 8,
      samples: 10,
      population: 'fixed',
      isUnbounded: true,
    }),
    createRow('these very questions, difference, 8 × 50', [middleFiltered, middleReversed], {
      questions: 8,
      samples: 50,
      population: 'fixed',
    }),
  ],
}

const addJudge = (types: QuestionType[], sensitivity = 0.9, specificity = 0.95): QuestionType[] =>
  types.map((type) => ({ ...type, sensitivity, specificity }))

/** The judge misses every case in one kind of question, and flags too many in another. */
const clusteredErrors = [
  { share: 1, rate: 0.8, sensitivity: 0, specificity: 1 },
  { share: 1, rate: 0.1, sensitivity: 1, specificity: 0.4 },
  { share: 3, rate: 0.3, sensitivity: 0.9, specificity: 0.95 },
]

export const goldSection: Section = {
  id: 'gold',
  columns: COLUMNS,
  rows: [
    ...[0.01, 0.2, 0.5].map((rate) =>
      createRow(`rate ${100 * rate}%, 500 answers, 50 gold`, [addJudge(createTypes([rate]))], {
        questions: 500,
        samples: 1,
        gold: 50,
      }),
    ),
    createRow('rate 30%, 200 answers, 5 gold', [addJudge(createTypes([0.3]))], {
      questions: 200,
      samples: 1,
      gold: 5,
    }),
    createRow('rate 30%, 200 answers, all gold', [addJudge(createTypes([0.3]))], {
      questions: 200,
      samples: 1,
      gold: 200,
    }),
    createRow(
      'a judge that flags nothing, rate 5%, 250 answers, 50 gold',
      [addJudge(createTypes([0.05]), 0, 1)],
      { questions: 250, samples: 1, gold: 50 },
    ),
    createRow(
      'a judge at chance, rate 40%, 250 answers, 100 gold',
      [addJudge(createTypes([0.4]), 0.5, 0.5)],
      { questions: 250, samples: 1, gold: 100 },
    ),
    createRow('filtered, 50 × 10, 100 gold', [addJudge(filtered)], { questions: 50, samples: 10, gold: 100 }),
    createRow('errors by question, 10 × 30, 60 gold', [clusteredErrors], {
      questions: 10,
      samples: 30,
      gold: 60,
    }),
    createRow('errors by question, 100 × 6, 400 gold', [clusteredErrors], {
      questions: 100,
      samples: 6,
      gold: 400,
    }),
    createRow('errors by cluster, 200 answers in clusters of 5, 100 gold', [clusteredErrors], {
      questions: 200,
      samples: 1,
      clusterSize: 5,
      gold: 100,
    }),
    createRow(
      'equal arms, sensitivity 90% and 50%, 300 answers, 100 gold each',
      [addJudge(createTypes(MIDDLE_RATES)), addJudge(createTypes(MIDDLE_RATES), 0.5)],
      { questions: 300, samples: 1, gold: 100 },
    ),
    createRow('40 × 5, 60 gold, each of 3 seeds', [addJudge(middleFiltered)], {
      questions: 40,
      samples: 5,
      gold: 60,
      seeds: 3,
      seedSd: 0.05,
    }),
    createRow('150 answers, 60 gold, mean over 4 seeds', [addJudge(createTypes(MIDDLE_RATES))], {
      questions: 150,
      samples: 1,
      gold: 60,
      seeds: 4,
      seedSd: 0.05,
      scope: 'recipe',
    }),
    createRow('these very questions, errors by question, 8 × 50, 100 gold', [clusteredErrors], {
      questions: 8,
      samples: 50,
      gold: 100,
      population: 'fixed',
    }),
  ],
}
