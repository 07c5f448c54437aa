import { GGMLFileQuantizationType, GGMLQuantizationType, gguf } from '@huggingface/gguf'
import pLimit from 'p-limit'
import { ClaimcheckError, getErrorMessage } from '../../util/errors.ts'
import {
  createByteReader,
  getLayerIndex,
  Q8_BLOCK_SIZE,
  type Tensor,
  createTensor,
} from '../../models/hub/tensors.ts'

export interface Gguf {
  metadata: Record<string, unknown>
  /** The file's quantisation type, such as "Q4_K_M". */
  quantisation: string
  tensors: Tensor[]
}

export async function readGguf(path: string): Promise<Gguf> {
  const { metadata, tensorInfos, tensorDataOffset } = await gguf(path, { allowLocalFile: true }).catch(
    (error: unknown) => {
      throw new ClaimcheckError(
        'INVALID_GGUF',
        `Cannot read the GGUF file ${path}: ${getErrorMessage(error)}`,
      )
    },
  )
  const fields: Record<string, unknown> = { ...metadata }
  return {
    metadata: fields,
    quantisation: GGMLFileQuantizationType[Number(fields['general.file_type'])] ?? 'of unknown type',
    tensors: tensorInfos.map(({ name, dtype, shape, offset }) =>
      createTensor(
        createByteReader(path),
        Number(tensorDataOffset + offset),
        name,
        GGMLQuantizationType[dtype],
        shape.map(Number).reverse(),
      ),
    ),
  }
}

/** The spacing of float16 values near zero. */
const FLOAT16_MIN_SUBNORMAL = 2 ** -24
/** The rows of a Hub model are fetched with one request each. */
const CONCURRENT_COMPARISONS = 8

/** Returns the maximum error that Q8_0 adds to each value of `row`: half its block's scale, which may be subnormal. */
function getQ8Errors(row: number[]): number[] {
  return row.map((_, index) => {
    const start = index - (index % Q8_BLOCK_SIZE)
    const scale = Math.max(...row.slice(start, start + Q8_BLOCK_SIZE).map(Math.abs)) / 127
    return 0.501 * scale + 64 * FLOAT16_MIN_SUBNORMAL
  })
}

/**
 * Compares the first rows, since conversion renames tensors and permutes their other rows. It adds 1 to Gemma's norms.
 */
async function isConvertedFrom(tensor: Tensor, source: Tensor): Promise<boolean> {
  if (!tensor.readFirstRow || !source.readFirstRow) return false
  const [row, sourceRow] = await Promise.all([tensor.readFirstRow(), source.readFirstRow()])
  const rounding = Math.max(tensor.roundingError, source.roundingError)
  const q8Errors = tensor.isQ8 ? getQ8Errors(row) : []
  return (tensor.shape.length === 1 ? [0, 1] : [0]).some((shift) =>
    row.every(
      (value, index) =>
        Math.abs(value - shift - sourceRow[index]!) <=
        rounding * Math.abs(value) + (q8Errors[index] ?? FLOAT16_MIN_SUBNORMAL),
    ),
  )
}

/** Returns the `tensors` that equal, up to rounding, no tensor of `sources` with the same layer and shape. */
export async function findUnmatchedTensors(tensors: Tensor[], sources: Tensor[]): Promise<Tensor[]> {
  const getGroup = (tensor: Tensor): string => `${getLayerIndex(tensor)} ${tensor.shape.join()}`
  const groups = Map.groupBy(sources, getGroup)
  const matched = await pLimit(CONCURRENT_COMPARISONS).map(tensors, async (tensor) => {
    for (const source of groups.get(getGroup(tensor)) ?? [])
      if (await isConvertedFrom(tensor, source)) return true
    return false
  })
  return tensors.filter((_, index) => !matched[index])
}

/** The tensors that conversion copies in every architecture. It may transpose, split or stack the others. */
const ALWAYS_COPIED = /^blk\.\d+\.((attn|ffn)_norm|attn_[qkv]|ffn_gate)\.weight$/

export interface WeightComparison {
  /** A tensor that proves the GGUF to be another model. */
  different?: Tensor | undefined
  /** A matrix that could not be matched to the model, and so could contain a merged LoRA. */
  unverified?: Tensor | undefined
}

/** Compares every matrix, since a merged LoRA may change any one of them. It changes the first row too. */
export async function compareWithModel({ tensors }: Gguf, weights: Tensor[]): Promise<WeightComparison> {
  const compared = tensors.filter(({ name, shape }) => shape.length > 1 || ALWAYS_COPIED.test(name))
  const unmatched = await findUnmatchedTensors(compared, weights)
  return {
    different: unmatched.find(({ name, readFirstRow }) => readFirstRow && ALWAYS_COPIED.test(name)),
    unverified: unmatched[0],
  }
}
