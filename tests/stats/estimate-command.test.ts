import { expect, test, vi } from 'vitest'
import { createEstimateCommand } from '../../harness/cli/estimate.ts'
import { toJsonLines, createTempFileWriter } from '../data/files.ts'

const writeFile = createTempFileWriter()

const writeScores = (name, logProb) =>
  writeFile(
    name,
    toJsonLines(
      ...Array.from({ length: 50 }, (_, i) => ({ probe: `q${i}`, logProb, baseLogProb: -20 - i / 10 })),
    ),
  )

async function runEstimate(...args) {
  const log = vi.spyOn(console, 'log').mockImplementation(() => {})
  try {
    await createEstimateCommand()
      .exitOverride()
      .parseAsync([...args, '--json'], { from: 'user' })
    return JSON.parse(log.mock.calls[0][0])
  } finally {
    log.mockRestore()
  }
}

test('a perfect cell is floored, and has a zero-width interval on a fixed population', async () => {
  const args = [writeScores('perfect.jsonl', 0), '--measure', 'logProb']
  expect(await runEstimate(...args)).toMatchObject({
    interval: [expect.closeTo(-1.422, 3), 0],
    quantity: { clipping: 'floored' },
  })
  expect(await runEstimate(...args, '--population', 'fixed')).toMatchObject({
    interval: [0, 0],
    population: 'fixed',
  })
})

test('a difference of gains has the interval of the difference of log-probabilities', async () => {
  const files = [writeScores('first.jsonl', -0.1), '--vs', writeScores('second.jsonl', -0.2)]
  const { interval } = await runEstimate(...files, '--measure', 'logProb')
  expect((await runEstimate(...files, '--measure', 'gain')).interval).toEqual(
    interval.map((end) => expect.closeTo(end, 6)),
  )
})

test('one file against several seeds is named as a single run', async () => {
  const seedFiles = [1, 2, 3].map((seed) => writeScores(`seed${seed}.jsonl`, -seed / 10))
  const { scope } = await runEstimate(
    writeScores('external.jsonl', 0),
    '--vs',
    ...seedFiles,
    '--measure',
    'logProb',
  )
  expect(scope).toMatch(/^each of 3 seeds, with a single run of .*external\.jsonl$/)
})
