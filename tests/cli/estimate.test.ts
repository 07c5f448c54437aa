import { expect, onTestFinished, test, vi } from 'vitest'
import { createEstimateCommand } from '../../harness/cli/estimate.ts'
import { SLOT_MEASURE_NAMES } from '../../harness/schema/measures.ts'
import { createProject } from '../support/project.ts'

const TABLE = 'probe,emitted,logProb,baseLogProb,margin,endMargin\na,1,-1,-5,2,6\nb,0,-3,-9,-1,2\n'
const EXPECTED = {
  emission: ['rate', 0.5],
  probability: ['rate', (Math.exp(-1) + Math.exp(-3)) / 2],
  logProb: ['nats', -2],
  gain: ['nats', 5],
  margin: ['nats', 0.5],
  endMargin: ['nats', 4],
}

test.each(SLOT_MEASURE_NAMES)('`estimate` accepts --measure %s', async (measure) => {
  const project = createProject({ 'scores.csv': TABLE })
  const log = vi.spyOn(console, 'log').mockImplementation(() => {})
  onTestFinished(() => log.mockRestore())
  onTestFinished(project.remove)
  await createEstimateCommand().parseAsync([project.path('scores.csv'), '--measure', measure, '--json'], {
    from: 'user',
  })
  const [unit, mean] = EXPECTED[measure]
  expect(JSON.parse(log.mock.lastCall[0])).toMatchObject({ unit, estimate: expect.closeTo(mean, 9) })
})
