import { join, resolve } from 'node:path'
import type { Backend, CallOptions } from '../schema/backend.ts'
import type { BackendSettings } from '../schema/backend-settings.ts'

/** A named back end has its own variable, so that one server never receives another's token. */
const getTokenVariable = (name: string | undefined): string =>
  name === undefined ? 'CLAIMCHECK_TOKEN' : `CLAIMCHECK_TOKEN_${name.toUpperCase().replace(/\W/g, '_')}`

/** Imports the back end lazily, because a fully replayed or cached run needs none. */
export async function createBackend(
  { backend: settings, root, name }: { backend: BackendSettings; root: string; name?: string },
  workDirectory: string,
  onProgress?: CallOptions['onProgress'],
): Promise<Backend> {
  if (settings.kind === 'module') return (await import('./user-module.ts')).loadBackendModule(settings, root)
  const tokenVariable = getTokenVariable(name)
  const token = process.env[tokenVariable]
  if (settings.kind === 'local')
    return (await import('./worker/local.ts')).createLocalWorker(settings, workDirectory, onProgress)
  if (settings.kind === 'remote')
    return (await import('./worker/remote.ts')).createRemoteWorker(settings.url, token, tokenVariable)

  const { kind, url, sharedFolder, assumeBase } = settings
  const localPath = resolve(root, sharedFolder?.here ?? (kind === 'vllm' ? join(workDirectory, 'vllm') : '.'))
  const address = { url, token, shared: { here: localPath, there: sharedFolder?.there ?? localPath } }
  return kind === 'vllm'
    ? (await import('./servers/vllm.ts')).createVllmBackend(address, assumeBase)
    : (await import('./servers/llama-cpp.ts')).createLlamaCppBackend(address, assumeBase)
}
