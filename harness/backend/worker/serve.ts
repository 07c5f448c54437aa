import { existsSync } from 'node:fs'
import { isIPv6 } from 'node:net'
import { isAbsolute, join, resolve } from 'node:path'
import * as z from 'zod'
import { parseWithSchema, ClaimcheckError } from '../../util/errors.ts'
import { getUserCacheDirectory } from '../../util/paths.ts'
import { backendSettingsSchema } from '../../schema/backend-settings.ts'
import { RAY_ENVIRONMENT, resolveWorkerPython } from './environment.ts'
import { startWorker } from './process.ts'

const { device, precision } = backendSettingsSchema.options[0].shape

const serveOptionsSchema = z
  .object({
    host: z.string().min(1),
    port: z.string().regex(/^\d+$/, 'expected a number').transform(Number).pipe(z.number().max(65_535)),
    device,
    precision,
    model: z.array(z.string().min(1)).default([]),
    home: z.string().default(() => join(getUserCacheDirectory(), 'claimcheck', 'worker')),
    // With no address, or one such as "local", Ray would start a cluster of its own.
    ray: z
      .string()
      .regex(/^[^/]+:\d+$/, "expected the head node's HOST:PORT")
      .optional(),
  })
  .refine(
    ({ ray, device }) => !ray || ['auto', 'cuda', 'cpu'].includes(device),
    '--ray requires --device to be auto, cuda or cpu',
  )

/** Runs a worker until this process receives SIGINT or SIGTERM. */
export async function serveWorker(options: unknown): Promise<void> {
  const { model, ...settings } = parseWithSchema(serveOptionsSchema, options, 'An option', 'INVALID_OPTION')
  const token = process.env.CLAIMCHECK_TOKEN ?? ''
  if (!/^[!-~]{16,}$/.test(token)) {
    throw new ClaimcheckError(
      'INVALID_AUTH_TOKEN',
      'Set CLAIMCHECK_TOKEN to a secret of at least 16 ASCII characters with no spaces, such as the output of `openssl rand -hex 32`.',
    )
  }
  const models = model.map(resolveModelName)
  const python = await resolveWorkerPython(
    ({ detail }) => console.error(`Installing: ${detail}`),
    undefined,
    settings.ray ? RAY_ENVIRONMENT : undefined,
  )
  const worker = startWorker(python, { ...settings, token, models }, process.stderr)

  let isStopping = false
  const stopWorker = () => {
    isStopping = true
    void worker.stop()
  }
  process.once('SIGINT', stopWorker).once('SIGTERM', stopWorker)
  try {
    const host = isIPv6(settings.host) ? `[${settings.host}]` : settings.host
    console.log(`The worker is listening at http://${host}:${await worker.port}`)
    throw new ClaimcheckError('WORKER_CRASHED', `The worker ${await worker.exitReason}`)
  } catch (error) {
    if (!isStopping) throw error
  } finally {
    process.off('SIGINT', stopWorker).off('SIGTERM', stopWorker)
  }
}

function resolveModelName(name: string): string {
  if (existsSync(name)) return resolve(name)
  if (isAbsolute(name) || name.startsWith('.'))
    throw new ClaimcheckError('MODEL_NOT_FOUND', `The --model directory ${name} does not exist.`)
  return name
}
