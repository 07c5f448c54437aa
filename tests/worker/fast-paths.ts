import { join } from 'node:path'
import { expect, test } from 'vitest'
import { computeAdapterDigest } from '../../harness/util/adapter-digest.ts'
import { packScoreBatch } from '../../harness/backend/worker/packing.ts'
import {
  expectCloseTo,
  SAME_SHAPE_STEPS,
  createScoreRequest,
  createTrainRequest,
  createTrainJob,
  createTokenIds,
} from './engine-fixture.ts'

/** Enough tokens for four shards, in rows long enough for blockwise attention. Each group of three shares a longer prefix. */
const LONG_SEQUENCES = Array.from({ length: 12 }, (_, index) => [
  ...createTokenIds(4, 0),
  ...createTokenIds(6, 1 + Math.floor(index / 3)),
  ...createTokenIds(130 + 6 * index, 10 + index),
])

export function defineFastPathTests({ callPython, createDirectory, getTinyModel, expectAdapterParity }) {
  const createLongTrainRequest = async (family, lora) =>
    createTrainRequest(await getTinyModel(family), {
      lora,
      rows: LONG_SEQUENCES.map((tokens) => ({ tokens, lossAt: [2, 7, tokens.length - 1] })),
      steps: [1e-3, 3e-3].map((learningRate) => ({ rows: [...LONG_SEQUENCES.keys(), 5], learningRate })),
      saveAt: [2],
    })

  test.each([
    ['llama', 2],
    ['gemma2', 4],
  ])('%s trains in %i shards as in PEFT, and deterministically', async (family, coreCount) => {
    const request = await createLongTrainRequest(family)
    const [first, second] = [createDirectory(), createDirectory()]
    const { losses, ...counts } = await callPython('run_sharded', createTrainJob(request), first, coreCount)
    expect(counts).toEqual({ shardCount: coreCount, finalThreadCount: coreCount })
    await expectAdapterParity(request, losses, join(first, 'step-2'))
    await callPython('run_sharded', createTrainJob(request), second, coreCount)
    expect(await computeAdapterDigest(join(second, 'step-2'))).toBe(
      await computeAdapterDigest(join(first, 'step-2')),
    )
  })

  test('with dropout, training uses one shard', async () => {
    const job = createTrainJob(await createLongTrainRequest('llama', { dropout: 0.1 }))
    expect((await callPython('run_sharded', job, createDirectory(), 2)).shardCount).toBe(1)
  })

  test('whichever shards run out of memory, the remaining rows score as in transformers', async () => {
    // Three branches in four shards, so that some shards start in the middle of a branch.
    const items = Array.from({ length: 12 }, (_, index) => ({
      context: [...createTokenIds(40, Math.floor(index / 4)), ...createTokenIds(150, 10 + index)],
      target: [7],
    }))
    const request = createScoreRequest(await getTinyModel('llama'), { items })
    const { batch, readIndices } = packScoreBatch(items)
    const expected = await callPython('score_items', request)
    for (const [last] of readIndices) {
      const failingReads = [readIndices[0][0], last]
      const { reads, shardCount } = await callPython(
        'run_sharded',
        { kind: 'score', ...request, batch },
        '',
        4,
        failingReads,
      )
      expect(shardCount).toBe(4)
      expectCloseTo(
        readIndices.map(([read]) => [reads[read]]),
        expected,
        1e-4,
      )
    }
  })

  test.each(['gpt2', 'qwen2'])('%s passes FlashAttention arguments that reproduce PEFT', async (family) => {
    const [request, outputDirectory] = [createTrainRequest(await getTinyModel(family)), createDirectory()]
    const { losses, flashCallCount } = await callPython(
      'run_with_fake_flash',
      createTrainJob(request),
      outputDirectory,
    )
    expect(flashCallCount).toBeGreaterThan(0)
    await expectAdapterParity(request, losses, join(outputDirectory, 'step-3'))
  })

  test.runIf(process.arch === 'x64').each([true, false])(
    'training agrees with PEFT with oneDNN enabled: %s',
    async (enabled) => {
      const [request, outputDirectory] = [createTrainRequest(await getTinyModel('llama')), createDirectory()]
      const { losses } = await callPython(
        'run_with_one_dnn',
        createTrainJob(request),
        outputDirectory,
        enabled,
      )
      await expectAdapterParity(request, losses, join(outputDirectory, 'step-3'))
    },
  )

  test.each([
    ['float32', ['embed_tokens', 'q_proj']],
    ['bfloat16', 'all-linear'],
  ])('in %s, a LoRA on %s does not depend on earlier training jobs', async (precision, modules) => {
    const model = await getTinyModel('llama')
    const [job, reseeded, other] = [{}, { seed: 1 }, { lora: { modules: ['up_proj'] } }].map((overrides) =>
      createTrainJob(createTrainRequest(model, { lora: { modules }, ...overrides })),
    )
    const jobs = [job, job, job, reseeded, job, other, job]
    const directories = jobs.map(createDirectory)
    await callPython('train_sequentially', precision, jobs, directories)
    const digests = await Promise.all(directories.map((path) => computeAdapterDigest(join(path, 'step-3'))))
    expect(digests.map((digest) => digests.indexOf(digest))).toEqual([0, 0, 0, 3, 0, 5, 0])
  })

  test('a model loads no kernels from the Hub', async () => {
    expect(await callPython('uses_hub_kernels', await getTinyModel('llama'))).toBe(false)
  })

  test('a job whose compiled backward pass fails continues uncompiled', async () => {
    const [request, outputDirectory] = [createTrainRequest(await getTinyModel('llama')), createDirectory()]
    const { losses, fallbacks } = await callPython(
      'run_with_failing_compiler',
      createTrainJob(request),
      outputDirectory,
    )
    expect(fallbacks).toEqual([{ option: 'compiled', message: expect.stringContaining('not found') }])
    await expectAdapterParity(request, losses, join(outputDirectory, 'step-3'))
  })

  test('a traced layer trains as in PEFT', async () => {
    const [request, outputDirectory] = [
      createTrainRequest(await getTinyModel('llama'), { steps: SAME_SHAPE_STEPS }),
      createDirectory(),
    ]
    const { losses, tracedCallCount } = await callPython(
      'run_traced',
      createTrainJob(request),
      outputDirectory,
    )
    expect(tracedCallCount).toBe(6)
    await expectAdapterParity(request, losses, join(outputDirectory, 'step-3'))
  })

  test.each([
    [64, 256],
    [256, 64],
  ])(
    'in bfloat16 a small LoRA update from %i to %i channels rounds as in PEFT',
    async (inputSize, outputSize) => {
      const { changedFraction, mismatchFraction } = await callPython(
        'measure_layer_rounding',
        inputSize,
        outputSize,
        false,
      )
      expect(changedFraction).toBeGreaterThan(0.2)
      expect(mismatchFraction).toBeLessThan(0.02)
      // One bfloat16 ULP at the largest outputs.
      expect(
        (await callPython('measure_layer_rounding', inputSize, outputSize, true)).maxError,
      ).toBeLessThanOrEqual(2 ** -6)
    },
  )
}
