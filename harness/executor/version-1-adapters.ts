import { open } from 'node:fs/promises'
import { join } from 'node:path'
import type { AdapterRef, ModelRef } from '../schema/backend.ts'

/**
 * Returns true if `adapter` has the weight names of a text-only class. claimcheck 0.1.0 could load such a class for
 * a checkpoint that wraps a language model, such as Qwen3.5. The adapter has no effect in the checkpoint's own class.
 */
export async function isTextOnlyClassAdapter(adapter: AdapterRef, model: ModelRef): Promise<boolean> {
  const { readModelJson, resolveModel } = await import('../models/hub/model.ts')
  const config = await readModelJson<{ architectures?: string[]; text_config?: object }>(
    await resolveModel(model, '/'),
    'config.json',
  )
  const [architecture] = config?.architectures ?? []
  if (!config?.text_config || !architecture || architecture.endsWith('ForCausalLM')) return false
  await using file = await open(join(adapter.directory, 'adapter_model.safetensors'))
  const readBytes = async (position: number, length: number): Promise<Buffer> =>
    (await file.read(Buffer.alloc(length), { position })).buffer
  const headerLength = Math.min((await readBytes(0, 8)).readUInt32LE(), (await file.stat()).size)
  return !(await readBytes(8, headerLength)).includes('language_model.')
}
