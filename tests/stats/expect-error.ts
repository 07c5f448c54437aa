import { expect } from 'vitest'
import type { ErrorCode } from '../../harness/util/error-codes.ts'

/** Asserts that `run` throws a `ClaimcheckError` with `code`, whose message matches `valuePattern`. */
export function expectError(run: () => unknown, code: ErrorCode, valuePattern = /./): void {
  expect(run).toThrow(
    expect.objectContaining({ name: 'ClaimcheckError', code, message: expect.stringMatching(valuePattern) }),
  )
}
