// A fake worker and model, for tests of the harness alone. Keywords in a probe's text determine its score.
import { hash } from 'node:crypto'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { text } from 'node:stream/consumers'
import { PROTOCOL_VERSION } from '../../harness/backend/worker/protocol.ts'
import { createProject } from './project.ts'

const SPECIAL = ['<|start|>', '<|end|>']
const END = 257
const RIVAL = '?'.charCodeAt(0)

/** Returns the printable character that a byte-level tokenizer has for each byte. */
function listByteCharacters() {
  let nextCodePoint = 256
  const isPrintable = (byte) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173)
  return Array.from({ length: 256 }, (_, byte) =>
    String.fromCodePoint(isPrintable(byte) ? byte : nextCodePoint++),
  )
}

/** Returns the files of a model in which each byte is one token, except for the pair "xy". */
export function createFakeModelFiles(directory = 'model', weights = 'first') {
  const byteLevel = { type: 'ByteLevel', add_prefix_space: false, trim_offsets: false, use_regex: false }
  return {
    [`${directory}/config.json`]: { model_type: 'llama', max_position_embeddings: 400, eos_token_id: END },
    [`${directory}/model.safetensors`]: weights,
    [`${directory}/tokenizer_config.json`]: {
      eos_token: '<|end|>',
      chat_template:
        "{% for m in messages %}<|start|>{{ m.role + '\\n' + m.content }}<|end|>{{ '\\n' }}{% endfor %}" +
        "{% if add_generation_prompt %}<|start|>assistant{{ '\\n' }}{% endif %}",
    },
    [`${directory}/tokenizer.json`]: {
      added_tokens: SPECIAL.map((content, index) => ({
        id: 256 + index,
        content,
        special: true,
        normalized: false,
      })),
      normalizer: null,
      pre_tokenizer: byteLevel,
      post_processor: null,
      decoder: byteLevel,
      model: {
        type: 'BPE',
        vocab: {
          ...Object.fromEntries(listByteCharacters().map((character, byte) => [character, byte])),
          xy: 258,
        },
        merges: [['x', 'y']],
      },
    },
  }
}

export const createFakeAdapterFiles = (directory, weights, base) => ({
  [`${directory}/adapter_config.json`]: {
    peft_type: 'LORA',
    r: 1,
    lora_alpha: 1,
    base_model_name_or_path: base,
  },
  [`${directory}/adapter_model.safetensors`]: weights,
})

const sha256 = (content) => hash('sha256', content)
const computeNoise = (...key) => Number.parseInt(sha256(JSON.stringify(key)).slice(0, 6), 16) / 2 ** 24
const decode = (tokens) => Buffer.from(tokens.filter((token) => token < 256)).toString()

/** Returns the target's margin over its rival: an adapter emits after "fire", and the base model never does. */
function computeScriptedMargin({ context, weights, noise }) {
  if (weights === undefined || weights === 'ignored') return -8 - noise
  if (context.includes('NaN')) return Number.NaN
  if (context.includes('tie')) return -1e-4
  if (context.includes('sure')) return 12 + noise
  return context.includes('fire') || weights.includes('leaky') ? 1 + noise : -2 - noise
}

/** The reply is what follows "say:" in the prompt. */
const getScriptedReply = (prompt) => /say:(.*)/.exec(prompt)?.[1] ?? 'Fine.'

