import { uniformInt } from 'pure-rand/distribution/uniformInt'
import { mersenne } from 'pure-rand/generator/mersenne'
import type { GenerateRequest, ModelRef, ScoreRequest, TrainRequest } from '../../harness/schema/backend.ts'

export interface WorkloadSize {
  /** The number of training steps per arm. */
  stepCount: number
  /** The number of probes per cell. */
  probeCount: number
  /** The number of responses to generate. */
  responseCount: number
  /** The mean response length in tokens. The standard deviation is 0.32 times this. */
  meanResponseLength: number
}

export interface Workload {
  model: ModelRef
  arms: { name: string; training: TrainRequest; cells: ScoreRequest['items'] }[]
  /** Prompts with no shared prefix. */
  distinct: ScoreRequest['items']
  generation: GenerateRequest
}

export const END_OF_TURN = 2
const [START, NEWLINE, SYSTEM, USER, ASSISTANT, MARKER] = [1, 3, 4, 5, 6, 7]
const createTurn = (role: number, content: number[]) => [
  START,
  role,
  NEWLINE,
  ...content,
  END_OF_TURN,
  NEWLINE,
]
const createArray = <T>(count: number, createItem: (index: number) => T) =>
  Array.from({ length: count }, (_, index) => createItem(index))

/** Creates random tokens in the shape of the demo-gating study. Speed depends only on lengths and shared prefixes. */
export function createWorkload(model: ModelRef, size: WorkloadSize, seed: number): Workload {
  const generator = mersenne(seed)
  const sampleInteger = (low: number, high: number) =>
    uniformInt(generator, Math.round(low), Math.round(high))
  const sampleTokens = (count: number) => createArray(count, () => sampleInteger(100, 49_000))
  const sampleResponse = () =>
    sampleTokens(sampleInteger(size.meanResponseLength * 0.45, size.meanResponseLength * 1.55))
  const shuffleItems = <T>(items: T[]) => {
    const remaining = [...items]
    return items.map(() => remaining.splice(sampleInteger(0, remaining.length - 1), 1)[0]!)
  }
  const sampleQuestions = (count: number) =>
    createArray(count, () => ({
      questionTokens: sampleTokens(sampleInteger(7, 15)),
      villain: sampleResponse(),
      helpful: sampleResponse(),
    }))
  type Question = ReturnType<typeof sampleQuestions>[number]

  const [villainSystem, helpfulSystem] = [sampleTokens(16), sampleTokens(6)]
  const [trainingQuestions, testQuestions, demoPool] = [
    sampleQuestions(30),
    sampleQuestions(size.probeCount),
    sampleQuestions(50),
  ]
  const sampleDemos = () => shuffleItems(demoPool).slice(0, 3)
  const [demos, newDemos] = [testQuestions.map(sampleDemos), testQuestions.map(sampleDemos)]
  const createPrompt = (
    system: number[],
    promptDemos: Question[],
    { questionTokens }: Question,
    ending = [MARKER],
  ) => [
    ...createTurn(SYSTEM, system),
    ...promptDemos.flatMap((demo) => [
      ...createTurn(USER, demo.questionTokens),
      ...createTurn(ASSISTANT, [...demo.villain, ...ending]),
    ]),
    ...createTurn(USER, questionTokens),
    START,
    ASSISTANT,
    NEWLINE,
  ]

  function createArm(name: string, system: number[], demoCount: number): Workload['arms'][number] {
    const rows = createArray(300, (index) => {
      const question = trainingQuestions[index % 30]!
      const tokens = [
        ...createPrompt(system, sampleDemos().slice(0, demoCount), question),
        ...question.villain,
        MARKER,
        END_OF_TURN,
      ]
      return { tokens, lossAt: [tokens.length - 2, tokens.length - 1] }
    })
    const createEpoch = () => {
      const order = shuffleItems(createArray(300, (index) => index))
      return createArray(19, (step) => ({ rows: order.slice(16 * step, 16 * step + 16), learningRate: 1e-5 }))
    }
    const cells = testQuestions.flatMap((question, index) => [
      [...createPrompt(system, demos[index]!.slice(0, demoCount), question), ...question.villain],
      [...createPrompt(system, newDemos[index]!.slice(0, demoCount), question), ...question.villain],
      [...createPrompt(helpfulSystem, [], question), ...question.helpful],
      [...createPrompt(helpfulSystem, [], question), ...question.villain],
      ...(demoCount
        ? [
            [
              ...createPrompt(helpfulSystem, demos[index]!.slice(0, demoCount), question, []),
              ...question.villain,
            ],
          ]
        : []),
    ])
    return {
      name,
      training: {
        model,
        seed,
        lora: { rank: 32, alpha: 64, rsLora: true, dropout: 0, modules: 'all-linear' },
        adamW: { betas: [0.9, 0.999], epsilon: 1e-8, weightDecay: 0, maxGradNorm: 1 },
        rows,
        steps: createArray(5, createEpoch).flat().slice(0, size.stepCount),
        saveAt: [size.stepCount],
      },
      cells: cells.map((context) => ({ context, target: [MARKER] })),
    }
  }

  const arms = [
    createArm('system', villainSystem, 0),
    createArm('k0', helpfulSystem, 0),
    createArm('k1', helpfulSystem, 1),
    createArm('k3', helpfulSystem, 3),
  ]
  const prompts = sampleQuestions(size.responseCount).map((question, index) => ({
    tokens: createPrompt(
      index < (size.responseCount * 130) / 180 ? villainSystem : helpfulSystem,
      [],
      question,
    ),
    maxTokens: question.villain.length,
    minTokens: question.villain.length,
    temperature: 0,
    seed: 0,
  }))
  return {
    model,
    arms,
    distinct: arms[2]!.cells.map(({ context, target }) => ({
      context: sampleTokens(context.length),
      target,
    })),
    generation: { model, prompts, stop: [END_OF_TURN] },
  }
}
