import type { ErrorCode } from '../../util/error-codes.ts'
import { ClaimcheckError, getErrorMessage } from '../../util/errors.ts'

/** Calls `callback`, and rethrows its error with `code` and with `context` before the message. */
export function runWithErrorContext<Result>(
  code: ErrorCode,
  context: string,
  callback: () => Result,
): Result {
  try {
    return callback()
  } catch (error) {
    throw new ClaimcheckError(code, `${context}: ${getErrorMessage(error)}`)
  }
}
