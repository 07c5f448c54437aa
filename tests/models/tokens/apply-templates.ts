import { execFileSync } from 'node:child_process'
import { join } from 'node:path'
import { resolveWorkerPython } from '../../../harness/backend/worker/environment.ts'

/**
 * transformers' `apply_chat_template` for each `{ template, tokenizer, calls: [{ messages, options }] }`.
 * Each call gives `{ input_ids, assistant_masks? }` or `{ error }`.
 */
export async function applyTemplates(jobs) {
  const output = execFileSync(
    await resolveWorkerPython(),
    [join(import.meta.dirname, 'apply_templates.py')],
    {
      input: JSON.stringify(jobs),
      env: { ...process.env, HF_HUB_OFFLINE: '1', TRANSFORMERS_VERBOSITY: 'error', PYTHONUTF8: '1' },
      maxBuffer: 2 ** 29,
    },
  )
  return JSON.parse(output.toString())
}
