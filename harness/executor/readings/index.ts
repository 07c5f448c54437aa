import type { Observation, Reading } from '../../schema/observation.ts'
import { ClaimcheckError, formatTruncatedList } from '../../util/errors.ts'
import type { BackendConnection } from '../backend-connection.ts'
import { type InferenceQuery, resolveQuery } from '../inference.ts'
import type { ReadingContext, ReadingHandler, ReadingKind } from './handler.ts'
import { slotHandler } from './slot.ts'
import { textHandler } from './text.ts'

/** Imported scores never reach the executor. */
type MeasuredKind = Exclude<ReadingKind, 'score'>

/** A reading kind without an entry here is a type error. */
const READING_HANDLERS: { [Kind in MeasuredKind]: ReadingHandler<Kind> } = {
  slot: slotHandler,
  text: textHandler,
}

export const getReadingHandler = ({ kind }: Reading): ReadingHandler =>
  READING_HANDLERS[kind as MeasuredKind] as ReadingHandler

/** Returns one observation per probe. Throws if any probe fails, because a rate over the others would be biased. */
export async function fetchObservations(
  connection: BackendConnection,
  context: ReadingContext,
): Promise<Observation[]> {
  const { reading, probes, probesName } = context.request
  async function fetchResults<Item, Result>(
    query: InferenceQuery<Item, Result>,
    items: Item[],
    probeIds: readonly string[],
  ): Promise<Result[]> {
    const { results, failure } = await resolveQuery(connection, query, items)
    if (!failure) return results as Result[]
    const failedIds = probeIds.filter((_, index) => results[index] === undefined)
    throw new ClaimcheckError(
      failure.code,
      `${failure.message} (${query.label} on ${probesName}: no result for ${failedIds.length} of ${items.length} probes: ${formatTruncatedList(failedIds, 20)})`,
    )
  }

  const handler = getReadingHandler(reading)
  const { query, items } = handler.createQuery(reading, context)
  const probeIds = probes.value.map(({ id }) => id)
  return handler.decodeResults(await fetchResults(query, items, probeIds), context, fetchResults)
}
