import { resolve } from 'node:path'
import { pathToFileURL } from 'node:url'
import * as z from 'zod'
import type { Backend, BackendFactory, BackendIdentity } from '../schema/backend.ts'
import type { ModuleSettings } from '../schema/backend-settings.ts'
import { computeAdapterDigest } from '../util/adapter-digest.ts'
import { ClaimcheckError, getErrorMessage, parseWithSchema } from '../util/errors.ts'

const identitySchema: z.ZodType<BackendIdentity> = z.object({
  backend: z.string().min(1),
  device: z.string(),
  precision: z.string(),
  versions: z.record(z.string(), z.string()),
  numerics: z.int(),
  concurrency: z.int().positive(),
})

async function importFactory(path: string, root: string): Promise<BackendFactory> {
  let factory: unknown
  try {
    factory = ((await import(pathToFileURL(resolve(root, path)).href)) as { default?: unknown }).default
  } catch (error) {
    throw new ClaimcheckError(
      'BACKEND_MODULE_IMPORT_FAILED',
      `Cannot import the back-end module ${path}: ${getErrorMessage(error)}`,
    )
  }
  if (typeof factory === 'function') return factory as BackendFactory
  throw new ClaimcheckError(
    'INVALID_BACKEND_MODULE',
    `The default export of ${path} has type ${typeof factory}. Export a function that returns a Backend.`,
  )
}

/** Creates a user-defined back end, and validates or recomputes the values that become cache keys. */
export async function loadBackendModule(
  { path, options, capabilities }: ModuleSettings,
  root: string,
): Promise<Backend> {
  const backend = await (await importFactory(path, root))(options, { root })
  const methods: (keyof Backend)[] = ['identify', 'score', 'generate', 'close']
  if (capabilities.includes('train')) methods.push('train')
  const missingMethods = methods.filter((method) => typeof backend?.[method] !== 'function')
  if (missingMethods.length > 0) {
    throw new ClaimcheckError(
      'INVALID_BACKEND_MODULE',
      `The back end that ${path} returns does not implement these methods: ${missingMethods.join(', ')}.`,
    )
  }
  return {
    identify: async () =>
      parseWithSchema(
        identitySchema,
        await backend.identify(),
        `The result of identify() in ${path}`,
        'INVALID_BACKEND_MODULE',
      ),
    score: (request, call) => backend.score(request, call),
    generate: (request, call) => backend.generate(request, call),
    async train(request, outputDirectory, { saveResult, ...call } = {}) {
      const { losses, adapters } = await backend.train!(request, outputDirectory, call)
      const result = {
        losses,
        adapters: await Promise.all(
          adapters.map(async ({ step, directory }) => ({
            step,
            directory,
            digest: await computeAdapterDigest(directory),
          })),
        ),
      }
      await saveResult?.(result)
      return result
    },
    close: () => backend.close(),
  }
}
