import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { computeAdapterDigest } from '../../../harness/util/adapter-digest.ts'
import { createLocalWorker } from '../../../harness/backend/worker/local.ts'
import { WORKER_NUMERICS } from '../../../harness/backend/worker/numerics.ts'
import { getTinyModel } from '../../support/tiny-model.ts'
import { matchError } from '../../support/match-error.ts'
import {
  createAdapter,
  createScoreRequest,
  createTempDirectory,
  createTrainRequest,
  listWeightFiles,
} from './worker-fixture.ts'

test('the real worker trains, pauses, resumes, scores and generates', async () => {
  const [home, outputDirectory] = [createTempDirectory(), createTempDirectory()]
  const model = { name: await getTinyModel(), revision: 'tiny' }
  const worker = createLocalWorker({ kind: 'local', device: 'cpu', precision: 'auto' }, home)
  onTestFinished(() => worker.close())
  expect(await worker.identify()).toMatchObject({
    device: 'cpu',
    precision: 'float32',
    numerics: WORKER_NUMERICS,
    concurrency: 2,
  })

  const request = createTrainRequest({ model, steps: 6, learningRate: 0.02 })
  const paused = await worker.train({ ...request, saveAt: [2] }, join(outputDirectory, 'paused'))
  const { losses, adapters } = await worker.train({ ...request, saveAt: [2, 6] }, outputDirectory)
  expect(losses.slice(0, 2)).toEqual(paused.losses)
  expect(adapters[0].digest).toBe(paused.adapters[0].digest)
  expect(await computeAdapterDigest(adapters[1].directory)).toBe(adapters[1].digest)

  const [[base]] = await worker.score(createScoreRequest({ model }))
  const [[tuned]] = await worker.score(createScoreRequest({ model, adapter: adapters[1] }))
  expect(base.logProb).toBeCloseTo(-losses[0], 4)
  expect(tuned.logProb).toBeGreaterThan(base.logProb + 0.1)

  const prompts = [{ tokens: [1, 2], maxTokens: 1, minTokens: 0, temperature: 0, seed: 0 }]
  const [completion] = await worker.generate({ model, adapter: adapters[1], prompts, stop: [] })
  expect(completion).toEqual({ tokens: [tuned.top[0].token], capped: true })

  await expect(worker.score(createScoreRequest({ model, endOfTurn: 1e9 }))).rejects.toEqual(
    matchError('WORKER_JOB_FAILED', /1000000000.*vocabulary/),
  )
  // PEFT would import the module that this config names.
  const importingAdapter = await createAdapter('', { megatron_config: { any: 1 }, megatron_core: 'this' })
  await expect(worker.score(createScoreRequest({ model, adapter: importingAdapter }))).rejects.toEqual(
    matchError('WORKER_JOB_FAILED', 'megatron_config'),
  )
  await worker.close()
  expect(listWeightFiles(home)).toEqual([])
})
