import { type ResolvedCell, getPromptsDigest } from '../schema/cell-request.ts'
import { type Cell, handleObservation, type Observation } from '../schema/observation.ts'
import type { Recording } from './recording.ts'
import { getCellName } from '../schema/cell-name.ts'

type Contents = Pick<Recording, 'cells' | 'replies'>

const getCellIdentity = (cell: Cell): string => `${getCellName(cell)} ${cell.seed}`

/**
 * Returns the recording after a run that used `resolvedCells`. `keepUnused`, for a filtered run, retains the data of
 * the other claims: their cells, their frozen replies, and the base scores in the cells that are replaced.
 */
export function updateRecording(
  previous: Contents,
  resolvedCells: readonly ResolvedCell[],
  { keepUnused }: { keepUnused: boolean },
): Contents & { unusedCount: number } {
  const cells = resolvedCells.map(({ request, cell }): Cell => ({
    ...cell,
    prompts: getPromptsDigest(request.probes),
  }))
  const replies = Object.assign({}, ...resolvedCells.map(({ cell }) => cell.replies)) as Contents['replies']
  const replacements = Map.groupBy(cells.keys(), (index) => getCellIdentity(cells[index]!))
  // The batches that searches sample can share a name and differ only in their prompts.
  const isReplaced = (previousCell: Cell): boolean =>
    (replacements.get(getCellIdentity(previousCell)) ?? []).some(
      (index) => !resolvedCells[index]!.request.rules.drawn || cells[index]!.prompts === previousCell.prompts,
    )
  const unusedCells = previous.cells.filter((previousCell) => !isReplaced(previousCell))
  if (!keepUnused) return { cells, replies, unusedCount: unusedCells.length }

  const previousCells = Map.groupBy(previous.cells, getCellIdentity)
  return {
    cells: [
      ...unusedCells,
      ...cells.map((cell) => keepBaseScores(cell, previousCells.get(getCellIdentity(cell)) ?? [])),
    ],
    replies: { ...previous.replies, ...replies },
    unusedCount: unusedCells.length,
  }
}

/** Base scores stay valid while the model, the prompts and their encoding are the same. */
function keepBaseScores(cell: Cell, candidates: readonly Cell[]): Cell {
  const { revision, precision, chatDigest } = cell.provenance
  const previousCell = candidates.find(
    ({ inputs, prompts, provenance }) =>
      prompts === cell.prompts &&
      provenance.revision === revision &&
      provenance.precision === precision &&
      (provenance.chatDigest === undefined ? inputs === cell.inputs : provenance.chatDigest === chatDigest),
  )
  if (!previousCell) return cell
  const baseScores = new Map(
    previousCell.observations.flatMap((observation) =>
      observation.kind === 'slot' ? [[observation.probe, observation.base] as const] : [],
    ),
  )
  const observations = cell.observations.map((observation) =>
    handleObservation<Observation>(observation, {
      slot: (slot) => ({ ...slot, base: slot.base ?? baseScores.get(slot.probe) }),
      text: (text) => text,
      score: (score) => score,
    }),
  )
  return { ...cell, observations }
}
