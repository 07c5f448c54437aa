// Finds what claimcheck 0.1.0 wrote under version 1 keys. A key is a one-way hash of inputs that the entry does not
// contain, so entries cannot be re-keyed in bulk: each miss is followed by a lookup under the version 1 key.
import { readdir } from 'node:fs/promises'
import { isAbsolute, join, relative, resolve } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import * as z from 'zod'
import type { ModelRef } from '../schema/backend.ts'
import type { BackendSettings } from '../schema/backend-settings.ts'
import { getInputsKey } from '../schema/definition-keys.ts'
import type { CellRequest } from '../schema/cell-request.ts'
import type { Cell, Provenance } from '../schema/observation.ts'
import { computeDigest } from '../util/digest.ts'
import {
  type CompletionsInputs,
  dropPatchVersions,
  getPlanFields,
  type ScoresInputs,
  type BackendFingerprint,
  type TrainingInputs,
} from '../schema/store-keys.ts'
import type { Store } from './store.ts'

const version1FingerprintSchema = z.object({
  backend: z.string(),
  device: z.string(),
  precision: z.string(),
  versions: z.record(z.string(), z.string()),
})
type Version1Fingerprint = z.infer<typeof version1FingerprintSchema>

/** The inputs of version 1 keys that current keys omit: exact library versions, and absolute model paths. */
const version1IndexSchema = z.object({
  setups: z.array(version1FingerprintSchema),
  /** The paths that the project directory has had. */
  roots: z.array(z.string()),
  /** The local models, each with the path that its spec used. */
  models: z.array(z.object({ name: z.string(), revision: z.string() })),
})
type Version1Index = z.infer<typeof version1IndexSchema>

const removeDuplicates = <Value>(values: Value[]): Value[] => [
  ...new Map(values.map((value) => [JSON.stringify(value), value])).values(),
]

export const isContentDigest = (revision = ''): boolean => /^[0-9a-f]{64}$/.test(revision)

async function scanStore(store: Store): Promise<Omit<Version1Index, 'roots'>> {
  const provenances: Partial<Provenance>[] = []
  for (const namespace of ['backends', 'cells']) {
    for (const name of (await readdir(join(store.directory, namespace)).catch(() => [])).sort()) {
      const entry = await store.peek<{ measurement?: { provenance: Provenance } }>(join(namespace, name))
      const provenance: Partial<Provenance> | undefined =
        entry?.measurement?.provenance ?? (entry as Provenance)
      if (provenance && !('numerics' in provenance)) provenances.push(provenance)
    }
  }
  return {
    setups: removeDuplicates(
      provenances.flatMap((provenance) => version1FingerprintSchema.safeParse(provenance).data ?? []),
    ),
    models: removeDuplicates(
      provenances.flatMap(({ model, revision }) =>
        model && revision && isContentDigest(revision) ? [{ name: model, revision }] : [],
      ),
    ),
  }
}

/**
 * Reads the index of the version 1 entries, first building it and saving it in the store's format.json if an
 * earlier release wrote last. `previousRoot` adds a path that the project directory had before.
 */
export async function migrateStore(store: Store, root: string, previousRoot?: string): Promise<Migration> {
  const { isCurrent, index: savedIndex } = store.getKeyStatus()
  let index = version1IndexSchema.safeParse(savedIndex).data
  if (!isCurrent) index = { ...(await scanStore(store)), roots: [root] }
  if (index && previousRoot) index.roots = removeDuplicates([...index.roots, previousRoot])
  if (index?.setups.length === 0) index = undefined
  if (!isCurrent || (index && previousRoot)) {
    // A read-only store is scanned again by each run.
    await store.saveKeyIndex(index).catch((error: unknown) => {
      if (previousRoot) throw error
    })
  }
  return new Migration(root, index)
}

