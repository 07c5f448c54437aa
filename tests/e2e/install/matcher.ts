// Copied into a new project's specs, to be type-checked and run there.
import { always, emission, never } from 'claimcheck'
import { expect, test } from 'vitest'
import { adapter, questions } from '../studies/greeting/study.js'

test('toHold works in a hand-written test', async () => {
  await expect(emission(adapter, questions)).toHold(always())
  await expect(emission(adapter, questions)).not.toHold(never(), { level: 0.9 })
})

// @ts-expect-error A number is not a criterion.
export const passInvalidCriterion = () => expect(emission(adapter, questions)).toHold(0.5)
// @ts-expect-error The arm comes first.
export const passSwappedArguments = () => emission(questions, adapter)
