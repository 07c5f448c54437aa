import { audit, emission, gain } from 'claimcheck'
import { describe, expect, test } from 'vitest'
import { full } from '../fixtures/demo-gating/profiles.ts'
import { demoGating } from '../fixtures/demo-gating/study.ts'
import { defineStudyClaims } from './study-claims.ts'

const study = demoGating(full)

// The authors state these two as point estimates. Their intervals leave them open.
defineStudyClaims(study, {
  "k=1 demo-free gain is within 2 nats of the system-prompt arm's": 'inconclusive',
  'sampling lifts the rate': 'inconclusive',
})

describe('what the validity checks find', () => {
  const { system, k0, k1, k3, inTrained, newDemos, demoFree, demoFreeVillain, strippedDemos } = study
  const arms = [system, k0, k1, k3]

  test('only 15 of the 18 cells differ', async () => {
    const { duplicates } = await audit([
      ...arms.flatMap((arm) =>
        [inTrained, newDemos, demoFree, demoFreeVillain].map((shape) => gain(arm, shape)),
      ),
      ...[k1, k3].map((arm) => gain(arm, strippedDemos)),
    ])
    expect(duplicates).toEqual([
      ['k0 on demoFreeVillain', 'k0 on inTrained', 'k0 on newDemos'],
      ['system on inTrained', 'system on newDemos'],
    ])
  })

  test('every in-trained cell is saturated', async () => {
    const { saturated } = await audit(arms.map((arm) => emission(arm, inTrained)))
    expect(saturated).toEqual(arms.map(({ name }) => `${name} on inTrained`))
  })
})