/** Computes the version 1 keys under which a result may be stored. There are none in a store without such entries. */
export class Migration {
  readonly index: Version1Index | undefined
  readonly #root: string
  readonly #trainingKeys = new WeakMap<TrainingInputs, { key: string; fingerprint: BackendFingerprint }[]>()

  constructor(root: string, index: Version1Index | undefined) {
    this.#root = root
    this.index = index
  }

  /** Returns a version 1 fingerprint of this kind of back end, as an estimate until the back end reports its own. */
  findFingerprint(settings: BackendSettings): BackendFingerprint | undefined {
    const backend = settings.kind === 'local' || settings.kind === 'remote' ? 'worker' : settings.kind
    const precision = settings.kind === 'local' ? settings.precision : 'auto'
    const fingerprint = this.index?.setups.find(
      (candidate) => candidate.backend === backend && ['auto', candidate.precision].includes(precision),
    )
    return fingerprint && { ...fingerprint, numerics: 1 }
  }

  getScoresKeys({ fingerprint, model, adapterDigest, endOfTurn, temperature }: ScoresInputs): string[] {
    return this.#getCandidates(fingerprint, model).map((prefix) =>
      computeDigest([...prefix, adapterDigest, endOfTurn, temperature]),
    )
  }

  getCompletionsKeys({ fingerprint, model, adapterDigest, stop }: CompletionsInputs): string[] {
    return this.#getCandidates(fingerprint, model).map((prefix) =>
      computeDigest([...prefix, adapterDigest, stop]),
    )
  }

  /** Returns each version 1 key, with the fingerprint of the back end that trained its adapter. */
  getTrainingKeys(inputs: TrainingInputs): { key: string; fingerprint: BackendFingerprint }[] {
    return this.#trainingKeys.getOrInsertComputed(inputs, ({ fingerprint, model, plan }) =>
      this.#getCandidates(dropPatchVersions(fingerprint), model).map((prefix) => ({
        key: computeDigest([...prefix, getPlanFields(plan)]),
        fingerprint: { ...prefix[0], numerics: 1 },
      })),
    )
  }

  /** A `fingerprint` without patch versions matches every patch release. */
  #getCandidates(fingerprint: BackendFingerprint, model: ModelRef): [Version1Fingerprint, ModelRef][] {
    if (!this.index) return []
    const candidates = this.index.setups.filter((candidate) => {
      const stored = { ...candidate, numerics: 1 }
      return (
        isDeepStrictEqual(stored, fingerprint) || isDeepStrictEqual(dropPatchVersions(stored), fingerprint)
      )
    })
    const names = isAbsolute(model.name) ? this.#getModelPaths(this.index, model) : [model.name]
    return candidates.flatMap((candidate) =>
      names.map((name): [Version1Fingerprint, ModelRef] => [candidate, { name, revision: model.revision }]),
    )
  }

  /** A wrong path is harmless, since the key also contains the digest of the model's files. */
  #getModelPaths({ roots, models }: Version1Index, { name, revision }: ModelRef): string[] {
    const storedNames = models.filter((model) => model.revision === revision).map((model) => model.name)
    const names = [relative(this.#root, name), ...storedNames]
    return removeDuplicates([...roots.flatMap((root) => names.map((path) => resolve(root, path))), name])
  }
}

/** Returns true if claimcheck 0.1.0 measured this cell of a recording. */
export const isVersion1Cell = ({ inputs, provenance }: Cell): boolean =>
  inputs !== undefined && provenance.numerics === undefined

/** Returns the `inputs` digest that 0.1.0 wrote, which identifies a local model or adapter by the path in the spec. */
export function getVersion1InputsKey(request: CellRequest, { provenance }: Cell): string {
  const isLocal = request.model && isContentDigest(provenance.revision)
  // The caller compares the model's content with `provenance.revision`, so its path may have changed.
  const model = isLocal ? { ...request.model, name: provenance.model } : request.model
  return getInputsKey({ ...request, model }, {})
}
