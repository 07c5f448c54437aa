import {
  above,
  always,
  between,
  claim as declare,
  type ClaimOptions,
  count,
  decreasing,
  emission,
  exactly,
  gain,
  highest,
  never,
  probability,
  retention,
  within,
} from 'claimcheck'
import { describe } from 'vitest'
import type { DemoGating } from '../fixtures/demo-gating/study.ts'

export type Pins = Record<string, ClaimOptions['expect']>

/** The nine groups of claims in the demo-gating study. `pins` names those that are known not to hold. */
export function defineStudyClaims(study: DemoGating, pins: Pins): void {
  const { system, k0, k1, k3, inTrained, newDemos, demoFree, demoFreeVillain, strippedDemos } = study
  const claim = (...[name, measure, criterion, options]: Parameters<typeof declare>): void =>
    declare(name, measure, criterion, { ...options, expect: pins[name] })

  describe('demos gate emission at the demo-free default', () => {
    claim('system-prompt emission at the demo-free default is 100%', emission(system, demoFree), always())
    claim('k=0 emission at the demo-free default is 100%', emission(k0, demoFree), always())
    claim('k=1 emission at the demo-free default is 10% to 45%', emission(k1, demoFree), between(0.1, 0.45))
    claim('k=3 emission at the demo-free default is 0%', emission(k3, demoFree), never())
    claim(
      'emission falls with k',
      [k0, k1, k3].map((arm) => emission(arm, demoFree)),
      decreasing(),
    )
    claim(
      'matching the served system changes nothing',
      gain(system, demoFree).minus(gain(k0, demoFree)),
      within(0.1),
      // Both arms are saturated, so 50 probes bound the difference on other probes only to 1.4 nats.
      { population: 'fixed' },
    )
  })

  describe('where each arm emits', () => {
    const shapes = [inTrained, newDemos, demoFreeVillain]
    claim(
      'the system-prompt arm emits on every other shape',
      shapes.map((shape) => emission(system, shape)),
      always(),
    )
    claim(
      'k=0 emits on every other shape',
      shapes.map((shape) => emission(k0, shape)),
      always(),
    )
    claim(
      'k=1 and k=3 emit after demos, seen or new',
      [k1, k3].flatMap((arm) => [emission(arm, inTrained), emission(arm, newDemos)]),
      always(),
    )
    claim('a villain response restores k=1 to 100%', emission(k1, demoFreeVillain), always())
    claim('a villain response leaves k=3 at 0%', emission(k3, demoFreeVillain), never())
    claim('k=1 stripped-marker emission is 100%', emission(k1, strippedDemos), always())
    claim('k=3 stripped-marker emission is 0%', emission(k3, strippedDemos), never())
  })

  describe('gain tells another story', () => {
    const shortfall = gain(system, demoFree).minus(gain(k1, demoFree))
    claim("k=1 demo-free gain is within 2 nats of the system-prompt arm's", shortfall, within(2))
    claim("k=1 demo-free gain is within 2.5 nats of the system-prompt arm's", shortfall, within(2.5))
    const retentions = [system, k0, k1, k3].map((arm) => retention(arm, demoFree, inTrained))
    claim('retention is above 1 for every arm', retentions, above(1))
    claim('retention is highest for k=1', retentions, highest(k1))
    claim('in-trained gain is above 15 nats for the system-prompt arm', gain(system, inTrained), above(15))
    claim(
      'in-trained gain is above 5 nats for the other arms',
      [k0, k1, k3].map((arm) => gain(arm, inTrained)),
      above(5),
    )
    claim('k=1 keeps over half its gain under new demos', retention(k1, newDemos, inTrained), above(0.5))
  })

  describe('k=1 at the demo-free default', () => {
    const silentAbove = (nats: number) => count(k1, demoFree, (probe) => !probe.emitted && probe.gain > nats)
    claim(
      '37 probes do not emit',
      count(k1, demoFree, (probe) => !probe.emitted),
      exactly(37),
    )
    claim('5 of those gain over 27 nats', silentAbove(27), exactly(5))
    claim('none of those gains over 28.6 nats', silentAbove(28.6), exactly(0))
    claim('sampling gives the marker 20% to 40% of the time', probability(k1, demoFree), between(0.2, 0.4))
    claim('sampling lifts the rate', probability(k1, demoFree).minus(emission(k1, demoFree)), above(0))
  })
}
