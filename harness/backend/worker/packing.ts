import type { ScoreRequest, TrainRequest } from '../../schema/backend.ts'
import type { Batch, TrainJob } from './protocol.ts'

/** A sequence, and the positions whose tokens are predicted. */
interface Sequence {
  tokens: number[]
  predicted: number[]
}

interface RadixNode {
  tokens: number[]
  children: Map<number, RadixNode>
  segment: number
}

export interface PackedBatch {
  batch: Batch
  /** For each sequence, the index of the read of each predicted token. */
  readIndices: number[][]
}

/** Packs `items` into one batch in which each shared prefix and each repeated read occurs once. */
export function packScoreBatch(items: ScoreRequest['items']): PackedBatch {
  return packWithSharedPrefixes(
    items.map(({ context, target }) => ({
      tokens: [...context, ...target],
      predicted: target.map((_, position) => context.length + position),
    })),
  )
}

/** Packs each step, merging repeated rows into weights. With dropout each row needs its own mask, so none is merged. */
export function packTrainSteps({ rows, steps, lora }: TrainRequest): TrainJob['steps'] {
  const sequences = rows.map(({ tokens, lossAt }) => ({ tokens, predicted: lossAt }))
  return steps.map(({ rows: rowIndices, learningRate }) => {
    const { batch, readIndices } = (lora.dropout > 0 ? packSeparately : packWithSharedPrefixes)(
      rowIndices.map((row) => sequences[row]!),
    )
    const counts = batch.reads.map(() => 0)
    const reads = readIndices.flat()
    for (const read of reads) counts[read]!++
    return { learningRate, batch, weights: counts.map((count) => count / reads.length) }
  })
}

/** Returns the tokens before the last predicted one, since no prediction depends on the rest. */
function getInputTokens({ tokens, predicted }: Sequence): number[] {
  const invalid = predicted.find((position) => position < 1 || position >= tokens.length)
  if (invalid !== undefined)
    throw new RangeError(`The predicted position ${invalid} is outside the range 1 to ${tokens.length - 1}.`)
  return tokens.slice(
    0,
    predicted.reduce((last, position) => Math.max(last, position), 0),
  )
}

function packSeparately(sequences: Sequence[]): PackedBatch {
  const batch: Batch = { segments: [], reads: [] }
  const readIndices = sequences.map((sequence) => {
    if (sequence.predicted.length === 0) return []
    const segment = batch.segments.push({ parent: -1, tokens: getInputTokens(sequence) }) - 1
    return sequence.predicted.map(
      (position) =>
        batch.reads.push({ segment, offset: position - 1, token: sequence.tokens[position]! }) - 1,
    )
  })
  return { batch, readIndices }
}

function packWithSharedPrefixes(sequences: Sequence[]): PackedBatch {
  const root: RadixNode = { tokens: [], children: new Map(), segment: -1 }
  for (const sequence of sequences) insertPath(root, getInputTokens(sequence))

  const batch: Batch = { segments: [], reads: [] }
  const queue = [root]
  for (const { children, segment: parent } of queue)
    for (const child of children.values()) {
      child.segment = batch.segments.push({ parent, tokens: child.tokens }) - 1
      queue.push(child)
    }

  const readIndexByKey = new Map<string, number>()
  const readIndices = sequences.map(({ tokens, predicted }) =>
    predicted.map((position) => {
      const read = { ...locatePosition(root, tokens, position - 1), token: tokens[position]! }
      const key = `${read.segment} ${read.offset} ${read.token}`
      if (!readIndexByKey.has(key)) readIndexByKey.set(key, batch.reads.push(read) - 1)
      return readIndexByKey.get(key)!
    }),
  )
  return { batch, readIndices }
}

/** Inserts `tokens` into a radix tree, splitting the node in which they diverge. */
function insertPath(root: RadixNode, tokens: number[]): void {
  let node = root
  for (let position = 0; position < tokens.length; position += node.tokens.length) {
    const child = node.children.get(tokens[position]!)
    if (!child) {
      node.children.set(tokens[position]!, {
        tokens: tokens.slice(position),
        children: new Map(),
        segment: -1,
      })
      return
    }
    const branchOffset = child.tokens.findIndex((token, offset) => token !== tokens[position + offset])
    if (position + branchOffset === tokens.length) return
    if (branchOffset >= 0) {
      const suffix = { ...child, tokens: child.tokens.splice(branchOffset) }
      child.children = new Map([[suffix.tokens[0]!, suffix]])
    }
    node = child
  }
}

function locatePosition(
  root: RadixNode,
  tokens: number[],
  position: number,
): { segment: number; offset: number } {
  let node = root
  let start = 0
  while (position >= start + node.tokens.length) {
    start += node.tokens.length
    node = node.children.get(tokens[start]!)!
  }
  return { segment: node.segment, offset: position - start }
}
