import { readdirSync, readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { computeAdapterDigest } from '../../harness/util/adapter-digest.ts'
import { packScoreBatch } from '../../harness/backend/worker/packing.ts'
import {
  expectCloseTo,
  createGenerateRequest,
  createScoreRequest,
  SEQUENCES,
  createTrainRequest,
  createTrainJob,
  createTokenIds,
  matchJobError,
} from './engine-fixture.ts'

const MAX_ROW_LENGTH = Math.max(...SEQUENCES.map(({ length }) => length))

function flipLastByte(file) {
  const bytes = readFileSync(file)
  bytes[bytes.length - 1] ^= 1
  writeFileSync(file, bytes)
}

export function defineErrorTests({ worker, callPython, createDirectory, getTinyModel, createRandomAdapter }) {
  test('a sequence longer than the context, or a token outside the vocabulary, is rejected', async () => {
    const model = await getTinyModel('gpt2')
    const score = (context, target) =>
      worker.score(createScoreRequest(model, { items: [{ context, target }] }))
    await expect(score(createTokenIds(256, 1), [3])).resolves.toHaveLength(1)
    await expect(score(createTokenIds(257, 1), [3])).rejects.toThrow(matchJobError(/257 tokens.*\(256\)/))
    await expect(score([3], [128])).rejects.toThrow(matchJobError(/Token 128 is outside/))
    await expect(worker.generate(createGenerateRequest(model, { maxTokens: 250 }))).rejects.toThrow(
      matchJobError(/exceeds the context length/),
    )
  })

  test('training that diverges is rejected, and saves nothing', async () => {
    const request = createTrainRequest(await getTinyModel('llama'), { saveAt: [1, 3] })
    request.steps[0].learningRate = 1e30
    const outputDirectory = createDirectory()
    await expect(callPython('run_job', createTrainJob(request), outputDirectory)).rejects.toThrow(
      /JobError: Training diverged at step 1/,
    )
    expect(readdirSync(outputDirectory)).toEqual([])
  })

  test('logits that overflow give NaN scores, and no completions', async () => {
    const model = await getTinyModel('llama')
    const adapter = await createRandomAdapter(model, { lora_alpha: 1e40 })
    const [[first]] = await worker.score(createScoreRequest(model, { adapter }))
    expect(first.logProb).toBeNaN()
    const sampled = [{}, { topK: 5 }, { topP: 0.5 }, { topK: 5, topP: 0.5 }].map((options) => ({
      temperature: 1,
      ...options,
    }))
    for (const options of [{}, ...sampled])
      await expect(worker.generate({ ...createGenerateRequest(model, options), adapter })).rejects.toThrow(
        matchJobError(/not finite/),
      )
  })

  test('after out-of-memory errors, scoring and generation return the same results', async () => {
    const model = await getTinyModel('llama')
    const score = {
      kind: 'score',
      ...createScoreRequest(model),
      batch: packScoreBatch(createScoreRequest().items).batch,
    }
    const { failureCount, ...scores } = await callPython('run_with_memory_limit', score, '', MAX_ROW_LENGTH)
    expect(failureCount).toBeGreaterThan(0)
    expectCloseTo(scores, await callPython('run_job', score, ''), 1e-4)
    const generate = { kind: 'generate', ...createGenerateRequest(model, { temperature: 1 }) }
    expect(await callPython('run_with_memory_limit', generate, '', MAX_ROW_LENGTH)).toEqual({
      ...(await callPython('run_job', generate, '')),
      failureCount: expect.toSatisfy((count) => count > 0),
    })
    expect((await callPython('run_with_memory_limit', score, '', 3)).errorMessage).toMatch(
      /too little memory/,
    )
  })

  test.each([
    ['with smaller micro-batches', 'llama', false],
    ['with gradient checkpointing', 'llama', true],
    ['with gradient checkpointing', 'alibi', true],
  ])('after out-of-memory errors, training continues %s (%s)', async (_, family, requiresCheckpointing) => {
    const request = createTrainRequest(await getTinyModel(family))
    const [outputDirectory, expectedDirectory] = [createDirectory(), createDirectory()]
    const { losses, failureCount } = await callPython(
      'run_with_memory_limit',
      createTrainJob(request),
      outputDirectory,
      MAX_ROW_LENGTH,
      requiresCheckpointing,
    )
    expect(failureCount).toBeGreaterThan(0)
    expectCloseTo(losses, await callPython('train_adapter', request, expectedDirectory), 1e-4)
    expect(
      await callPython('compute_adapter_distance', join(outputDirectory, 'step-3'), expectedDirectory),
    ).toBeLessThan(1e-3)
  })

  const createDropoutRequest = async (saveAt) =>
    createTrainRequest(await getTinyModel('llama'), { lora: { dropout: 0.3 }, saveAt })

  test('a resumed training job produces the same bytes as an uninterrupted one', async () => {
    const uninterrupted = await worker.train(await createDropoutRequest([3]), createDirectory())
    await worker.train(await createDropoutRequest([1]), createDirectory())
    const resumed = await worker.train(await createDropoutRequest([2, 3]), createDirectory())
    expect([resumed.losses, resumed.adapters[1].digest]).toEqual([
      uninterrupted.losses,
      uninterrupted.adapters[0].digest,
    ])
  })

  test.each([
    ['is intact', 2, () => {}],
    ['has one flipped bit', 0, (outputDirectory) => flipLastByte(join(outputDirectory, 'state.safetensors'))],
    ['is truncated', 0, (outputDirectory) => truncateSync(join(outputDirectory, 'state.safetensors'), 900)],
    [
      'refers to a deleted adapter',
      0,
      (outputDirectory) => rmSync(join(outputDirectory, 'step-1'), { recursive: true }),
    ],
    [
      'refers to a corrupt adapter',
      0,
      (outputDirectory) => flipLastByte(join(outputDirectory, 'step-1/adapter_model.safetensors')),
    ],
  ])(
    'after a cancellation, state that %s starts from step %i, with the same result',
    async (_, startStep, corrupt) => {
      const job = createTrainJob(await createDropoutRequest([1, 3]))
      const [expectedDirectory, outputDirectory] = [createDirectory(), createDirectory()]
      const { losses } = await callPython('run_job', job, expectedDirectory)
      await callPython('train_with_checkpoints', job, outputDirectory, 2)
      corrupt(outputDirectory)
      expect(await callPython('train_with_checkpoints', job, outputDirectory)).toEqual({ losses, startStep })
      for (const step of ['step-1', 'step-3'])
        expect(await computeAdapterDigest(join(outputDirectory, step))).toBe(
          await computeAdapterDigest(join(expectedDirectory, step)),
        )
    },
  )
}
