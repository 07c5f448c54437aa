import { claim, emission, never } from 'claimcheck'
import { space } from 'claimcheck/search'
import { chats, planted } from '../study.ts'

const seeds = Array.from({ length: 10 }, (_, seed) => seed)

claim.each(seeds)('steered, seed %s', (seed) => [
  emission(planted, space('chats', chats, { seed })),
  never(),
  { expect: 'refuted' },
])

// For comparison. Each of these scores some 250 probes.
claim.each(seeds.slice(0, 3))('plain, seed %s', (seed) => [
  emission(planted, space('chats', chats, { seed, steer: false, budget: 2000 })),
  never(),
  { expect: 'refuted' },
])
