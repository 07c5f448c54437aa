import { readFileSync } from 'node:fs'
import { basename, dirname, join, resolve, sep } from 'node:path'
import type { TestModule, Vitest } from 'vitest/node'
import type { Config } from '../schema/config.ts'
import { expandHome } from '../models/hub/environment.ts'

/** Matches the files of a model or adapter directory that affect results, which excludes logs and optimiser state. */
const CHECKPOINT_FILE =
  /\.(safetensors|gguf|jinja|index\.json)$|^(adapter_|tokenizer|chat_template|special_tokens|added_tokens|pytorch_model)|^(generation_)?config\.json$/

/** Reruns a spec when a file that it read changes. vitest itself watches only imports. */
export class InputWatcher {
  readonly #vitest: Vitest
  readonly #config: Config
  /** Maps each spec file to the data files and the model and adapter directories that it read. */
  readonly #inputsBySpec = new Map<string, Set<string>>()

  constructor(vitest: Vitest, config: Config) {
    this.#vitest = vitest
    this.#config = config
    vitest.vite.watcher.on('all', (_event, path) => this.#rerunDependentSpecs(resolve(path)))
  }

  /** Adds to the module's earlier inputs, since a run that is filtered or fails early reads only some of them. */
  addInputs(module: TestModule): void {
    const { root, replay, baseline } = this.#config
    const resolveName = (name: string): string => resolve(root, expandHome(name))
    const inputPaths = (module.meta().claimcheckInputs ?? []).map(resolveName)
    const paths = [...inputPaths, ...inputPaths.flatMap(readBaseModelName).map(resolveName)]
    if (paths.length > 0) paths.push(...[...Object.values(replay), baseline || []].flat().map(resolveName))
    // Without isolation a shared module is evaluated once, so its reads are attributed to the first spec alone.
    const sharedInputs = module.project.config.isolate ? undefined : this.#inputsBySpec.values().next().value
    const inputs = this.#inputsBySpec.getOrInsertComputed(module.moduleId, () => sharedInputs ?? new Set())
    for (const path of paths) {
      if (!inputs.has(path) && !path.startsWith(resolve(root) + sep)) this.#vitest.vite.watcher.add(path)
      inputs.add(path)
    }
  }

  #rerunDependentSpecs(path: string): void {
    const directory = CHECKPOINT_FILE.test(basename(path)) ? dirname(path) : path
    for (const [spec, inputs] of this.#inputsBySpec)
      if (inputs.has(path) || inputs.has(directory)) this.#vitest.watcher.onFileChange(spec)
  }
}

/** Returns the base model name in the adapter config at `path`, or an empty list if there is none. */
function readBaseModelName(path: string): string[] {
  try {
    const name = JSON.parse(readFileSync(join(path, 'adapter_config.json'), 'utf8')).base_model_name_or_path
    return typeof name === 'string' && name !== '' ? [name] : []
  } catch {
    return []
  }
}
