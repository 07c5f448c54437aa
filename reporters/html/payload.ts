import type { ResultCell, RunResult } from '../../harness/schema/result.ts'

// The data embedded in the page. On load, the page parses only what the figures need. A cell's observations and
// conversations are compressed separately, and decompressed when its probes are opened.

export type Point = [
  probe: string,
  emitted: 0 | 1,
  logProb: number,
  baseLogProb: number | null,
  margin: number | null,
]

export interface PageCell extends Omit<ResultCell, 'observations' | 'conversations'> {
  /** Empty for a cell of generated text. */
  points: Point[]
  /** The ids of the script elements that contain the compressed data. */
  elementIds: { observations: string; conversations?: string }
}

export interface PageRun extends Omit<RunResult, 'cells'> {
  cells: PageCell[]
}

export const formatCellName = ({ arm, probes, seed, step, reading }: PageCell | ResultCell): string =>
  `${arm} on ${probes}${seed === null ? '' : `, seed ${seed}`}${step === undefined ? '' : `, step ${step}`}` +
  (reading.kind === 'text'
    ? ', generated'
    : reading.kind === 'score' || reading.temperature === 1
      ? ''
      : `, temperature ${reading.temperature}`)

/** Returns the URL fragment that opens the probe explorer on `cellIds`, with `probe` selected. */
export function createCellLink(cellIds: string[], probe?: string): string {
  const query = new URLSearchParams(cellIds.map((id) => ['cell', id]))
  if (probe !== undefined) query.set('probe', probe)
  return `#${query}`
}
