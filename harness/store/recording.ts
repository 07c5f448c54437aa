import * as z from 'zod'
import { getInputsKey, type LocalContent } from '../schema/definition-keys.ts'
import { type CellRequest, formatCellLabel } from '../schema/cell-request.ts'
import { omitKind, type Cell, cellSchema, type Observation } from '../schema/observation.ts'
import { parseWithSchema, ClaimcheckError, formatTruncatedList } from '../util/errors.ts'
import type { ErrorCode } from '../util/error-codes.ts'
import { readJson } from '../util/files.ts'
import { assertFormatVersion } from '../util/version.ts'
import { getVersion1InputsKey, isVersion1Cell } from './migration.ts'
import { getCellNameFields, getCellName } from '../schema/cell-name.ts'

const FORMAT = { format: 'claimcheck-recording', version: 1 } as const

export const recordingSchema = z.object({
  format: z.literal(FORMAT.format),
  version: z.literal(FORMAT.version),
  /** The text of each frozen reply that occurs in the probes. */
  replies: z.record(z.string(), z.string()),
  cells: z.array(cellSchema),
})

export type Recording = z.infer<typeof recordingSchema>

export function readRecording(path: string): Recording {
  const data = readJson(path)
  assertFormatVersion(data, FORMAT.format, FORMAT.version, path)
  return parseWithSchema(recordingSchema, data, path, 'INVALID_RECORDING')
}

export const createReplayError = (code: ErrorCode, path: string, reason: string): ClaimcheckError =>
  new ClaimcheckError(
    code,
    `${path} ${reason}. Record it again with \`claimcheck record\`, or run with --live.`,
  )

/** Returns the cells that have the name and seed of `request`, regardless of their inputs. */
export function findNamedCells({ cells }: Recording, request: CellRequest): Cell[] {
  const names = getCellNameFields(request)
  return cells.filter(
    (cell) => cell.seed === names.seed && cell.arm === names.arm && getCellName(cell) === getCellName(names),
  )
}

/** Returns the cell in `namedCells` that was measured on the inputs of `request`. */
export function findMatchingCell(
  namedCells: Cell[],
  request: CellRequest,
  local: LocalContent,
): Cell | undefined {
  const inputs = getInputsKey(request, local)
  return (
    namedCells.find((cell) => cell.inputs === inputs) ??
    namedCells.find((cell) => isVersion1Cell(cell) && cell.inputs === getVersion1InputsKey(request, cell)) ??
    namedCells.find((cell) => cell.inputs === undefined && matchesImportedCell(cell, request))
  )
}

/** Returns `cell` with one observation per probe, in the probes' order. Throws if any is missing or extra. */
export function alignObservations(cell: Cell, request: CellRequest, path: string): Cell {
  const createMismatchError = (reason: string): ClaimcheckError =>
    createReplayError('RECORDING_OBSERVATIONS_MISMATCH', path, reason)
  const label = formatCellLabel(request)
  const byProbe = new Map(cell.observations.map((observation) => [observation.probe, observation]))
  const ids = request.probes.value.map(({ id }) => id)
  const missingIds = ids.filter((id) => !satisfiesRequest(byProbe.get(id), request))
  if (missingIds.length > 0) {
    throw createMismatchError(
      `lacks ${request.withBase ? 'trained or base ' : ''}scores for ${label}: ${formatTruncatedList(missingIds)}`,
    )
  }
  if (cell.observations.length !== ids.length) {
    throw createMismatchError(
      `contains ${cell.observations.length} observations for ${label}, which has ${ids.length} probes`,
    )
  }
  return { ...cell, observations: ids.map((id) => byProbe.get(id)!) }
}

/** An imported cell has no `inputs` digest, so it is matched on its model name and target. */
const matchesImportedCell = ({ provenance, target }: Cell, { model, probes }: CellRequest): boolean =>
  provenance.model === model?.name && probes.value.every((probe) => probe.target === target?.text)

const satisfiesRequest = (
  observation: Observation | undefined,
  { reading, withBase }: CellRequest,
): boolean =>
  observation?.kind === reading.kind &&
  (!withBase || observation.kind !== 'slot' || observation.base !== undefined)

/** Serialises a recording in sorted order with one observation per line, so that diffs show each change. */
export function serializeRecording(contents: Pick<Recording, 'cells' | 'replies'>): string {
  const joinLines = (items: string[]): string => items.join(',\n')
  const replies = Object.entries(contents.replies)
  const cells = contents.cells.map((cell) => {
    const { observations, ...fields } = cellSchema.parse(cell)
    const rows = observations.map((observation) => JSON.stringify(omitKind(observation), keepBestRival))
    return `${JSON.stringify(fields).slice(0, -1)},"observations":[\n${joinLines(rows)}\n]}`
  })
  const replyLines = replies.map(([key, text]) => `${JSON.stringify(key)}:${JSON.stringify(text)}`)
  return `${JSON.stringify(FORMAT).slice(0, -1)},\n"replies":{\n${joinLines(replyLines.sort())}\n},\n"cells":[\n${joinLines(cells.sort())}\n]}\n`
}

const keepBestRival = (key: string, value: unknown): unknown =>
  key === 'rivals' && Array.isArray(value) ? value.slice(0, 1) : value
