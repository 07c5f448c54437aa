import { existsSync } from 'node:fs'
import { resolve } from 'node:path'
import * as z from 'zod'
import { mergeDefined } from '../util/collections.ts'
import { ClaimcheckError, parseWithSchema } from '../util/errors.ts'
import { readJson } from '../util/files.ts'
import { backendSettingsSchema, type LocalSettings, namedBackendsSchema } from './backend-settings.ts'

const CONFIG_FILE = 'claimcheck.config.json'

export const configFileSchema = z.strictObject({
  $schema: z.string().optional(),
  /**
   * The globs that select the spec files.
   * @defaultValue every `*.spec.{ts,mts,js,mjs}` file under `specs`
   */
  specs: z.array(z.string()).min(1).default(['specs/**/*.spec.{ts,mts,js,mjs}']),
  /**
   * The directory in which trained adapters, scores and completions are cached.
   * @defaultValue '.claimcheck'
   */
  store: z.string().default('.claimcheck'),
  /**
   * The back end of every arm that does not name one.
   * @defaultValue { kind: 'local' }
   */
  backend: backendSettingsSchema.prefault({ kind: 'local' }),
  /**
   * Additional back ends, which a study or an arm selects by name.
   * @defaultValue {}
   */
  backends: namedBackendsSchema.default({}),
  /**
   * Maps a study's name to the recording that is replayed instead of measuring the study.
   * @defaultValue {}
   */
  replay: z.record(z.string(), z.string()).default({}),
  /** The recording that each run is compared with. By default there is no comparison. */
  baseline: z.string().nullish(),
  /**
   * The largest change from the baseline that counts as unchanged.
   * @defaultValue { rate: 0.1, nats: 0.5 }
   */
  tolerance: z
    .strictObject({
      rate: z.number().min(0).lt(1, 'expected a fraction: write 0.1 for 10 points').default(0.1),
      nats: z.number().min(0).default(0.5),
    })
    .prefault({}),
  /**
   * The paths, relative to the project root, of modules whose default export is a `Reporter`.
   * @defaultValue []
   */
  reporters: z.array(z.string().min(1)).default([]),
})

/** The command-line flags and plugin options that select the config file or override its fields. */
export interface ConfigOverrides extends z.input<typeof configFileSchema> {
  /**
   * The path of the config file, relative to the project root.
   * @defaultValue 'claimcheck.config.json'
   */
  config?: string
  /**
   * Whether to ignore `replay` and measure every study.
   * @defaultValue false
   */
  live?: boolean
  /** Overrides `backend.precision`. It requires `backend` to be the local worker. */
  precision?: LocalSettings['precision']
}

/** The config file with its defaults and overrides applied. `root` is the project's directory. */
export type Config = z.output<typeof configFileSchema> & { root: string }

export function loadConfig(root: string, overrides: ConfigOverrides = {}): Config {
  const { config: configPath, live, precision, ...fields } = overrides
  const path = resolve(root, configPath ?? CONFIG_FILE)
  const json = configPath !== undefined || existsSync(path) ? readJson(path) : {}
  const fileConfig = parseWithSchema(configFileSchema, json, path, 'INVALID_CONFIG')
  const config = parseWithSchema(
    configFileSchema,
    mergeDefined(fileConfig, fields),
    'An option',
    'INVALID_CONFIG',
  )

  if (live || readBooleanVariable('CLAIMCHECK_LIVE')) config.replay = {}
  const python = process.env.CLAIMCHECK_PYTHON || undefined
  if (config.backend.kind === 'local') {
    config.backend.python = python ?? config.backend.python
    config.backend.precision = precision ?? config.backend.precision
  } else if (precision) {
    throw new ClaimcheckError(
      'CONFLICTING_OPTIONS',
      `--precision ${precision} applies only to the local back end, but \`backend.kind\` is "${config.backend.kind}". Remove --precision.`,
    )
  }
  for (const backend of Object.values(config.backends))
    if (backend.kind === 'local') backend.python ??= python
  return { ...config, root }
}

const readBooleanVariable = (name: string): boolean =>
  parseWithSchema(z.stringbool(), process.env[name] || 'no', name, 'INVALID_CONFIG')
