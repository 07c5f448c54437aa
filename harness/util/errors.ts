import * as z from 'zod'
import type { ErrorCode } from './error-codes.ts'

/** A failure that the user can act on. Reports show its message and no stack trace. */
export class ClaimcheckError extends Error {
  override name = 'ClaimcheckError'
  readonly code: ErrorCode

  constructor(code: ErrorCode, message: string) {
    super(message)
    this.code = code
  }
}

/** Also reads an error that vitest has serialised, which is a plain object. */
export function getErrorCode(error: unknown): ErrorCode {
  const { name, code } = Object(error) as Partial<ClaimcheckError>
  return (name === 'ClaimcheckError' && code) || 'UNEXPECTED'
}

export const getErrorMessage = (error: unknown): string =>
  error instanceof Error ? error.message : String(error)

/** Parses `value` with `schema`. The error names `description` and each invalid field. */
export function parseWithSchema<Schema extends z.ZodType>(
  schema: Schema,
  value: unknown,
  description: string,
  code: ErrorCode = 'INVALID_ARGUMENT',
): z.output<Schema> {
  const parsed = schema.safeParse(value)
  if (parsed.success) return parsed.data
  const issues = parsed.error.issues.map(({ path, message }) =>
    path.length > 0 ? `${z.core.toDotPath(path)}: ${message}` : message,
  )
  throw new ClaimcheckError(code, `${description} is not valid: ${formatTruncatedList(issues, 5, '; ')}`)
}

/** Joins the first `maxItems` items, and appends the number of omitted ones. */
export function formatTruncatedList(items: readonly string[], maxItems = 12, separator = ', '): string {
  const listed = items.slice(0, maxItems).join(separator)
  return items.length > maxItems ? `${listed} and ${items.length - maxItems} more` : listed
}
