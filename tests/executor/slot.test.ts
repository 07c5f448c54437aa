import { expect, test } from 'vitest'
import { computeSlot } from '../../harness/executor/readings/slot.ts'

const chat = { decode: ([token]) => `<${token}>` }
const createPosition = (logProb, ...top) => ({
  logProb,
  endOfTurnLogProb: -9,
  top: top.map(([token, value]) => ({ token, logProb: value })),
})

test('a target of several tokens has their summed log-probability, and is emitted only if each is greedy', () => {
  const first = createPosition(-0.25, [1, -0.25], [7, -2])
  expect(computeSlot([first, createPosition(-0.5, [2, -0.5], [8, -1])], [1, 2], chat)).toMatchObject({
    emitted: true,
    logProb: -0.75,
    margin: 0.5,
    endMargin: 8.75,
  })
  expect(computeSlot([first, createPosition(-3, [8, -1], [9, -2])], [1, 2], chat)).toMatchObject({
    emitted: false,
    logProb: -3.25,
    margin: -2,
    rivals: [
      { text: '<8>', logProb: -1 },
      { text: '<9>', logProb: -2 },
    ],
  })
})
