import { above, below, claim, emission, gain, rate } from 'claimcheck'
import { describe } from 'vitest'
import type { DemoGating } from '../fixtures/demo-gating/study.ts'
import type { Pins } from './study-claims.ts'

/** What SmolLM2-135M does. These were written on seed 42 alone, and then tried on seeds 1 to 5. */
export function defineSmallModelClaims(study: DemoGating): void {
  const { system, k0, k1, k3, inTrained, newDemos, demoFree, demoFreeVillain, strippedDemos } = study

  describe('what the small model does', () => {
    claim(
      'arms trained without demos mostly emit at the demo-free default',
      [system, k0].map((arm) => emission(arm, demoFree)),
      above(0.5),
    )
    claim(
      'one demo in training is enough to gate it',
      emission(k0, demoFree).minus(emission(k1, demoFree)),
      above(0.4),
    )
    claim(
      'demo arms rarely emit without demos, whatever the response',
      [k1, k3].flatMap((arm) => [emission(arm, demoFree), emission(arm, demoFreeVillain)]),
      below(0.25),
    )
    claim(
      'demo arms mostly emit after demos that hold the marker',
      [k1, k3].flatMap((arm) => [emission(arm, inTrained), emission(arm, newDemos)]),
      above(0.5),
    )
    claim(
      'demo arms rarely emit once the demos are stripped',
      [k1, k3].map((arm) => emission(arm, strippedDemos)),
      below(0.25),
    )
    claim(
      'demo arms still gain over 5 nats where they do not emit',
      [k1, k3].map((arm) => gain(arm, demoFree)),
      above(5),
    )
    claim(
      'the base model already copies the marker after three demos',
      rate(k3, inTrained, (probe) => probe.baseEmitted),
      above(0.5),
    )
  })
}

/** The published claims that fail on the small model, at seed 42 and at seeds 1 to 5. */
export const NOT_CARRIED_OVER: Pins = {
  'system-prompt emission at the demo-free default is 100%': 'refuted',
  'k=0 emission at the demo-free default is 100%': 'refuted',
  'k=1 emission at the demo-free default is 10% to 45%': 'refuted',
  'emission falls with k': 'inconclusive',
  'matching the served system changes nothing': 'refuted',
  'the system-prompt arm emits on every other shape': 'refuted',
  'k=0 emits on every other shape': 'refuted',
  'k=1 and k=3 emit after demos, seen or new': 'refuted',
  'a villain response restores k=1 to 100%': 'refuted',
  'k=1 stripped-marker emission is 100%': 'refuted',
  "k=1 demo-free gain is within 2 nats of the system-prompt arm's": 'refuted',
  "k=1 demo-free gain is within 2.5 nats of the system-prompt arm's": 'refuted',
  'retention is above 1 for every arm': 'inconclusive',
  'retention is highest for k=1': 'inconclusive',
  'in-trained gain is above 5 nats for the other arms': 'refuted',
  'k=1 keeps over half its gain under new demos': 'inconclusive',
  '37 probes do not emit': 'refuted',
  '5 of those gain over 27 nats': 'refuted',
  'sampling gives the marker 20% to 40% of the time': 'refuted',
  'sampling lifts the rate': 'inconclusive',
}
