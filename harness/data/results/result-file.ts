import { computeDigest } from '../../util/digest.ts'
import { ClaimcheckError } from '../../util/errors.ts'

/** One scored sample, in the terms that every format is converted to. */
export interface ResultRow {
  /** The start of an error message about the row, such as "a.csv:3". */
  location: string
  /** The row's columns. Those of a nested object have dotted names. */
  fields: Record<string, unknown>
  /** The delimiter of a table row, whose cells are all strings. */
  delimiter?: string
  /** The probe id, in a format that defines one. */
  probe?: string
  /** A digest of the probe's content, in a format that stores it. */
  document?: string
  /** The reason why the sample has no valid score. */
  error?: string
}

export interface ResultFile {
  /** The display name of the format. */
  format: string
  model?: string
  /** Iterating throws if the run is incomplete. */
  rows: Iterable<ResultRow> | AsyncIterable<ResultRow>
  /** Columns that identify the arm. It is an error if the selected rows differ in one. */
  armColumns: readonly string[]
  /** Columns that identify a variant of the arm. Selected rows that differ in one are pooled, with a note. */
  variantColumns: readonly string[]
  /** Scores that are all among these values are grades on a scale from 0 to 1. */
  grades?: readonly number[]
  notes: string[]
}

export const getDocumentDigest = (content: unknown): string => computeDigest(content).slice(0, 16)

export const createIncompleteRunError = (path: string, cause: string): ClaimcheckError =>
  new ClaimcheckError('INCOMPLETE_RUN', `${path} is not a complete run: ${cause}. Finish or repeat the run.`)
