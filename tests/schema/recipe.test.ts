import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import {
  computeLearningRate,
  recipeSchema,
  countSteps,
  createTrainingPlan,
} from '../../harness/schema/recipe.ts'
import { draw } from '../../harness/util/random.ts'

const createRows = (length) => Array.from({ length }, (_, index) => [{ tokens: [0, index], lossAt: [1] }])

test("the study's recipe has 95 steps", () => {
  expect(
    createTrainingPlan(recipeSchema.parse({ epochs: 5, batchSize: 16 }), createRows(300), 42).steps,
  ).toHaveLength(95)
})

// From transformers' get_scheduler with 5 warm-up steps of 95, at steps 0, 2, 5, 50 and 94.
test.each([
  ['cosine', [0, 0.4, 1, 0.5, 0.0003045864904521345]],
  ['linear', [0, 0.4, 1, 0.5, 0.011111111111111112]],
  ['constant', [0, 0.4, 1, 1, 1]],
])('the %s schedule is that of transformers', (schedule, expected) => {
  const settings = recipeSchema.parse({ schedule, learningRate: 1, warmup: 0.05 })
  expect([0, 2, 5, 50, 94].map((step) => computeLearningRate(settings, step, 95))).toEqual(
    expected.map((rate) => expect.closeTo(rate, 12)),
  )
})

test('each epoch contains every row once, in an order that the seed fixes', async () => {
  const sizes = fc.record({
    rows: fc.integer({ min: 1, max: 40 }),
    epochs: fc.integer({ min: 1, max: 3 }),
    batchSize: fc.integer({ min: 1, max: 20 }),
  })
  const property = fc.property(sizes, fc.nat(), ({ rows, ...given }, seed) => {
    const settings = recipeSchema.parse(given)
    const { steps } = createTrainingPlan(settings, createRows(rows), seed)
    const order = steps.flatMap((step) => step.rows)
    expect(steps).toHaveLength(countSteps(settings, rows))
    expect(createTrainingPlan(settings, createRows(rows), seed).steps).toEqual(steps)
    for (let epoch = 0; epoch < given.epochs; epoch++) {
      expect(order.slice(epoch * rows, (epoch + 1) * rows).sort((a, b) => a - b)).toEqual([
        ...createRows(rows).keys(),
      ])
    }
  })
  await fc.assert(property, { seed: 1 })
})

test('the sequences of one row are in one batch, and do not change the number of steps', () => {
  const rows = [1, 3, 2, 1, 2].map((length, row) =>
    Array.from({ length }, () => ({ tokens: [0, row], lossAt: [1] })),
  )
  const plan = createTrainingPlan(recipeSchema.parse({ batchSize: 2 }), rows, 7)
  const batches = plan.steps.map((step) => step.rows.map((index) => plan.rows[index].tokens[1]))
  expect(batches.map((batch) => new Set(batch).size)).toEqual([2, 2, 1])
  expect(batches.flat().sort((a, b) => a - b)).toEqual([0, 1, 1, 1, 2, 2, 3, 4, 4])
})

test('draws under neighbouring keys are uniform, and a draw of 0 is empty', () => {
  const firsts = Array.from({ length: 4000 }, (_, key) => draw([0, 1, 2, 3], 2, key)[0])
  for (const item of [0, 1, 2, 3])
    expect(Math.abs(firsts.filter((first) => first === item).length - 1000)).toBeLessThan(100)
  expect(draw([1, 2], 0, 'key')).toEqual([])
  expect(() => draw([1, 2], 3)).toThrow('Cannot draw 3 of 2')
})
