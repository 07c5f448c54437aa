import { type CellRequest, getPromptsDigest } from '../schema/cell-request.ts'
import { type MeasureLeaf, type Measure } from '../spec/measure.ts'
import type { ProbeSet } from '../spec/probes.ts'
import { ClaimcheckError } from '../util/errors.ts'

/**
 * Throws if `until()` selected the leaf's checkpoint on the same probes, since selection on noise biases the
 * interval.
 */
export function assertNotSelectedOn({ arm, probes, summary }: MeasureLeaf): void {
  const getDigest = (set: ProbeSet): string => getPromptsDigest(set.getProbes(arm))
  if (summary === 'count' || !arm.stoppingRule?.probeSets.some((set) => getDigest(set) === getDigest(probes)))
    return
  throw new ClaimcheckError(
    'SELECTION_BIAS',
    `until() selected the checkpoint of arm "${arm.name}" on probe set "${probes.name}", so an interval on those ` +
      "probes is biased. Use other probes, or population: 'fixed' for a claim about exactly these probes.",
  )
}

/**
 * Throws if `measure` compares a measure with itself, which would pass an equivalence test for any model.
 * `getWeightsKey` identifies a leaf's weights: by definition before measurement, and by digest after it.
 */
export function assertDistinct(
  measure: Measure,
  getRequests: (leaf: MeasureLeaf) => CellRequest[],
  getWeightsKey: (leaf: MeasureLeaf) => unknown,
  getIdentity = (leaf: MeasureLeaf): unknown => leaf.identity,
): void {
  if (!('kind' in measure.expression)) return
  const { left, right } = measure.expression
  for (const operand of [left, right]) assertDistinct(operand, getRequests, getWeightsKey, getIdentity)

  const isSameMeasure = (first: Measure, second: Measure): boolean => {
    const [firstNode, secondNode] = [first.expression, second.expression]
    if ('kind' in firstNode && 'kind' in secondNode)
      return (
        firstNode.kind === secondNode.kind &&
        isSameMeasure(firstNode.left, secondNode.left) &&
        isSameMeasure(firstNode.right, secondNode.right)
      )
    if ('kind' in firstNode || 'kind' in secondNode) return false
    const getReadingKey = (leaf: MeasureLeaf): string => JSON.stringify([leaf.reading, getWeightsKey(leaf)])
    const getPromptsKey = (leaf: MeasureLeaf): string => getPromptsDigest(getRequests(leaf)[0]!.probes)
    return (
      getReadingKey(firstNode) === getReadingKey(secondNode) &&
      getPromptsKey(firstNode) === getPromptsKey(secondNode) &&
      getIdentity(firstNode) === getIdentity(secondNode)
    )
  }
  if (isSameMeasure(left, right)) {
    throw new ClaimcheckError(
      'SELF_COMPARISON',
      `${left.label} and ${right.label} have the same prompts on the same weights, so their comparison is constant. ` +
        'Compare different arms or probe sets.',
    )
  }
}
