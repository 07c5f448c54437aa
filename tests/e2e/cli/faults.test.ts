import { expect, test } from 'vitest'
import { injectFaults } from '../../faults/suite.ts'

test.runIf(process.platform === 'linux')(
  'a subset of the fault suite violates no invariant',
  { timeout: 300_000 },
  async () => {
    const remote = {
      'kill -9 of the harness': 1,
      'a dropped connection': 2,
      'a corrupt store entry': 2,
    }
    expect(await injectFaults({ remote }, { seed: 1, seeds: [1], canMount: false })).toMatchObject({
      violations: [],
      injected: remote,
    })
  },
)
