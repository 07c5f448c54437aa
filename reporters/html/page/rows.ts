import { formatTurnText } from '../../format-claim.ts'
import { SLOT_MEASURES } from '../../../harness/schema/measures.ts'
import type { Observation, ShownProbe } from '../../../harness/schema/observation.ts'
import { computeSum } from '../../../harness/util/collections.ts'
import type { PageCell } from '../payload.ts'

/** One probe of a cell, with the `values` that the table displays, sorts and exports. */
export interface ProbeRow extends Partial<ShownProbe> {
  observation: Observation
  values: {
    probe: string
    question?: string
    emitted?: boolean
    logProb?: number
    baseLogProb?: number
    gain?: number
    margin?: number
    rival?: string
    text?: string
    capped?: boolean
    score?: number
  }
}

export type Column = keyof ProbeRow['values']

async function readCompressedJson<Value>(id: string): Promise<Value> {
  const bytes = Uint8Array.from(atob(document.getElementById(id)!.textContent), (char) => char.charCodeAt(0))
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream('gzip'))).json()
}

function getRowValues(observation: Observation, conversation?: ShownProbe): ProbeRow['values'] {
  const question = conversation?.messages.findLast(({ role }) => role === 'user')?.content
  switch (observation.kind) {
    case 'slot': {
      const { probe, emitted, logProb, base, margin, rivals } = observation
      const gain = SLOT_MEASURES.gain.getValue(observation)
      return {
        probe,
        question,
        emitted,
        logProb,
        baseLogProb: base?.logProb,
        gain,
        margin,
        rival: rivals?.[0]?.text,
      }
    }
    case 'text': {
      // The tag is not a CSV column.
      const { kind: _, ...fields } = observation
      return { ...fields, question }
    }
    case 'score': {
      const { probe, values } = observation
      return { probe, score: values.length > 0 ? computeSum(values) / values.length : undefined }
    }
  }
}

export async function loadProbeRows({ elementIds, target }: PageCell): Promise<ProbeRow[]> {
  const observations = await readCompressedJson<Observation[]>(elementIds.observations)
  const conversations = elementIds.conversations
    ? await readCompressedJson<ShownProbe[]>(elementIds.conversations)
    : []
  return observations.map((observation, index) => {
    const conversation = conversations[index]
    return {
      observation,
      messages: conversation?.messages,
      tools: conversation?.tools,
      target: conversation?.target ?? target?.text,
      values: getRowValues(observation, conversation),
    }
  })
}

export interface RowQuery {
  search: string
  /** Filters by emission: "true" or "false", or '' for all probes. */
  emitted: string
  sort?: { column: Column; sign: 1 | -1 }
}

const collator = new Intl.Collator('en', { numeric: true })

export function selectRows(rows: ProbeRow[], { search, emitted, sort }: RowQuery): ProbeRow[] {
  const searchText = search.toLowerCase()
  const matchesSearch = ({ values, messages = [] }: ProbeRow): boolean =>
    [values.probe, values.text, values.rival, ...messages.map(formatTurnText)].some((text) =>
      text?.toLowerCase().includes(searchText),
    )
  const matchingRows = rows.filter(
    (row) => (!emitted || String(row.values.emitted) === emitted) && (!searchText || matchesSearch(row)),
  )
  if (!sort) return matchingRows
  return matchingRows.sort((first, second) => {
    const [a, b] = [first.values[sort.column], second.values[sort.column]]
    if (a === undefined || b === undefined) return Number(a === undefined) - Number(b === undefined)
    return sort.sign * (typeof a === 'string' ? collator.compare(a, String(b)) : Number(a) - Number(b))
  })
}
