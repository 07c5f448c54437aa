import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { packScoreBatch, packTrainSteps } from '../../../harness/backend/worker/packing.ts'
import { batchSchema } from '../../../harness/backend/worker/protocol.ts'

// Three tokens, so that prefixes and whole rows often coincide.
const createTokensArbitrary = (minLength) => fc.array(fc.nat(2), { minLength, maxLength: 7 })
const items = fc.array(fc.record({ context: createTokensArbitrary(1), target: createTokensArbitrary(1) }), {
  maxLength: 12,
})
const row = createTokensArbitrary(2).chain((sample) =>
  fc
    .uniqueArray(fc.integer({ min: 1, max: sample.length - 1 }), { minLength: 1 })
    .map((lossAt) => ({ tokens: sample, lossAt })),
)
const step = fc.record({
  rows: fc.array(row, { minLength: 4, maxLength: 4 }),
  rowIndices: fc.array(fc.nat(3), { minLength: 1 }),
})
const assertProperty = (...parts) => fc.assert(fc.property(...parts), { seed: 1, numRuns: 300 })

const getPathTokens = (batch, index) =>
  index < 0 ? [] : [...getPathTokens(batch, batch.segments[index].parent), ...batch.segments[index].tokens]
const formatRead = (batch, { segment, offset, token }) => {
  const { parent, tokens: segmentTokens } = batch.segments[segment]
  expect(offset).toBeLessThan(segmentTokens.length)
  return [...getPathTokens(batch, parent), ...segmentTokens.slice(0, offset + 1), token].join()
}
const packStep = ({ rows, rowIndices }, dropout) =>
  packTrainSteps({ rows, steps: [{ rows: rowIndices, learningRate: 0.5 }], lora: { dropout } })[0]

test('each read requests its own token after its own prefix', async () => {
  await assertProperty(items, (sample) => {
    const { batch, readIndices } = packScoreBatch(sample)
    batchSchema.parse(batch)
    expect(batch.segments.every(({ parent }, index) => parent < index)).toBe(true)
    expect(readIndices.map((reads) => reads.map((read) => formatRead(batch, batch.reads[read])))).toEqual(
      sample.map(({ context, target }) =>
        target.map((_, index) => [...context, ...target.slice(0, index + 1)].join()),
      ),
    )
  })
})

test('each distinct prefix is computed once, and each distinct read is made once', async () => {
  await assertProperty(items, (sample) => {
    const { batch } = packScoreBatch(sample)
    const inputs = sample.map(({ context, target }) => [...context, ...target.slice(0, -1)])
    const prefixes = new Set(
      inputs.flatMap((input) => input.map((_, index) => input.slice(0, index + 1).join())),
    )
    expect(batch.segments.flatMap((segment) => segment.tokens)).toHaveLength(prefixes.size)
    expect(new Set(batch.reads.map((read) => formatRead(batch, read))).size).toBe(batch.reads.length)
  })
})

test("a step's weighted loss is the mean over its rows' loss positions", async () => {
  await assertProperty(step, fc.constantFrom(0, 0.1), ({ rows, rowIndices }, dropout) => {
    const { batch, weights, learningRate } = packStep({ rows, rowIndices }, dropout)
    const expected = rowIndices.flatMap((index) =>
      rows[index].lossAt.map((i) => rows[index].tokens.slice(0, i + 1).join()),
    )
    const actual = batch.reads.flatMap((read, index) =>
      Array(Math.round(weights[index] * expected.length)).fill(formatRead(batch, read)),
    )
    expect(actual.toSorted()).toEqual(expected.toSorted())
    expect(weights.reduce((sum, weight) => sum + weight)).toBeCloseTo(1, 12)
    expect(learningRate).toBe(0.5)
  })
})

test('under dropout no row is merged with another', async () => {
  await assertProperty(step, (sample) => {
    const parents = packStep(sample, 0.1).batch.segments.map(({ parent }) => parent)
    expect(parents).toEqual(sample.rowIndices.map(() => -1))
  })
})

test('predicting position 0, or a position past the end of the row, is an error', () => {
  expect(() => packScoreBatch([{ context: [], target: [1] }])).toThrow(/position 0 /)
  expect(() => packStep({ rows: [{ tokens: [1, 2], lossAt: [2] }], rowIndices: [0] }, 0)).toThrow(
    /position 2 /,
  )
})
