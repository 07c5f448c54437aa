import { testHypothesis, type StatsOptions, type HypothesisTest } from '../../harness/stats/index.ts'
import { above, below, within } from '../stats/samples.ts'
import { DRAW_COUNT } from './coverage.ts'
import { createRandom } from './random.ts'
import { validateAtLeast, formatPercent, type Section, type TableRow, TRIAL_COUNT } from './section.ts'
import {
  createBernoulli,
  type Design,
  createNormal,
  simulatePairedDifference,
  simulateMean,
  type Simulator,
} from './simulators.ts'

/** Caps the advised sample size to limit run time. The cap can only lower the decision rate. */
const MAX_DESIGN = { probes: 400, seeds: 12 }

/** Simulates a study of a true claim and, if it is inconclusive, a follow-up study of the advised size. */
const createRow = (
  name: string,
  design: Design,
  createSimulator: (design: Design) => Simulator,
  test: HypothesisTest,
  options?: StatsOptions,
): TableRow => ({
  name,
  run(scale) {
    const random = createRandom(`advice ${name}`)
    const runStudy = (size: Design) =>
      testHypothesis(createSimulator(size).draw(random), test, { ...options, draws: DRAW_COUNT })
    let [inconclusiveCount, advisedCount, followUpDecidedCount, initiallyDecidedCount] = [0, 0, 0, 0]
    for (let trial = 0; trial < scale * TRIAL_COUNT; trial++) {
      const { advice } = runStudy(design)
      if (!advice) {
        initiallyDecidedCount++
        continue
      }
      inconclusiveCount++
      if (!advice.probes && !advice.seeds) continue
      advisedCount++
      const probes = Math.min(MAX_DESIGN.probes, advice.probes ?? design.probes)
      const seeds = Math.min(MAX_DESIGN.seeds, advice.seeds ?? design.seeds ?? 1)
      followUpDecidedCount += Number(runStudy({ ...design, probes, seeds }).verdict !== 'inconclusive')
    }
    return {
      cells: [
        formatPercent(initiallyDecidedCount / (initiallyDecidedCount + inconclusiveCount)),
        formatPercent(advisedCount / inconclusiveCount),
        formatPercent(followUpDecidedCount / advisedCount),
      ],
      failures: validateAtLeast('the follow-up decision rate', followUpDecidedCount / advisedCount, 0.6),
    }
  },
})

export const adviceSection: Section = {
  id: 'advice',
  columns: ['decided at first, %', 'of the rest, given a number, %', 'of those, decided at that size, %'],
  rows: [
    createRow(
      'rate 26% is below 40%, 50 probes',
      { probes: 50 },
      (design) => simulateMean(createBernoulli(0.26), design),
      below(0.4),
    ),
    createRow(
      'mean 0.3 is above 0, 20 probes',
      { probes: 20 },
      (design) => simulateMean(createNormal(0.3), design),
      above(0),
    ),
    createRow(
      'equal means are within 0.25, 20 probes',
      { probes: 20 },
      (design) => simulatePairedDifference(createNormal(), createNormal(), design),
      within(0.25),
    ),
    createRow(
      'mean 1 is above 0, 20 probes, 2 seeds, moderate effect',
      { probes: 20, seeds: 2, seedShare: 0.1 },
      (design) => simulateMean(createNormal(1), design),
      above(0),
    ),
    createRow(
      'the same, for the recipe',
      { probes: 20, seeds: 2, seedShare: 0.1 },
      (design) => simulateMean(createNormal(1), design),
      above(0),
      { scope: 'recipe' },
    ),
  ],
}
