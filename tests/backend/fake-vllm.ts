import { existsSync } from 'node:fs'
import { createServer } from 'node:http'
import { text } from 'node:stream/consumers'
import { deriveSeed } from '../../harness/util/random.ts'
import { applyRepetitionPenalty, getCandidates, getTopTokens, loadReferenceModel } from './reference-model.ts'

/**
 * Starts a fake vLLM server. Its responses follow the source of vLLM 0.36, with scores from the reference model. A
 * test may change `state` at any time.
 */
export async function startFakeVllm(directory, registerCleanup, overrides = {}) {
  const state = {
    root: directory,
    version: '0.36.0',
    model: { revision: null, dtype: 'torch.float32', quantization: null, logprobs_mode: 'raw_logprobs' },
    lora: { lora_dtype: 'torch.float32', target_modules: null },
    devMode: true,
    /** Maps a path in the fake server's file system to a local path. */
    resolvePath: (path) => path,
    /** Receives each completion request and its response body. It may modify the body or return another response. */
    interceptCompletion: (_request, _payload) => undefined,
    appliesAdapters: true,
    getNoise: () => 0,
    adapters: new Map(),
    ...overrides,
  }
  const base = loadReferenceModel(directory)
  const createErrorResponse = (code, message) => [
    code,
    { error: { message, type: 'Error', param: null, code } },
  ]

  function computePromptLogProbs(getLogProbs, prompt, count) {
    const noise = state.getNoise()
    return prompt.map((token, index) => {
      if (index === 0) return null
      // Scoring a whole context would take seconds, so only the last four positions have real scores.
      if (index < prompt.length - 4) return { [token]: { logprob: -99, rank: 2 }, 0: { logprob: 0, rank: 1 } }
      const logProbs = getLogProbs(prompt.slice(0, index))
      const tokens = [token, ...getTopTokens(logProbs, count)]
      return Object.fromEntries(
        tokens.map((id) => [id, { logprob: logProbs[id] + noise, rank: 1, decoded_token: '' }]),
      )
    })
  }

  function generateTokens(getLogProbs, request) {
    // These defaults model a generation_config.json, which applies unless the request overrides it.
    const {
      prompt,
      max_tokens = 16,
      min_tokens = 0,
      temperature = 1,
      top_k = 20,
      top_p = 0.8,
      repetition_penalty = 1.05,
      seed,
      stop_token_ids = [],
    } = request
    const stops = request.ignore_eos ? stop_token_ids : [2, ...stop_token_ids]
    const tokens = []
    while (tokens.length < max_tokens && !stops.includes(tokens.at(-1))) {
      const sequence = [...prompt, ...tokens]
      const logits = applyRepetitionPenalty(getLogProbs.getLogits(sequence), sequence, repetition_penalty)
      if (tokens.length < min_tokens) for (const stop of [2, ...stops]) logits[stop] = -Infinity
      const candidates = getCandidates(logits, { temperature, topK: top_k, topP: top_p })
      let remaining =
        (deriveSeed(seed, tokens.length) / 2 ** 31) *
        candidates.reduce((total, { weight }) => total + weight, 0)
      tokens.push(candidates.find(({ weight }) => (remaining -= weight) <= 0).token)
    }
    return {
      token_ids: request.return_token_ids ? tokens : null,
      finish_reason: stops.includes(tokens.at(-1)) ? 'stop' : 'length',
    }
  }

  const routes = {
    'GET /version': () => [200, { version: state.version }],
    'GET /v1/models': () => {
      const cards = [...state.adapters].map(([id, { path }]) => ({ id, root: path, parent: 'served' }))
      return [200, { object: 'list', data: [{ id: 'served', root: state.root, parent: null }, ...cards] }]
    },
    'GET /server_info?config_format=json': () => {
      const vllm_config = {
        model_config: { model: state.root, hf_overrides: {}, ...state.model },
        cache_config: { cache_dtype: state.cacheType ?? 'auto' },
        device_config: { device_type: 'cuda' },
        lora_config: state.lora,
        instance_id: String(Math.random()),
      }
      return state.devMode ? [200, { vllm_config, vllm_env: {}, system_env: {} }] : undefined
    },
    'POST /v1/load_lora_adapter': ({ lora_name: name, lora_path: path }) => {
      if (!state.lora) return undefined
      if (state.adapters.has(name))
        return createErrorResponse(400, `The lora adapter '${name}' has already been loaded.`)
      if (!existsSync(state.resolvePath(path)))
        return createErrorResponse(404, `No adapter found for ${path}`)
      state.adapters.set(name, { path, next: loadReferenceModel(directory, state.resolvePath(path)) })
      return [200, `Success: LoRA adapter '${name}' added successfully.`]
    },
    'POST /v1/completions': (request) => {
      const { model, prompt, prompt_logprobs: count } = request
      if (model !== 'served' && !state.adapters.has(model))
        return createErrorResponse(404, `The model \`${model}\` does not exist.`)
      const getLogProbs = (state.appliesAdapters && state.adapters.get(model)?.next) || base
      const choice = {
        index: 0,
        text: '',
        ...generateTokens(getLogProbs, request),
        prompt_logprobs: count ? computePromptLogProbs(getLogProbs, prompt, count) : null,
      }
      const payload = { object: 'text_completion', model, choices: [choice] }
      return state.interceptCompletion(request, payload) ?? [200, payload]
    },
  }

  const server = createServer(async (request, response) => {
    const body = await text(request)
    const isUnauthorized =
      state.key && request.url.startsWith('/v1') && request.headers.authorization !== `Bearer ${state.key}`
    const result = isUnauthorized
      ? [401, { error: 'Unauthorized' }]
      : routes[`${request.method} ${request.url}`]?.(body && JSON.parse(body))
    const [status, payload, headers] = result ?? [404, { detail: 'Not Found' }]
    response.writeHead(status, headers).end(typeof payload === 'string' ? payload : JSON.stringify(payload))
  })
  await new Promise((resolve) => server.listen(0, '127.0.0.1', resolve))
  registerCleanup(() => void server.close().closeAllConnections())
  return { state, url: `http://127.0.0.1:${server.address().port}` }
}
