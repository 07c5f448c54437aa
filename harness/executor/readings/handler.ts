import type { Chat } from '../../models/tokens/chat.ts'
import type { Capability } from '../../schema/backend-settings.ts'
import type { CellRequest } from '../../schema/cell-request.ts'
import type { Turn } from '../../schema/conversation.ts'
import type { Decoding, ObservationOfKind, Reading } from '../../schema/observation.ts'
import type { Replies } from '../../schema/replies.ts'
import type { BackendFingerprint } from '../../schema/store-keys.ts'
import type { InferenceQuery, Weights } from '../inference.ts'

export type ReadingKind = Reading['kind']
export type ReadingOfKind<Kind extends ReadingKind> = Extract<Reading, { kind: Kind }>

/** The token ids of a probe. `target` is empty if the reading scores no target. */
export interface EncodedProbe {
  context: number[]
  target: number[]
}

/** The inputs of one inference job: a cell's probes, and the weights to run on them. */
export interface ReadingContext {
  request: CellRequest
  fingerprint: BackendFingerprint
  weights: Weights
  encodedProbes: EncodedProbe[]
  replies: Replies
}

/** Returns one result per item, or throws an error that names the `probeIds` of the items that failed. */
export type FetchResults = <Item, Result>(
  query: InferenceQuery<Item, Result>,
  items: Item[],
  probeIds: readonly string[],
) => Promise<Result[]>

/** A capability that a reading needs. An error reads "The … back end cannot `operation`. `fix`". */
interface Requirement {
  capability: Capability
  operation: string
  fix: string
}

/** Everything in the executor that depends on the kind of a reading. */
export interface ReadingHandler<Kind extends ReadingKind = ReadingKind, Item = unknown, Result = unknown> {
  listRequirements(reading: ReadingOfKind<Kind>): Requirement[]
  encodeProbe(turns: readonly Turn[], target: string | undefined, chat: Chat): EncodedProbe
  /** Returns the maximum sequence length of a probe, including the scored or generated tokens. */
  countTokens(reading: ReadingOfKind<Kind>, probe: EncodedProbe): number
  /** Returns the query, with one item per probe. */
  createQuery(
    reading: ReadingOfKind<Kind>,
    context: ReadingContext,
  ): { query: InferenceQuery<Item, Result>; items: Item[] }
  /** Converts the query's results to observations. `fetchResults` runs any follow-up query. */
  decodeResults(
    results: Result[],
    context: ReadingContext,
    fetchResults: FetchResults,
  ): ObservationOfKind<Kind>[] | Promise<ObservationOfKind<Kind>[]>
  /** If true, `claimcheck plan` excludes the cached items of an uncached cell from its upper bound on tokens. */
  plansFromCache: boolean
  /** Returns the token ids for the cell's `target` field. */
  getTargetTokens?(probe: EncodedProbe): number[]
  /** Returns the decoding parameters for the cell's provenance. */
  resolveDecoding?(reading: ReadingOfKind<Kind>, chat: Chat): Decoding
  /** Returns true if the checkpoint's generation_config.json can affect the observations. */
  usesCheckpointDecoding?(reading: ReadingOfKind<Kind>, chat: Chat): boolean
}
