import { expect } from 'vitest'

/** Returns a pattern for `toThrow` or `toEqual` that matches an error with `code`, whose message contains or matches `values`. */
export const matchError = (code, values = '') =>
  expect.objectContaining({
    code,
    message: values instanceof RegExp ? expect.stringMatching(values) : expect.stringContaining(values),
  })
