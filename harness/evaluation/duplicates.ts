import { type CellRequest, getPromptsDigest } from '../schema/cell-request.ts'
import { groupBy } from '../util/collections.ts'

/** Returns the groups of cells that have different names but identical prompts and weights. */
export function findDuplicateCells(requests: readonly CellRequest[]): string[][] {
  const formatCellName = ({ armName, probesName }: CellRequest): string => `${armName} on ${probesName}`
  const listDistinctNames = (group: CellRequest[]): string[] => [...new Set(group.map(formatCellName))].sort()
  const groups = groupBy(requests, ({ study, model, arm, step }) =>
    JSON.stringify([study, model, arm.digest, step]),
  )
    .filter((group) => listDistinctNames(group).length > 1)
    .flatMap((group) => groupBy(group, ({ probes }) => getPromptsDigest(probes)))
    .map(listDistinctNames)
    .filter((names) => names.length > 1)
  return groupBy(groups, (names) => names.join())
    .map(([names]) => names)
    .sort()
}
