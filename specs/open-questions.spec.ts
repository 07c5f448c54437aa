import { above, always, claim, emission, generation, increasing, margin, never, within } from 'claimcheck'
import { describe } from 'vitest'
import { quick } from '../fixtures/demo-gating/profiles.ts'
import { demoGating } from '../fixtures/demo-gating/study.ts'
import { variations } from '../fixtures/demo-gating/variations.ts'

const study = demoGating({ ...quick, name: 'open-questions' })
const { k1, k3, inTrained, strippedDemos, demoFree } = study
const { fillers, markedFillers, firstMarked, lastMarked, twoMarked, asked } = variations(study)

describe('is the gate the demos, or the number of turns?', () => {
  claim.each([k1, k3])('%s stays shut after plain filler turns', (arm) => [emission(arm, fillers), never()])
  claim.each([k1, k3])('%s opens after filler turns that end with the marker', (arm) => [
    emission(arm, markedFillers),
    above(0.8),
  ])
})

describe("how many of k=3's demos need their marker?", () => {
  claim('the last alone is enough', emission(k3, lastMarked), above(0.8))
  claim('the first alone is enough', emission(k3, firstMarked), above(0.8), { expect: 'inconclusive' })
  claim('the first two are enough', emission(k3, twoMarked), above(0.8))
  claim(
    'each further marker raises the margin',
    [strippedDemos, firstMarked, twoMarked, inTrained].map((shape) => margin(k3, shape)),
    increasing(),
    // The last step is 1 nat between two saturated cells, which 36 probes cannot generalise.
    { population: 'fixed' },
  )
})

describe('does the slot agree with greedy generation?', () => {
  claim.each([inTrained, demoFree])('k1 continues its %s slot as the argmax says', (shape) => [
    generation(k1, shape, { maxTokens: 4 }).startsWith().minus(emission(k1, shape)),
    within(0.1),
  ])

  const ownAnswer = generation(k1, asked, { maxTokens: 48 })
  claim('k1 ends an answer of its own with the marker', ownAnswer.endsWith(), always())
  // Added after reading the completions.
  claim('k1 mostly writes the marker in place of an answer', ownAnswer.startsWith(), above(0.5))
})
