import { mkdtempSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, test } from 'vitest'
import { packScoreBatch } from '../../../harness/backend/worker/packing.ts'
import { createTempDirectory } from '../../backend/worker/worker-fixture.ts'
import { startPython } from '../../worker/python.ts'
import {
  createGenerateRequest,
  getTargetModules,
  PACKED_FAMILIES,
  UNPACKED_FAMILIES,
  createSampleRequest,
  createScoreRequest,
  SAMPLING_OPTIONS,
  SEQUENCES,
  createTrainRequest,
  createTrainJob,
} from '../../worker/engine-fixture.ts'

const MODES = [
  { precision: 'float32', compiled: false },
  { precision: 'bfloat16', compiled: false },
  { precision: 'bfloat16', compiled: true },
]
// The fused MLP supports ranks up to 64.
const RANKS = { granite: 24, llama: 64, olmo2: 128, qwen3: 16 }
const FUSED_FAMILIES = ['granite', 'llama', 'mistral', 'olmo3', 'qwen2', 'qwen3', 'smollm3']
// FlashAttention does not support logit soft-capping, and only layers that use it are compiled.
const COMPILED_FAMILIES = PACKED_FAMILIES.filter((family) => family !== 'gemma2')

const rootDirectory = createTempDirectory(afterAll)
const createDirectory = () => mkdtempSync(join(rootDirectory, 'directory-'))

const getLogProbs = (reads) => reads.map(({ logProb }) => logProb)
const computeRmsError = (actual, expected) =>
  Math.hypot(...actual.map((value, index) => value - expected[index])) / Math.sqrt(expected.length)

function createRequests(model, family) {
  const rank = RANKS[family] ?? 4
  const lora = { rank, alpha: Math.sqrt(rank), modules: getTargetModules(family) }
  const train = createTrainRequest(model, { lora })
  // With this epsilon a step is proportional to the gradient, so a gradient of the wrong scale is detected.
  train.adamW = { ...train.adamW, epsilon: 1, weightDecay: 0, maxGradNorm: 1e6 }
  train.steps = train.steps.map((step) => ({ ...step, learningRate: 0.05 }))
  const items = SEQUENCES.map((tokens) => ({ context: tokens.slice(0, 1), target: tokens.slice(1) }))
  // Long enough for a second tile of keys in a paged cache, and for a second round in a padded one.
  const generate = { ...createGenerateRequest(model, { maxTokens: 140, minTokens: 0 }), stop: [] }
  return { train, score: createScoreRequest(model, { items, temperature: 1 }), generate }
}

const CASES = [
  ...[...PACKED_FAMILIES, ...UNPACKED_FAMILIES].map((family) => ({ name: family, family })),
  { name: 'a model that cannot be captured', family: 'dynamic-rope', disabledOptions: ['cuda_graphs'] },
  {
    name: 'llama with no C compiler',
    family: 'llama',
    env: { CC: 'false', TRITON_CACHE_DIR: createDirectory(), TORCHINDUCTOR_CACHE_DIR: createDirectory() },
    disabledOptions: ['compiled', 'paged_cache'],
  },
]

