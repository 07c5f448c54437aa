import { computeSum } from '../../util/collections.ts'
import { computeMoments, findRoot } from '../math.ts'
import type { ClusterWeighting } from '../model/cell-types.ts'
import type { ErrorMargins, ProbeSpread } from '../model/spread.ts'
import { computeBoundedMargins } from './bounded.ts'

/**
 * Returns the margins of a bounded mean whose clusters have unequal weights. That mean is a ratio, so each end is
 * the value r at which the Gaffke bound of weight × (cluster mean − r) reaches 0.
 */
export function computeWeightedMargins(
  { influence, influenceBounds }: ProbeSpread,
  { clusterWeights, maxWeight, clusterCount }: ClusterWeighting,
  tailProbability: number,
): ErrorMargins {
  if (clusterCount === 0) return influenceBounds
  // A cluster with no weight is in neither sum of the ratio, so the others are rescaled to a mean weight of 1.
  const hasWeight = (_: number, c: number): boolean => clusterWeights[c]! > 0
  const [keptWeights, keptInfluence] = [clusterWeights.filter(hasWeight), influence.filter(hasWeight)]
  const scale = keptWeights.length / computeSum(keptWeights)
  return influenceBounds.map((bound, side) => {
    const sign = side === 0 ? -1 : 1
    const computeSlack = (distance: number): number => {
      const moments = computeMoments(
        keptInfluence.map((value, c) => scale * (sign * value - keptWeights[c]! * distance)),
      )
      const unseenInfluence = scale * (bound - maxWeight * distance) + distance
      const spread = { ...moments, influenceBounds: [0, unseenInfluence] as ErrorMargins }
      return computeBoundedMargins(spread, tailProbability)[1] - distance
    }
    const maxDistance = bound / maxWeight
    if (computeSlack(0) <= 0) return 0
    return computeSlack(maxDistance) >= 0 ? maxDistance : findRoot(computeSlack, 0, maxDistance)
  }) as ErrorMargins
}
