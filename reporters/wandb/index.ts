import { spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import * as z from 'zod'
import type { Reporter } from '../../harness/schema/reporter.ts'
import { ClaimcheckError, parseWithSchema } from '../../harness/util/errors.ts'
import { packageRoot } from '../../harness/util/paths.ts'
import { escapeForLog } from '../../harness/util/text.ts'
import { createWandbRuns } from './runs.ts'

const optionsSchema = z.strictObject({
  /**
   * The W&B project.
   * @defaultValue `WANDB_PROJECT`, or 'claimcheck'
   */
  project: z.string().min(1).optional(),
  /**
   * The W&B user or team.
   * @defaultValue `WANDB_ENTITY`, or the account's default
   */
  entity: z.string().min(1).optional(),
  /**
   * The group of the W&B runs that one claimcheck run creates.
   * @defaultValue `WANDB_RUN_GROUP`, or the time at which the claimcheck run started
   */
  group: z.string().min(1).optional(),
  /**
   * The Python interpreter in which `wandb` is installed.
   * @defaultValue 'python3'
   */
  python: z.string().min(1).default('python3'),
})

export type WandbOptions = z.input<typeof optionsSchema>

const SCRIPT_PATH = join(packageRoot, 'dist', 'log_runs.py')
/** The first two would merge all runs into one. The client does not need claimcheck's or the Hub's tokens. */
const OMITTED_VARIABLES = /^(WANDB_RUN_ID|WANDB_RESUME|CLAIMCHECK_TOKEN.*|HF_TOKEN|HUGGING_FACE_HUB_TOKEN)$/

const createClientEnvironment = (): NodeJS.ProcessEnv => ({
  WANDB_ERROR_REPORTING: 'false',
  ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !OMITTED_VARIABLES.test(name))),
})

/** Removes WANDB_API_KEY, any other text in the format of a W&B key, and the credentials of URLs. */
function redactKeys(output: string): string {
  const key = process.env.WANDB_API_KEY?.trim()
  return (key ? output.replaceAll(key, '[redacted]') : output)
    .replace(/wandb_v\d+_\w+|\b[\da-f]{40}\b/g, '[redacted]')
    .replace(/\/\/[^/\s]*@/g, '//')
}

const getLastLines = (output: string): string => redactKeys(output).trim().split('\n').slice(-5).join('\n')

/**
 * Creates a reporter that logs losses, trajectories and verdicts to Weights & Biases when a run finishes.
 *
 * @example export default createWandbReporter({ project: 'marker' })
 */
export function createWandbReporter(options: WandbOptions = {}): Reporter {
  const { python, project, entity, group } = parseWithSchema(optionsSchema, options, 'createWandbReporter()')
  // The import is tested now, so that a missing client does not fail the run after training.
  const importCheck = spawnSync(python, [SCRIPT_PATH], {
    input: '[]',
    env: createClientEnvironment(),
    encoding: 'utf8',
  })
  if (importCheck.status !== 0) {
    throw new ClaimcheckError(
      'REPORTER_LOAD_FAILED',
      `${python} cannot import wandb. Install it with \`pip install wandb\`, or set the \`python\` option.\n` +
        getLastLines(importCheck.stderr || (importCheck.error?.message ?? '')),
    )
  }
  return {
    async onFinish(result) {
      const { WANDB_PROJECT, WANDB_RUN_GROUP } = process.env
      const runs = createWandbRuns(result).map((run) => ({
        ...run,
        project: project ?? (WANDB_PROJECT || 'claimcheck'),
        group: group ?? (WANDB_RUN_GROUP || result.startedAt),
        entity,
      }))
      const child = spawn(python, [SCRIPT_PATH], { env: createClientEnvironment() })
      // If the client exits before it reads its input, its exit code and output are reported instead of EPIPE.
      child.stdin.on('error', () => {}).end(JSON.stringify(runs))
      const [stdout, stderr, [exitCode]] = await Promise.all([
        text(child.stdout),
        text(child.stderr),
        once(child, 'close'),
      ])
      if (exitCode !== 0)
        throw new ClaimcheckError('REPORTER_FAILED', `wandb failed: ${getLastLines(stderr)}`)
      console.error(
        escapeForLog(`Logged ${runs.length} runs to Weights & Biases: ${redactKeys(stdout).trim()}`),
      )
    },
  }
}
