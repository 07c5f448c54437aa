import { existsSync } from 'node:fs'
import { copyFile, mkdir, mkdtemp, rename, rm } from 'node:fs/promises'
import { isAbsolute, join, posix } from 'node:path'
import * as z from 'zod'
import { resolveModel } from '../../models/hub/model.ts'
import { computeDigest } from '../../util/digest.ts'
import { ClaimcheckError, getErrorMessage } from '../../util/errors.ts'
import type { ErrorCode } from '../../util/error-codes.ts'
import { ADAPTER_FILES, computeAdapterDigest } from '../../util/adapter-digest.ts'
import type { AdapterRef, Backend, ModelRef } from '../../schema/backend.ts'
import { HttpError } from '../http.ts'
import { type ServerAddress, createServerConnection, toLocalPath } from './server-connection.ts'
import { createServerBackend } from './server-backend.ts'
import { createVllmModel } from './vllm-requests.ts'

const optionalStringSchema = z.string().nullish()
const serverInfoSchema = z.object({
  vllm_config: z.object({
    model_config: z.object({
      revision: optionalStringSchema,
      dtype: z.string(),
      quantization: optionalStringSchema,
      hf_overrides: z.unknown(),
      logprobs_mode: z.string().endsWith('_logprobs', 'expected log-probabilities: remove --logprobs-mode'),
    }),
    cache_config: z.object({ cache_dtype: z.string() }),
    device_config: z.object({ device_type: optionalStringSchema }),
    lora_config: z
      .object({ lora_dtype: optionalStringSchema, target_modules: z.array(z.string()).nullish() })
      .nullish(),
  }),
})
const modelListSchema = z.object({ data: z.array(z.object({ id: z.string(), root: z.string() })).min(1) })

