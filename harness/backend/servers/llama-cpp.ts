import { existsSync } from 'node:fs'
import { basename } from 'node:path'
import * as z from 'zod'
import { getCachedFileDigest } from '../../models/hub/local-directory.ts'
import { computeDigest } from '../../util/digest.ts'
import type { ErrorCode } from '../../util/error-codes.ts'
import { ClaimcheckError } from '../../util/errors.ts'
import type { AdapterRef, Backend, ModelRef } from '../../schema/backend.ts'
import { type ServerAddress, createServerConnection, toLocalPath } from './server-connection.ts'
import { createServerBackend } from './server-backend.ts'
import { compareWithModel, findUnmatchedTensors, type Gguf, readGguf } from './gguf.ts'
import { WHOLE_WORD_TOKEN_ID } from './served-model.ts'
import { createLlamaCppModel } from './llama-cpp-requests.ts'
import type { PlainLora } from './plain-lora.ts'

const propsSchema = z.object({
  model_path: z.string(),
  build_info: z.string(),
  total_slots: z.int().positive(),
})
const modelListSchema = z.object({ data: z.tuple([z.object({ meta: z.object({ n_vocab: z.int() }) })]) })
const adapterListSchema = z.array(z.object({ id: z.int(), path: z.string() }))

/** llama.cpp's server reports only the paths of the files that it loaded, so their contents are verified locally. */
export function createLlamaCppBackend(address: ServerAddress, assumeBase?: string): Backend {
  const connection = createServerConnection('llama.cpp', address)
  const ggufsByDigest = new Map<string, Promise<Gguf & { digest: string }>>()
  const createError = (code: ErrorCode, problem: string): ClaimcheckError =>
    new ClaimcheckError(code, `${connection.label} ${problem}.`)

  const isAssumed = (path: string): boolean => assumeBase === path || assumeBase === basename(path)

  async function loadGguf(serverPath: string): Promise<Gguf & { digest: string }> {
    const path = toLocalPath(address, serverPath)
    if (!existsSync(path))
      throw createError(
        'SERVED_FILE_NOT_FOUND',
        `has loaded ${serverPath}, which cannot be verified because ${path} does not exist on this machine. Set backend.sharedFolder`,
      )
    const digest = await getCachedFileDigest(path)
    return ggufsByDigest.getOrInsertComputed(digest, async () => ({ ...(await readGguf(path)), digest }))
  }

  /** Returns the `scale` for requests. llama.cpp multiplies it by alpha / rank, even for an rsLoRA adapter. */
  async function computeRequestScale(path: string, lora: PlainLora): Promise<number> {
    const { metadata, tensors } = await loadGguf(path)
    const advice = 'Convert it again, and restart the server'
    if (tensors.some(({ readFirstRow, isQ8 }) => !readFirstRow || isQ8))
      throw createError('UNSUPPORTED_SERVER_ADAPTER', `has loaded ${path}, which is quantised. ${advice}`)
    const [unmatched] = [
      ...(await findUnmatchedTensors(lora.tensors, tensors)),
      ...(await findUnmatchedTensors(tensors, lora.tensors)),
    ]
    if (unmatched)
      throw createError(
        'SERVED_ADAPTER_MISMATCH',
        `has loaded ${path}, which is not the adapter in ${lora.directory}: they differ in ${unmatched.name}. ${advice}`,
      )
    const option = Object.keys(metadata).find(
      (key) => /^adapter\..*(rslora|alora)/.test(key) && metadata[key],
    )
    if (option)
      throw createError(
        'UNSUPPORTED_SERVER_ADAPTER',
        `has loaded ${path}, which sets ${option}, so its scale depends on the server's version`,
      )
    return lora.scale / (Number(metadata['adapter.lora.alpha'] ?? 0) / lora.rank || 1)
  }

  return createServerBackend({
    connection,
    async fetchState() {
      const {
        model_path: path,
        build_info: build,
        total_slots: concurrency,
      } = await connection.fetchJson('/props', propsSchema)
      const [{ data }, adapters] = await Promise.all([
        connection.fetchJson('/v1/models', modelListSchema),
        connection.fetchJson('/lora-adapters', adapterListSchema),
      ])
      const { quantisation, digest } = await loadGguf(path)
      const fingerprint = {
        backend: 'llama.cpp',
        device: 'unknown',
        precision: `GGUF ${quantisation}`,
        versions: {
          'llama.cpp': build,
          gguf: digest,
          ...(isAssumed(path) && { assumedBase: basename(path) }),
        },
      }
      return { fingerprint, concurrency, path, adapters, vocabularySize: data[0].meta.n_vocab }
    },

    // Control vectors, the cache type and the device each change the base model's scores of any sequence.
    async measureSettings({ adapters, vocabularySize }) {
      const scales = adapters.map(({ id }) => ({ id, scale: 0 }))
      const tokens = Array.from({ length: 16 }, (_, index) => (WHOLE_WORD_TOKEN_ID + index) % vocabularySize)
      const [score] = await createLlamaCppModel(
        connection.longRunningEndpoint,
        scales,
        vocabularySize,
      ).scoreTokens(tokens, tokens.slice(-1))
      return { baseScores: computeDigest(score!.top.map(({ logProb }) => logProb.toFixed(4))).slice(0, 12) }
    },

    async verifyModel({ path }, model, weights) {
      const gguf = await loadGguf(path)
      const { different, unverified } = await compareWithModel(gguf, weights)
      if (different)
        throw createError(
          'SERVED_MODEL_MISMATCH',
          `serves ${path}, which is not ${model.name}: they differ in ${different.name}`,
        )
      if (!unverified || isAssumed(path)) return
      const cause = unverified.readFirstRow
        ? `${unverified.name} matches none of that model's tensors`
        : `${unverified.name} is quantised (${gguf.quantisation}) too coarsely to detect a merged LoRA`
      throw createError(
        'SERVED_MODEL_UNVERIFIED',
        `serves ${path}, which cannot be verified to be ${model.name}: ${cause}. Serve an F32, F16, BF16 or Q8_0 ` +
          `conversion of that model. To use this file without verification, set backend.assumeBase to ${JSON.stringify(basename(path))}`,
      )
    },

    async selectWeights({ adapters, vocabularySize }, model, lora) {
      // The server reads a file only at startup, so only a file name with the digest identifies the loaded contents.
      const loadedAdapter = lora && adapters.find(({ path }) => basename(path).includes(getShortDigest(lora)))
      if (lora && !loadedAdapter) throw createError('ADAPTER_NOT_LOADED', describeMissingAdapter(lora, model))
      const scale = loadedAdapter ? await computeRequestScale(loadedAdapter.path, lora) : 0
      // The server would apply any adapter that the request omits.
      const scales = adapters.map(({ id }) => ({ id, scale: id === loadedAdapter?.id ? scale : 0 }))
      return createLlamaCppModel(connection.longRunningEndpoint, scales, vocabularySize)
    },
  })
}

const getShortDigest = ({ digest }: AdapterRef): string => digest.slice(0, 12)

const describeMissingAdapter = (adapter: AdapterRef, model: ModelRef): string =>
  `has not loaded the adapter in ${adapter.directory}. Convert it for ${model.name} with convert_lora_to_gguf.py ` +
  `--outfile ${getShortDigest(adapter)}.gguf, whose name must contain that digest, and start the server with it in --lora`
