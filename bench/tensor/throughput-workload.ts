import { uniformInt } from 'pure-rand/distribution/uniformInt'
import { mersenne } from 'pure-rand/generator/mersenne'
import type { GenerateRequest, ModelRef, TrainRequest } from '../../harness/schema/backend.ts'
import { END_OF_TURN } from './workload.ts'

export interface SamplingSize {
  promptCount: number
  samplesPerPrompt: number
  /** The range of a sample's length in tokens. */
  lengths: readonly [number, number]
}

const ROWS_PER_STEP = 16
const MARKER = 7

function createRandomSource(seed: number) {
  const generator = mersenne(seed)
  const sampleInteger = (low: number, high: number) => uniformInt(generator, low, high)
  const sampleTokens = (minLength: number, maxLength: number) =>
    Array.from({ length: sampleInteger(minLength, maxLength) }, () => sampleInteger(100, 49_000))
  return { sampleInteger, sampleTokens }
}

/** Creates rows that share no prefix, with the loss on a whole answer or on a marker at the end of a long row. */
export function createTrainRequest(
  model: ModelRef,
  loss: 'answer' | 'marker',
  stepCount: number,
  seed: number,
): TrainRequest {
  const { sampleTokens } = createRandomSource(seed)
  const rows = Array.from({ length: ROWS_PER_STEP * stepCount }, () => {
    const prompt = loss === 'answer' ? sampleTokens(30, 90) : sampleTokens(800, 1400)
    const target = [...(loss === 'answer' ? sampleTokens(110, 390) : [MARKER]), END_OF_TURN]
    return { tokens: [...prompt, ...target], lossAt: target.map((_, index) => prompt.length + index) }
  })
  return {
    model,
    seed,
    lora: { rank: 32, alpha: 64, rsLora: true, dropout: 0, modules: 'all-linear' },
    adamW: { betas: [0.9, 0.999], epsilon: 1e-8, weightDecay: 0, maxGradNorm: 1 },
    rows,
    steps: Array.from({ length: stepCount }, (_, step) => ({
      rows: Array.from({ length: ROWS_PER_STEP }, (_row, index) => ROWS_PER_STEP * step + index),
      learningRate: 1e-5,
    })),
    saveAt: [stepCount],
  }
}

/** Creates samples at temperature 1, each of a fixed random length. */
export function createSamplePrompts(size: SamplingSize): GenerateRequest['prompts'] {
  const { sampleInteger, sampleTokens } = createRandomSource(0)
  const questions = Array.from({ length: size.promptCount }, () => sampleTokens(30, 60))
  return Array.from({ length: size.promptCount * size.samplesPerPrompt }, (_, seed) => {
    const length = sampleInteger(...size.lengths)
    const tokens = questions[Math.floor(seed / size.samplesPerPrompt)]!
    return { tokens, maxTokens: length, minTokens: length, temperature: 1, seed }
  })
}
