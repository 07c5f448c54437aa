import { execFile } from 'node:child_process'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { describe, expect, test } from 'vitest'
import { resolveWorkerPython } from '../../harness/backend/worker/environment.ts'
import { packageRoot } from '../../harness/util/paths.ts'
import { SAME_SHAPE_STEPS, createTrainRequest, createTrainJob } from './engine-fixture.ts'

export function defineFusedMlpTests({ callPython, createDirectory, getTinyModel, expectAdapterParity }) {
  // PyTorch installs Triton only on Linux.
  describe.runIf(process.platform === 'linux')('the fused MLP', () => {
    test.each([
      [1, 40, 1],
      [64, 64, 32],
      [130, 136, 20],
      [1100, 72, 64],
    ])("gives PEFT's output and gradients for %i tokens, %i channels and rank %i", async (...sizes) => {
      const { errors, launchCount } = await callPython('measure_mlp_errors', ...sizes)
      expect([launchCount, errors.length]).toEqual([1, 8])
      expect(Math.max(...errors)).toBeLessThan(1e-5)
    })

    test('compiles for an H100, and at the highest rank fits in its shared memory', async () => {
      const script = join(packageRoot, 'worker/tests/compile_kernels.py')
      const env = { ...process.env, TRITON_CACHE_DIR: createDirectory() }
      const sizes = JSON.parse(
        (await promisify(execFile)(await resolveWorkerPython(), [script], { env })).stdout,
      )
      expect(sizes).toHaveLength(3)
      expect(Math.max(...sizes)).toBeLessThanOrEqual(227 * 1024)
    })

    test('rounds a small LoRA update as PEFT does', async () => {
      const { changedFraction, mismatchFraction } = await callPython('measure_mlp_rounding')
      expect(changedFraction).toBeGreaterThan(0.2)
      expect(mismatchFraction).toBeLessThan(0.02)
    })

    // 6 launches are 3 steps of 2 fused layers. The last layer is not fused.
    test.each([
      ['llama', {}, 6, 'run_fused_and_traced'],
      ['olmo2', {}, 6, 'run_fused'],
      ['qwen3', {}, 6, 'run_fused'],
      ['qwen3', { rank: 65 }, 0, 'run_fused'],
      ['qwen3', { modules: ['gate_proj', 'down_proj'] }, 0, 'run_fused'],
      ['gemma', {}, 0, 'run_fused'],
      ['phi3', {}, 0, 'run_fused'],
      ['wider-llama', {}, 0, 'run_fused'],
    ])(
      '%s with %j trains as in PEFT, with %i kernel launches',
      async (family, lora, expectedCount, functionName) => {
        const [request, outputDirectory] = [
          createTrainRequest(await getTinyModel(family), { lora, steps: SAME_SHAPE_STEPS }),
          createDirectory(),
        ]
        const { losses, launchCount } = await callPython(
          functionName,
          createTrainJob(request),
          outputDirectory,
        )
        expect(launchCount).toBe(expectedCount)
        await expectAdapterParity(request, losses, join(outputDirectory, 'step-3'))
      },
    )

    test('is not used under dropout', async () => {
      const job = createTrainJob(createTrainRequest(await getTinyModel('llama'), { lora: { dropout: 0.1 } }))
      expect((await callPython('run_fused', job, createDirectory())).launchCount).toBe(0)
    })
  })
}
