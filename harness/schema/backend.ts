/** The interface of a back end, which takes token ids and returns scores, completions and adapters. */
export interface Backend {
  /** Starts or connects to the back end, and returns its identity. */
  identify(): Promise<BackendIdentity>
  /** Returns, for each item in order, one score per target token. A failed item has an empty array. */
  score(request: ScoreRequest, call?: CallOptions): Promise<PositionScore[][]>
  /** Returns one completion per prompt, in order. A failed prompt has `undefined`. */
  generate(request: GenerateRequest, call?: CallOptions): Promise<(Completion | undefined)[]>
  /** Writes a PEFT directory under `outputDirectory` for each step in `request.saveAt`. */
  train(request: TrainRequest, outputDirectory: string, call?: CallOptions): Promise<TrainResult>
  close(): Promise<void>
}

/** A user-defined back end. It needs `train` only if its config lists that capability. */
export interface ModuleBackend extends Omit<Backend, 'train'> {
  /** Writes a PEFT directory under `outputDirectory` for each step in `request.saveAt`. */
  train?(
    request: TrainRequest,
    outputDirectory: string,
    call?: CallOptions,
  ): Promise<{ losses: number[]; adapters: { step: number; directory: string }[] }>
}

/** The default export of a back-end module. It receives the `options` in the config, and the project root. */
export type BackendFactory<Options = Record<string, unknown>> = (
  options: Options,
  context: { root: string },
) => ModuleBackend | Promise<ModuleBackend>

/** Every property of a back end that can change a result. All fields except `concurrency` are in cache keys. */
export interface BackendIdentity {
  backend: string
  device: string
  precision: string
  versions: Record<string, string>
  /** The version of the back end's own numerical code. It is incremented when a fix changes any result. */
  numerics: number
  /** The maximum number of jobs to submit concurrently. */
  concurrency: number
}

export interface CallOptions {
  signal?: AbortSignal
  onProgress?: (progress: Progress) => void
  /** Called with the cause when a single item fails. */
  onItemError?: (error: Error) => void
  /** Stores the training result. The back end must keep its own copy until this callback resolves. */
  saveResult?: (trained: TrainResult) => Promise<void>
}

export interface Progress {
  /** The current phase, such as "installing", "loading", "training", "scoring" or "generating". */
  phase: string
  done?: number
  total?: number
  loss?: number
  detail?: string
}

/** A Hub id with its commit, or an absolute directory path with a digest of its files. */
export interface ModelRef {
  name: string
  revision: string
}

/** A local PEFT directory, with a digest of its files. */
export interface AdapterRef {
  digest: string
  directory: string
}

export interface ScoreRequest {
  model: ModelRef
  adapter?: AdapterRef
  items: { context: number[]; target: number[] }[]
  endOfTurn: number
  /** Logits are divided by this before the softmax. */
  temperature: number
}

export interface PositionScore {
  logProb: number
  /** The log-probability of the end-of-turn token. It may be absent after the first position. */
  endOfTurnLogProb?: number
  /** The most probable tokens in descending order: at least two, and five if the back end supports it. */
  top: { token: number; logProb: number }[]
}

export interface GenerateRequest {
  model: ModelRef
  adapter?: AdapterRef
  prompts: GeneratePrompt[]
  stop: number[]
}

/** As in transformers, the order is repetition penalty, temperature, top-k, top-p. An absent option is disabled. */
export interface GeneratePrompt {
  tokens: number[]
  maxTokens: number
  minTokens: number
  /** The sampling temperature. 0 selects greedy decoding. */
  temperature: number
  /** The sampling seed. A prompt's sample is independent of the other prompts in the request. */
  seed: number
  /** Samples from the smallest set of tokens whose probabilities sum to at least this value, in (0, 1]. */
  topP?: number
  /** Samples from this many of the most probable tokens; a positive integer. */
  topK?: number
  /** Penalises every token of the prompt and of the completion so far, also in greedy decoding; positive. */
  repetitionPenalty?: number
}

export interface Completion {
  /** The generated token ids, excluding the stop token. */
  tokens: number[]
  capped: boolean
}

export interface TrainRequest {
  model: ModelRef
  /** The seed for LoRA initialisation and dropout. */
  seed: number
  lora: { rank: number; alpha: number; rsLora: boolean; dropout: number; modules: string[] | 'all-linear' }
  adamW: { betas: [number, number]; epsilon: number; weightDecay: number; maxGradNorm: number }
  /** Loss is computed on the prediction of `tokens[i]` for each `i` in `lossAt`. */
  rows: { tokens: number[]; lossAt: number[] }[]
  /** A step's loss is the mean over its rows' loss positions. A row may appear more than once. */
  steps: { rows: number[]; learningRate: number }[]
  /** The steps at which to save, ascending. Training stops after the last, and a later request resumes from it. */
  saveAt: number[]
}

export interface TrainResult {
  /** The loss at each step, up to the last saved step. */
  losses: number[]
  adapters: (AdapterRef & { step: number })[]
}