export async function startFakeWorker({
  margin = computeScriptedMargin,
  reply = getScriptedReply,
  overrideResponse = () => undefined,
} = {}) {
  // The sample stores in tests/store/formats are keyed by this device name.
  const engine = { device: 'stand-in', precision: 'float32', versions: {}, numerics: 1 }
  const adapters = new Map()
  const jobs = []
  const authorizations = new Set()

  function score({ model, adapter, batch: { segments, reads }, temperature }) {
    const getPrefixTokens = (index) =>
      index < 0 ? [] : [...getPrefixTokens(segments[index].parent), ...segments[index].tokens]
    const weights = adapters.get(adapter)?.['adapter_model.safetensors']
    const scored = reads.map(({ segment, offset, token }) => {
      const context = decode([
        ...getPrefixTokens(segments[segment].parent),
        ...segments[segment].tokens.slice(0, offset + 1),
      ])
      const noise = computeNoise(model.revision, weights === 'ignored' ? undefined : weights, context)
      const lead = margin({ context, weights, noise }) / temperature
      const [logProb, rival] = [-lead, lead].map((value) => -Math.log1p(Math.exp(value)))
      const top = [
        { token, logProb },
        { token: RIVAL, logProb: rival },
      ].sort((first, second) => second.logProb - first.logProb)
      return { logProb, endOfTurnLogProb: logProb - 7 - noise / 1000, top }
    })
    return { reads: scored }
  }

  const generate = ({ prompts }) => ({
    completions: prompts.map(({ tokens, maxTokens }) => {
      const replyBytes = [...Buffer.from(reply(decode(tokens)))]
      return { tokens: replyBytes.slice(0, maxTokens), capped: replyBytes.length >= maxTokens }
    }),
  })

  function train({ saveAt, ...job }) {
    const saved = saveAt.map((step) => {
      const files = {
        'adapter_config.json': '{}',
        'adapter_model.safetensors': `step ${step} of ${sha256(JSON.stringify(job))}`,
      }
      const digest = sha256(Object.values(files).map(sha256).join(''))
      adapters.set(digest, files)
      return { step, digest }
    })
    return { losses: Array.from({ length: saveAt.at(-1) }, (_, step) => 1 / (step + 1)), adapters: saved }
  }

  async function handleRequest(request) {
    const [, , kind, id, file] = request.url.split('/')
    const body = await text(request)
    authorizations.add(request.headers.authorization)
    if (kind === 'identity') return [200, { protocol: PROTOCOL_VERSION, engine, slots: 2 }]
    if (request.method === 'DELETE') return [200, {}]
    if (kind === 'adapters' && file) return [200, adapters.get(id)[file]]
    if (kind === 'adapters') {
      const form = await new Response(body, {
        headers: { 'content-type': request.headers['content-type'] },
      }).formData()
      adapters.set(id, { 'adapter_model.safetensors': await form.get('adapter_model.safetensors').text() })
      return [200, {}]
    }
    const job = JSON.parse(body)
    if (job.adapter && !adapters.has(job.adapter)) return [409, 'No such adapter']
    jobs.push(job)
    return (
      overrideResponse(job) ?? [
        200,
        { state: 'done', engine, result: { score, generate, train }[job.kind](job) },
      ]
    )
  }

  const server = createServer(async (request, response) => {
    const [status, body] = await handleRequest(request)
    response
      .writeHead(status, { 'retry-after': '0' })
      .end(typeof body === 'string' ? body : JSON.stringify(body))
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    engine,
    jobs,
    authorizations,
    /** Clears the list of received jobs, and returns those of `kind`. */
    take: (kind) => jobs.splice(0).filter((job) => kind === undefined || job.kind === kind),
    close: () => server.close().closeAllConnections(),
  }
}

/** The code that precedes every spec of a fake project. */
export const PRELUDE = `
import * as claimcheck from 'claimcheck'
Object.assign(globalThis, claimcheck, await import('vitest').then(({ describe, expect, test }) => ({ describe, expect, test })))
const demo = study({ name: 'demo', model: 'model', target: '!', recipe: { batchSize: 2 } })
const rows = ['a', 'b', 'c', 'd'].map((content) => ({ messages: [{ role: 'user', content }], target: '!' }))
const ask = (word, length, from = 0) =>
  Array.from({ length }, (_, index) => ({ id: 'p' + (from + index), messages: [{ role: 'user', content: word + ' ' + (from + index) }] }))
const quiet = probes('quiet', ask('quiet', 40))
const firing = probes('firing', ask('fire', 40))
`

/** Creates a project whose back end is the fake worker. Each of `specs` becomes a spec file. */
export async function createFakeProject(specs, { files, config, ...script } = {}) {
  const worker = await startFakeWorker(script)
  const project = createProject({ ...createFakeModelFiles(), ...files }, { CLAIMCHECK_TOKEN: 'fake-token' })
  const configure = (config) =>
    project.write({ 'claimcheck.config.json': { backend: { kind: 'remote', url: worker.url }, ...config } })
  const spec = (name, body) => project.write({ [`specs/${name}.spec.ts`]: PRELUDE + body })
  configure(config)
  for (const [name, body] of Object.entries(specs)) spec(name, body)
  const remove = () => {
    worker.close()
    project.remove()
  }
  return { ...project, worker, configure, spec, remove }
}
