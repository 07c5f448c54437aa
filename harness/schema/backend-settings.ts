import * as z from 'zod'

const urlSchema = z.url({ protocol: /^https?$/ })

/** An optional feature of a back end. Capabilities follow from the settings, so the preflight needs no connection. */
const capabilitySchema = z.enum(['train', 'temperature'])
export type Capability = z.infer<typeof capabilitySchema>

/** A worker process that the harness starts and stops. */
const localSchema = z.strictObject({
  kind: z.literal('local').default('local'),
  /**
   * The path of a Python interpreter that already has PyTorch, transformers and PEFT. Nothing is installed into it.
   * @defaultValue the interpreter of an environment that claimcheck installs
   */
  python: z.string().min(1).optional(),
  /**
   * The device that runs the model.
   * @defaultValue 'auto'
   */
  device: z
    .string()
    .regex(/^(auto|cpu|mps|cuda(:\d+)?)$/, 'expected auto, cpu, mps, cuda or cuda:N')
    .default('auto'),
  /**
   * The floating-point type of the model's weights.
   * @defaultValue 'auto'
   */
  precision: z.enum(['auto', 'float32', 'bfloat16']).default('auto'),
})

/** The access token is read from CLAIMCHECK_TOKEN instead of the config, so that it is never committed. */
const remoteSchema = z.strictObject({ kind: z.literal('remote'), url: urlSchema })

const serverFields = {
  url: urlSchema,
  /** A directory that is shared with the server: `here` is its local path, and `there` is its path on the server. */
  sharedFolder: z
    .strictObject({ here: z.string().min(1), there: z.string().startsWith('/').optional() })
    .optional(),
  /** The name of a served model that cannot be verified, and that the user declares to be the study's model. */
  assumeBase: z.string().min(1).optional(),
}
const vllmSchema = z.strictObject({ kind: z.literal('vllm'), ...serverFields })
const llamaCppSchema = z.strictObject({ kind: z.literal('llama.cpp'), ...serverFields })

/** A user-defined back end. */
const moduleSchema = z.strictObject({
  kind: z.literal('module'),
  /** The path, relative to the project root, of a module whose default export is a `BackendFactory`. */
  path: z.string().min(1),
  /**
   * The options that are passed to the factory.
   * @defaultValue {}
   */
  options: z.record(z.string(), z.unknown()).default({}),
  /**
   * The optional features that the back end supports.
   * @defaultValue []
   */
  capabilities: z.array(capabilitySchema).default([]),
})

export const backendSettingsSchema = z.discriminatedUnion('kind', [
  localSchema,
  remoteSchema,
  vllmSchema,
  llamaCppSchema,
  moduleSchema,
])
export type BackendSettings = z.infer<typeof backendSettingsSchema>
export type LocalSettings = z.infer<typeof localSchema>
export type ModuleSettings = z.infer<typeof moduleSchema>

/** Specs refer to a back end by name only, so that they contain no URL. */
export const backendNameSchema = z
  .string()
  .regex(/^\w[\w.-]*$/, 'expected the name of an entry in the `backends` config field')

/** The `backends` config field: additional back ends, by name. */
export const namedBackendsSchema = z.record(backendNameSchema, backendSettingsSchema)
export type NamedBackends = z.infer<typeof namedBackendsSchema>

export const UNSUPPORTED_CAPABILITIES: Record<
  Exclude<BackendSettings['kind'], 'module'>,
  readonly Capability[]
> = {
  local: [],
  remote: [],
  vllm: ['train', 'temperature'],
  'llama.cpp': ['train', 'temperature'],
}

export const hasCapability = (settings: BackendSettings, capability: Capability): boolean =>
  settings.kind === 'module'
    ? settings.capabilities.includes(capability)
    : !UNSUPPORTED_CAPABILITIES[settings.kind].includes(capability)
