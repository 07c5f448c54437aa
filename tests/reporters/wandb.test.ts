import { chmodSync } from 'node:fs'
import { expect, onTestFinished, test, vi } from 'vitest'
import { createWandbReporter } from '../../reporters/wandb/index.ts'
import { createWandbRuns } from '../../reporters/wandb/runs.ts'
import { createTempFileWriter } from '../data/files.ts'
import { matchError } from '../support/match-error.ts'
import { createCell, createClaim, createErrorClaim, createRun, createSummaries } from './result-fixtures.ts'

const writeFile = createTempFileWriter()

const createSeedCells = (step, logOdds) =>
  [1, 2].map((seed) => {
    const cell = createCell({ arm: 'k1', probeSet: 'plain', seed, step, logOdds, probes: 10 })
    return { ...cell, losses: cell.losses.slice(0, step) }
  })
const groups = [createSeedCells(6, -1), createSeedCells(undefined, 1)]
const result = createRun({
  cells: groups.flat(),
  summaries: groups.flatMap((cells) => createSummaries(cells, ['emission'])),
  claims: [createClaim({ verdict: 'refuted' }), createErrorClaim('failed')],
})
const [, secondSeed, verdicts] = createWandbRuns(result)

test("an arm's run has that seed's losses, and its measures at each checkpoint", () => {
  const computeRate = ({ observations }) => observations.filter(({ emitted }) => emitted).length / 10
  const getSeries = (name) =>
    secondSeed.history
      .filter(([, metrics]) => name in metrics)
      .map(([step, metrics]) => [step, metrics[name]])
  expect(secondSeed).toMatchObject({ name: 'gating/k1, seed 2', config: { recipe: { rank: 32 } } })
  expect(getSeries('train/loss')).toEqual(groups[1][1].losses.map((loss, index) => [index + 1, loss]))
  expect(getSeries('emission/plain')).toEqual([
    [6, computeRate(groups[0][1])],
    [24, computeRate(groups[1][1])],
  ])
})

test('the verdicts run lists every claim, and no run has a probe', () => {
  expect(verdicts.summary).toMatchObject({ 'verdicts/holds': 0, 'verdicts/refuted': 1, 'verdicts/error': 1 })
  expect(verdicts.tables.claims.data.map((row) => [row[1], ...row.slice(6, 9)])).toEqual([
    ['refuted', 0.26, 0.1463, 0.4034],
    ['error', null, null, null],
  ])
  expect(JSON.stringify(createWandbRuns(result))).not.toContain('Why does question')
})

test('a missing interpreter or an unknown option fails when the reporter is created', () => {
  expect(() => createWandbReporter({ python: './absent-python' })).toThrow(
    matchError('REPORTER_LOAD_FAILED', 'ENOENT'),
  )
  expect(() => createWandbReporter({ apiKey: 'secret' })).toThrow(
    matchError('INVALID_ARGUMENT', /^(?!.*secret).*apiKey/),
  )
})

test("the client's error is reported without the key", async () => {
  const python = writeFile(
    'python',
    '#!/bin/sh\n[ "$(cat)" = "[]" ] && exit 0\necho "key $WANDB_API_KEY rejected" >&2\nexit 1\n',
  )
  chmodSync(python, 0o755)
  vi.stubEnv('WANDB_API_KEY', 'secret')
  onTestFinished(() => vi.unstubAllEnvs())
  await expect(createWandbReporter({ python }).onFinish(result)).rejects.toThrow(
    matchError('REPORTER_FAILED', 'key [redacted] rejected'),
  )
})