export function createVllmBackend(address: ServerAddress, assumeBase?: string): Backend {
  const connection = createServerConnection('vLLM', address)
  const createError = (code: ErrorCode, problem: string): ClaimcheckError =>
    new ClaimcheckError(code, `${connection.label} ${problem}.`)
  const fetchModels = async (): Promise<z.output<typeof modelListSchema>['data']> =>
    (await connection.fetchJson('/v1/models', modelListSchema)).data

  /** Returns the adapter's name on the server. The name and path contain its digest, so a stale copy is never used. */
  async function loadAdapter(adapter: AdapterRef): Promise<string> {
    const path = posix.join(address.shared.there, adapter.digest)
    const name = `claimcheck-${adapter.digest.slice(0, 16)}-${computeDigest(path).slice(0, 8)}`
    const isLoaded = async (): Promise<boolean> =>
      (await fetchModels()).some(({ id, root }) => id === name && root === path)
    await copyToSharedDirectory(adapter, address.shared.here)
    if (await isLoaded()) return name
    const body = JSON.stringify({ lora_name: name, lora_path: path })
    try {
      await connection.longRunningEndpoint.send(
        { method: 'POST', path: '/v1/load_lora_adapter', body },
        (response) => response.dump(),
      )
    } catch (error) {
      if (!(error instanceof HttpError)) throw error
      // Another run may have loaded it meanwhile.
      if (await isLoaded()) return name
      throw new ClaimcheckError(
        'ADAPTER_NOT_LOADED',
        `${error.message}\nTo load an adapter, vLLM needs --enable-lora, a large enough --max-lora-rank and ` +
          `VLLM_ALLOW_RUNTIME_LORA_UPDATING=True, and must be able to read ${path}: see backend.sharedFolder.`,
      )
    }
    return name
  }

  /** Returns the digest of the served directory's files, if this machine can read them. */
  async function getDirectoryDigest(root: string): Promise<string | undefined> {
    const name = toLocalPath(address, root)
    return existsSync(join(name, 'config.json'))
      ? (await resolveModel({ name }, '/')).ref.revision
      : undefined
  }

  return createServerBackend({
    connection,
    async fetchState() {
      const { id, root } = (await fetchModels())[0]!
      const { version } = await connection.fetchJson('/version', z.object({ version: z.string() }))
      const { vllm_config: config } = await connection
        .fetchJson('/server_info?config_format=json', serverInfoSchema)
        .catch((error: unknown) => {
          if (!(error instanceof HttpError && error.status === 404)) throw error
          throw createError(
            'SERVER_MISCONFIGURED',
            'does not report its revision and quantisation. Start it with VLLM_SERVER_DEV_MODE=1',
          )
        })
      const { dtype, quantization, revision } = config.model_config
      const precision = [dtype.replace('torch.', ''), quantization].filter(Boolean).join(' ')
      const directoryDigest = await getDirectoryDigest(root)
      const versions = {
        vllm: version,
        settings: computeDigest(config).slice(0, 12),
        model: directoryDigest ?? (revision ? `${root}@${revision}` : root),
        ...(root === assumeBase && { assumedBase: root }),
      }
      const fingerprint = {
        backend: 'vllm',
        device: config.device_config.device_type ?? 'unknown',
        precision,
        versions,
      }
      return {
        fingerprint,
        concurrency: 64,
        id,
        root,
        revision,
        directoryDigest,
        modules: config.lora_config?.target_modules,
      }
    },

    async verifyModel({ root, revision, directoryDigest }, model) {
      const isVerified = isAbsolute(model.name)
        ? directoryDigest === model.revision
        : isHubModel(root, revision, model)
      if (isVerified || root === assumeBase) return
      const advice = isAbsolute(model.name)
        ? 'Start it on that directory, by its absolute path, or on a copy in backend.sharedFolder'
        : `Start it with: vllm serve ${model.name} --revision ${model.revision}`
      throw createError(
        'SERVED_MODEL_UNVERIFIED',
        `serves ${root}${revision ? ` at ${revision}` : ''}, which cannot be verified to be ${model.name}. ${advice}. ` +
          `To use it without verification, set backend.assumeBase to ${JSON.stringify(root)}`,
      )
    },

    async selectWeights({ id, modules }, _, lora) {
      const ignoredModule = modules && lora?.modules.find((module) => !modules.includes(module))
      if (ignoredModule)
        throw createError(
          'SERVER_MISCONFIGURED',
          `would ignore the adapter's ${ignoredModule} modules. Start it without --lora-target-modules`,
        )
      return createVllmModel(connection.longRunningEndpoint, lora ? await loadAdapter(lora) : id)
    },
  })
}

/** Whether the server names exactly this Hub id and commit, or that commit's directory in a Hub cache. */
function isHubModel(root: string, revision: string | null | undefined, model: ModelRef): boolean {
  const snapshotPath = `/models--${model.name.replace('/', '--')}/snapshots/${model.revision}`
  return (
    (root === model.name && revision === model.revision) || root.replace(/\/+$/, '').endsWith(snapshotPath)
  )
}

/** vLLM reads an adapter from its own file system, and reads it again after evicting it. */
async function copyToSharedDirectory(
  { directory, digest }: AdapterRef,
  sharedDirectory: string,
): Promise<void> {
  const destination = join(sharedDirectory, digest)
  const matchesDigest = async (path: string): Promise<boolean> =>
    (await computeAdapterDigest(path).catch(() => '')) === digest
  if (await matchesDigest(destination)) return
  let tempDirectory: string | undefined
  try {
    await mkdir(destination, { recursive: true })
    tempDirectory = await mkdtemp(`${destination}.draft-`)
    for (const file of ADAPTER_FILES) await copyFile(join(directory, file), join(tempDirectory, file))
    if (!(await matchesDigest(tempDirectory))) throw new Error(`its digest is no longer ${digest}`)
    for (const file of ADAPTER_FILES) await rename(join(tempDirectory, file), join(destination, file))
  } catch (error) {
    throw new ClaimcheckError(
      'ADAPTER_TRANSFER_FAILED',
      `Cannot copy the adapter in ${directory} to ${sharedDirectory}: ${getErrorMessage(error)}`,
    )
  } finally {
    if (tempDirectory) await rm(tempDirectory, { recursive: true, force: true })
  }
}