test.concurrent.for(CASES)(
  '$name on a GPU is as close to float32 as transformers and PEFT are',
  async ({ family, env, disabledOptions }, { annotate, expect, onTestFinished }) => {
    const { call, stop } = await startPython({ TORCHINDUCTOR_COMPILE_THREADS: '1', ...env })
    onTestFinished(stop)
    const model = { name: createDirectory(), revision: family }
    await call('write_family_model', family, model.name)
    const { train, score, generate } = createRequests(model, family)
    const adapter = { directory: createDirectory() }
    await call('train_adapter', train, adapter.directory)
    const scoreWithReference = (overrides) => call('score_items', { ...score, adapter, ...overrides })
    const expectedLogProbs = getLogProbs((await scoreWithReference()).flat())

    /** Returns the largest log-probability gap between the most likely token and the generated one. */
    async function computeMaxRegret(completions) {
      const items = completions.map(({ tokens }, index) => ({
        context: generate.prompts[index].tokens,
        target: tokens,
      }))
      return Math.max(
        ...(await scoreWithReference({ items })).flat().map(({ top, logProb }) => top[0].logProb - logProb),
      )
    }
    const computeErrors = async (outputDirectory, reads, completions) => ({
      adapter: await call('compute_adapter_distance', outputDirectory, adapter.directory),
      scores: computeRmsError(getLogProbs(reads), expectedLogProbs),
      generation: await computeMaxRegret(completions),
    })

    const [precision, referenceDirectory] = ['bfloat16', createDirectory()]
    await call('train_adapter', { ...train, precision }, referenceDirectory)
    const referenceErrors = await computeErrors(
      referenceDirectory,
      (await scoreWithReference({ precision })).flat(),
      await call('generate_greedily', { ...generate, adapter, precision }),
    )
    await annotate(`reference bfloat16: ${JSON.stringify(referenceErrors)}`)

    const { batch, readIndices } = packScoreBatch(score.items)
    const jobs = { train: createTrainJob(train), score: { ...score, batch }, generate }
    const runs = []
    for (const mode of MODES) {
      const [name, outputDirectory] = [JSON.stringify(mode), createDirectory()]
      const actual = await call(
        'run_on_gpu',
        mode.precision,
        mode.compiled,
        jobs,
        adapter.directory,
        outputDirectory,
      )
      const reads = readIndices.flat().map((read) => actual.reads[read])
      const errors = await computeErrors(
        join(outputDirectory, `step-${train.saveAt[0]}`),
        reads,
        actual.completions,
      )
      await annotate(`${name}: ${JSON.stringify(errors)}`)
      runs.push({ mode, name, actual, errors })
    }

    // A maximum is noisier than a mean, so the generation limit has a floor derived from the score error.
    const limits = {
      adapter: 2 * referenceErrors.adapter,
      scores: 2 * referenceErrors.scores,
      generation: Math.max(2 * referenceErrors.generation, 10 * referenceErrors.scores),
    }
    for (const { mode, name, actual, errors } of runs) {
      for (const [metric, error] of Object.entries(errors))
        expect
          .soft(error, `${metric} ${name}`)
          .toBeLessThan(mode.precision === 'float32' ? 1e-3 : limits[metric])
      if (disabledOptions) continue
      const [isPacked, usesFlash] = [PACKED_FAMILIES, COMPILED_FAMILIES].map((families) =>
        families.includes(family),
      )
      expect.soft(actual.fallbacks, name).toEqual([])
      expect.soft(actual.fastPaths, name).toEqual({
        compiled: mode.compiled && usesFlash,
        compiledDecoding: mode.compiled && usesFlash,
        fused: mode.compiled && actual.isHopper && FUSED_FAMILIES.includes(family),
        trainingGraph: mode.precision === 'bfloat16' && usesFlash,
        decodingGraph: isPacked,
        paged: isPacked,
      })
    }
    const fallbacks = runs.flatMap(({ actual }) => actual.fallbacks)
    expect(new Set(fallbacks.map(({ option }) => option))).toEqual(new Set(disabledOptions))
  },
)

test.concurrent.for([false, true])(
  "on a GPU each sampled token lies at the quantile that its prompt's seed determines (compiled: %s)",
  async (compiled, { expect, onTestFinished }) => {
    const { call, stop } = await startPython({ TORCHINDUCTOR_COMPILE_THREADS: '1' })
    onTestFinished(stop)
    const model = { name: createDirectory(), revision: 'large-vocabulary' }
    await call('write_family_model', model.revision, model.name)
    // The first two prompts share a batch, which shrinks through two smaller bucket sizes.
    const request = createSampleRequest(model, 90, 100, SAMPLING_OPTIONS)
    const { completions, fallbacks, captureCount } = await call('sample_on_gpu', request, compiled)
    expect(fallbacks).toEqual([])
    expect(captureCount).toBeGreaterThan(4)
    expect(new Set(completions.map(({ capped }) => capped))).toEqual(new Set([true, false]))
    const errors = await call('measure_quantile_errors', request, completions)
    expect(errors.length).toBeGreaterThan(10_000)
    // Rounding can move a token across the top-k or top-p boundary, which shifts that step's whole CDF.
    expect(errors.filter((error) => error > 1e-4).length).toBeLessThan(errors.length / 2000)
  },
)
