import { mkdir, readFile, writeFile } from 'node:fs/promises'
import { dirname, isAbsolute, join } from 'node:path'
import type { Tensor } from './tensors.ts'
import { computeDigest } from '../../util/digest.ts'
import { ClaimcheckError } from '../../util/errors.ts'
import { getUserCacheDirectory } from '../../util/paths.ts'
import { computeFileDigests } from './local-directory.ts'
import { listWeightFiles, type Model } from './model.ts'
import { Snapshot } from './snapshot.ts'

/** Covers every tensor of a dense 70B model. Each tensor on the Hub requires one range request. */
const MAX_TENSOR_COUNT = 1024
const MAX_CONCURRENT_READS = 16
/** The spacing of float16 values near zero. */
const ABSOLUTE_TOLERANCE = 2 ** -24
/** A tied output layer and constant buffers, which some versions of transformers save and others do not. */
const OPTIONAL_TENSOR = /^lm_head\.weight$|\.(attn\.bias|masked_bias|inv_freq)$/

/**
 * Returns the name of a tensor that differs between `base` and `model`, or undefined if their weights match.
 * With `isQuantized`, only the tensors that `base` stores unquantised are compared.
 *
 * @throws ClaimcheckError if the weights cannot be read
 */
export async function findDifferingTensor(
  base: Model,
  model: Model,
  { isQuantized }: { isQuantized: boolean },
): Promise<string | undefined> {
  // Revisions are commits or content digests, so a cached match never becomes stale.
  const key = computeDigest([base.ref.revision, model.ref.revision, isQuantized])
  const matchPath = join(getUserCacheDirectory(), 'claimcheck', 'equal-weights', key)
  if ((await readFile(matchPath, 'utf8').catch(() => '')) === key) return undefined

  const [baseDigest, modelDigest] = await Promise.all([
    computeWeightsDigest(base),
    computeWeightsDigest(model),
  ])
  const isIdentical = baseDigest !== undefined && baseDigest === modelDigest
  const difference = isIdentical ? undefined : await compareTensors(base, model, isQuantized)
  if (difference === undefined) {
    // With a read-only cache the comparison is repeated on the next run.
    await mkdir(dirname(matchPath), { recursive: true })
      .then(() => writeFile(matchPath, key))
      .catch(() => {})
  }
  return difference
}

/** Returns the joined SHA-256s of the model's weight files. The Hub provides them without a download. */
async function computeWeightsDigest(model: Model): Promise<string | undefined> {
  const { name, revision } = model.ref
  const files = await listWeightFiles(model)
  const localDigests = isAbsolute(name) && new Map(await computeFileDigests(name, /\.safetensors$/))
  const digests = await Promise.all(
    files
      .sort()
      .map((file) => (localDigests ? localDigests.get(file) : new Snapshot(name, revision).getSha256(file))),
  )
  return digests.includes(undefined) ? undefined : digests.join()
}

/** Compares the first row of each tensor, so a copy that was resharded or saved in another dtype matches. */
async function compareTensors(base: Model, model: Model, isQuantized: boolean): Promise<string | undefined> {
  const [baseTensors, modelTensors] = await Promise.all([readTensorsByName(base), readTensorsByName(model)])
  const isShared = (name: string): boolean => baseTensors.has(name) && modelTensors.has(name)
  const allNames = [...new Set([...baseTensors.keys(), ...modelTensors.keys()])]
  const unsharedName = allNames.find((name) => !isShared(name) && !OPTIONAL_TENSOR.test(name))
  if (!isQuantized && unsharedName !== undefined) return unsharedName

  // Digest order samples layers and module types evenly, where a fixed stride could miss a type.
  const names = allNames
    .filter((name) => isShared(name) && (!isQuantized || baseTensors.get(name)!.readFirstRow))
    .map((name) => [computeDigest(name), name] as const)
    .sort(([left], [right]) => (left < right ? -1 : 1))
    .slice(0, MAX_TENSOR_COUNT)
    .map(([, name]) => name)
  if (names.length === 0)
    throw new ClaimcheckError(
      'BASE_MODEL_UNVERIFIED',
      `${base.ref.name} and ${model.ref.name} have no floating-point tensor in common.`,
    )
  for (let start = 0; start < names.length; start += MAX_CONCURRENT_READS) {
    const batch = names.slice(start, start + MAX_CONCURRENT_READS)
    const matches = await Promise.all(
      batch.map((name) => isSameTensor(baseTensors.get(name)!, modelTensors.get(name)!)),
    )
    if (matches.includes(false)) return batch[matches.indexOf(false)]
  }
  return undefined
}

/** Keys omit the prefixes of wrapper modules, which depend on the class that saved the checkpoint. */
async function readTensorsByName({ ref }: Model): Promise<Map<string, Tensor>> {
  const { readModelTensors } = await import('./tensors.ts')
  const tensors = await readModelTensors(ref)
  return new Map(
    tensors.map((tensor) => [tensor.name.replace(/^((model|transformer|language_model)\.)+/, ''), tensor]),
  )
}

async function isSameTensor(left: Tensor, right: Tensor): Promise<boolean> {
  if (left.shape.join() !== right.shape.join() || !left.readFirstRow || !right.readFirstRow) return false
  const [leftRow, rightRow] = await Promise.all([left.readFirstRow(), right.readFirstRow()])
  // With equal dtypes, require exact equality: a small fine-tune may differ by less than the rounding error.
  if (left.roundingError === right.roundingError)
    return leftRow.every((value, index) => value === rightRow[index])
  const relativeTolerance = Math.max(left.roundingError, right.roundingError)
  return leftRow.every(
    (value, index) =>
      Math.abs(value - rightRow[index]!) <= relativeTolerance * Math.abs(value) + ABSOLUTE_TOLERANCE,
  )
}
