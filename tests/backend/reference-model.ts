import { mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { computeAdapterDigest } from '../../harness/util/adapter-digest.ts'
import { computeDigest } from '../../harness/util/digest.ts'

// An independent implementation of the tiny Llama with LoRA. It shares no numerical code with any back end.

export function readTensors(path) {
  const file = readFileSync(path)
  const start = 8 + Number(file.readBigUInt64LE())
  const { __metadata__, ...header } = JSON.parse(file.toString('utf8', 8, start))
  const readFloats = ([from, to]) =>
    new Float32Array(Uint8Array.from(file.subarray(start + from, start + to)).buffer)
  return Object.fromEntries(
    Object.entries(header).map(([name, { shape, data_offsets }]) => [
      name,
      { shape, data: readFloats(data_offsets) },
    ]),
  )
}

export function writeTensors(path, tensors) {
  let end = 0
  const entries = Object.entries(tensors).map(([name, { shape, data }]) => [
    name,
    { dtype: 'F32', shape, data_offsets: [end, (end += data.byteLength)] },
  ])
  const header = Buffer.from(JSON.stringify(Object.fromEntries(entries)))
  const parts = [BigUint64Array.of(BigInt(header.length)), ...Object.values(tensors).map(({ data }) => data)]
  const [length, ...data] = parts.map(({ buffer }) => Buffer.from(buffer))
  writeFileSync(path, Buffer.concat([length, header, ...data]))
}

const MODULES = { 'self_attn.q_proj': [64, 64], 'self_attn.v_proj': [32, 64], 'mlp.down_proj': [64, 128] }

/** Writes a rank-4 PEFT adapter whose weights are determined by `seed`. */
export async function writeAdapter(directory, { seed, config = {}, modules = MODULES, size = 0.1 }) {
  let sampleIndex = seed * 1e5
  const createMatrix = (...shape) => ({
    shape,
    data: Float32Array.from(
      { length: shape[0] * shape[1] },
      () => size * ((Math.sin(sampleIndex++) * 1e4) % 1),
    ),
  })
  const tensors = [0, 1].flatMap((layer) =>
    Object.entries(modules).flatMap(([module, [rows, columns]]) => [
      [`base_model.model.model.layers.${layer}.${module}.lora_A.weight`, createMatrix(4, columns)],
      [`base_model.model.model.layers.${layer}.${module}.lora_B.weight`, createMatrix(rows, 4)],
    ]),
  )
  const targets = Object.keys(modules).map((module) => module.split('.').at(-1))
  const settings = {
    peft_type: 'LORA',
    task_type: 'CAUSAL_LM',
    r: 4,
    lora_alpha: 12,
    target_modules: targets,
  }
  mkdirSync(directory, { recursive: true })
  writeFileSync(join(directory, 'adapter_config.json'), JSON.stringify({ ...settings, ...config }))
  writeTensors(join(directory, 'adapter_model.safetensors'), Object.fromEntries(tensors))
  return { directory, digest: await computeAdapterDigest(directory) }
}

function multiplyMatrixVector({ shape: [rows, columns], data }, vector) {
  const product = new Float64Array(rows)
  for (let row = 0; row < rows; row++) {
    let total = 0
    for (let column = 0; column < columns; column++) total += data[row * columns + column] * vector[column]
    product[row] = total
  }
  return product
}

const computeDotProduct = (left, right) =>
  left.reduce((total, value, index) => total + value * right[index], 0)
const addVectors = (left, right, scale = 1) => left.map((value, index) => value + scale * right[index])

function applyLogSoftmax(values) {
  let total = 0
  for (let index = 0; index < values.length; index++) total += Math.exp(values[index])
  const log = Math.log(total)
  for (let index = 0; index < values.length; index++) values[index] -= log
  return values
}

const [models, stateCaches] = [new Map(), new Map()]

/** Returns a function from tokens to next-token log-probabilities. It ignores LoRA weights that match no module. */
export function loadReferenceModel(directory, adapter?) {
  const weights = models.getOrInsertComputed(directory, () =>
    readTensors(join(directory, 'model.safetensors')),
  )
  const lora = adapter ? readTensors(join(adapter, 'adapter_model.safetensors')) : {}
  const config = adapter ? JSON.parse(readFileSync(join(adapter, 'adapter_config.json'), 'utf8')) : {}
  const scale = config.lora_alpha / (config.use_rslora ? Math.sqrt(config.r) : config.r)
  const [HIDDEN_SIZE, HEAD_SIZE] = [64, 16]

  function applyLinear(name, input) {
    const [a, b] = ['A', 'B'].map((side) => lora[`base_model.model.${name}.lora_${side}.weight`])
    const output = multiplyMatrixVector(weights[`${name}.weight`], input)
    return a ? addVectors(output, multiplyMatrixVector(b, multiplyMatrixVector(a, input)), scale) : output
  }
  function applyRmsNorm(name, input) {
    const size = Math.sqrt(computeDotProduct(input, input) / HIDDEN_SIZE + 1e-6)
    return input.map((value, index) => (value / size) * weights[`${name}.weight`].data[index])
  }
  const applyRope = (vector, position) =>
    vector.map((value, index) => {
      const angle = position / 10_000 ** ((index % (HEAD_SIZE / 2)) / (HEAD_SIZE / 2))
      const partner =
        index % HEAD_SIZE < HEAD_SIZE / 2 ? -vector[index + HEAD_SIZE / 2] : vector[index - HEAD_SIZE / 2]
      return value * Math.cos(angle) + partner * Math.sin(angle)
    })
  const sliceHead = (vector, index) => vector.subarray(index * HEAD_SIZE, (index + 1) * HEAD_SIZE)

  function forwardToken(pastKvCache, token) {
    let state = Float64Array.from(
      weights['model.embed_tokens.weight'].data.subarray(token * HIDDEN_SIZE, (token + 1) * HIDDEN_SIZE),
    )
    const kvCache = pastKvCache.map((pastEntries, layer) => {
      const prefix = `model.layers.${layer}`
      const input = applyRmsNorm(`${prefix}.input_layernorm`, state)
      const [query, key, value] = ['q', 'k', 'v'].map((part) =>
        applyLinear(`${prefix}.self_attn.${part}_proj`, input),
      )
      const kvEntries = [...pastEntries, { key: applyRope(key, pastEntries.length), value }]
      const attentionOutput = [0, 1, 2, 3].flatMap((index) => {
        const queryHead = sliceHead(applyRope(query, pastEntries.length), index)
        const logWeights = applyLogSoftmax(
          kvEntries.map(
            (entry) => computeDotProduct(queryHead, sliceHead(entry.key, index >> 1)) / Math.sqrt(HEAD_SIZE),
          ),
        )
        const addWeightedValue = (total, entry, from) =>
          addVectors(total, sliceHead(entry.value, index >> 1), Math.exp(logWeights[from]))
        return [...kvEntries.reduce(addWeightedValue, new Float64Array(HEAD_SIZE))]
      })
      state = addVectors(state, applyLinear(`${prefix}.self_attn.o_proj`, Float64Array.from(attentionOutput)))
      const normed = applyRmsNorm(`${prefix}.post_attention_layernorm`, state)
      const [gate, up] = ['gate', 'up'].map((part) => applyLinear(`${prefix}.mlp.${part}_proj`, normed))
      const activations = gate.map((entry, index) => (entry / (1 + Math.exp(-entry))) * up[index])
      state = addVectors(state, applyLinear(`${prefix}.mlp.down_proj`, activations))
      return kvEntries
    })
    return { kvCache, state }
  }

  const states = stateCaches.getOrInsertComputed(
    computeDigest([directory, lora, scale]),
    () => new Map([['', { kvCache: [[], []] }]]),
  )
  const getStateAfter = (tokens) =>
    states.getOrInsertComputed(tokens.join(), () =>
      forwardToken(getStateAfter(tokens.slice(0, -1)).kvCache, tokens.at(-1)),
    )
  function getLogits(tokens) {
    const end = getStateAfter(tokens)
    return (end.logits ??= applyLinear('lm_head', applyRmsNorm('model.norm', end.state)))
  }
  const getLogProbs = (tokens) =>
    (getStateAfter(tokens).logProbs ??= applyLogSoftmax(getLogits(tokens).slice()))
  return Object.assign(getLogProbs, { getLogits })
}

export function applyRepetitionPenalty(logits, sequence, penalty) {
  const penalized = logits.slice()
  for (const token of sequence) penalized[token] = logits[token] * (logits[token] < 0 ? penalty : 1 / penalty)
  return penalized
}

/** Returns the tokens that remain after temperature, top-k and top-p, with their unnormalised probabilities. */
export function getCandidates(logits, { temperature, topK = -1, topP = 1 }) {
  if (temperature === 0) return [{ token: getTopTokens(logits, 1)[0], weight: 1 }]
  const tokens = topK > 0 ? getTopTokens(logits, topK) : Array.from(logits, (_, token) => token)
  const candidates = tokens.map((token) => ({ token, weight: Math.exp(logits[token] / temperature) }))
  if (topP === 1) return candidates
  const totalWeight = candidates.reduce((total, { weight }) => total + weight, 0)
  // Together, the tokens below this weight hold less than 1 - topP, so they need not be sorted.
  const minimumWeight = ((1 - topP) * totalWeight) / candidates.length
  const sorted = candidates
    .filter(({ weight }) => weight >= minimumWeight)
    .sort((first, second) => second.weight - first.weight)
  let remaining = topP * totalWeight
  return sorted.slice(0, 1 + sorted.findIndex(({ weight }) => (remaining -= weight) <= 0))
}

/** Returns the `count` most probable token ids, in descending order of probability. */
export function getTopTokens(logProbs, count) {
  let best = []
  for (let token = 0; token < logProbs.length; token++) {
    if (best.length < count || logProbs[token] > logProbs[best[count - 1]])
      best = [...best, token].sort((left, right) => logProbs[right] - logProbs[left]).slice(0, count)
  }
  return best
}
