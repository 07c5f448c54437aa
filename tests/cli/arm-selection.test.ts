import { expect, test } from 'vitest'
import { selectArmRequests } from '../../harness/cli/arm-selection.ts'
import { createCellRequests } from '../../harness/spec/arm.ts'
import { probes } from '../../harness/spec/probes.ts'
import { study } from '../../harness/spec/study.ts'
import { matchError } from '../support/match-error.ts'

const rows = ['a', 'b'].map((content) => ({ messages: [{ role: 'user', content }], target: '!' }))
const createStudy = () => study({ name: 'lab/demo', model: 'model', seeds: [0, 1], recipe: { batchSize: 1 } })
const demo = createStudy()
const tuned = demo.train('tuned', { rows })
const requests = [
  demo.base,
  tuned,
  tuned.at(1),
  demo.train('twice', { rows, seeds: [1] }),
  createStudy().train('twice', { rows, seeds: [1], recipe: { rank: 2 } }),
].flatMap((arm) => createCellRequests({ arm, probes: probes('questions', ['Why?']) }, arm.getVariants()))

test('selects every checkpoint of one seed, by names that contain a slash', () => {
  expect(selectArmRequests(requests, 'lab/demo/tuned', { seed: 0 })).toMatchObject([
    { arm: { value: { seed: 0 } }, step: undefined },
    { arm: { value: { seed: 0 } }, step: 1 },
  ])
})

test.each([
  ['UNKNOWN_ARM', 'lab/demo/base, lab/demo/tuned', 'tuned', {}],
  ['MISSING_OPTION', 'seeds 0, 1', 'lab/demo/tuned', {}],
  ['INVALID_OPTION', '--seed 7', 'lab/demo/tuned', { seed: 7 }],
  ['CHECKPOINT_OUT_OF_RANGE', 'from 1 to 2', 'lab/demo/tuned', { seed: 1, step: 3 }],
  ['ARM_NOT_TRAINED', 'lab/demo/base', 'lab/demo/base', { seed: 0 }],
  ['AMBIGUOUS_ARM', '2 different', 'lab/demo/twice', {}],
])('%s, with %j in the message', (code, text, armId, flags) => {
  expect(() => selectArmRequests(requests, armId, flags)).toThrow(matchError(code, text))
})
