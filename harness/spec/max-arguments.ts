import { ClaimcheckError } from '../util/errors.ts'
import { formatCount } from '../util/text.ts'

/**
 * Wraps `build` so that it throws on extra arguments. vitest does not check types, and an ignored argument
 * would change what a claim tests.
 */
export const enforceMaxArguments =
  <Args extends unknown[], Result>(maxCount: number, name: string, build: (...args: Args) => Result) =>
  (...args: Args): Result => {
    if (args.length <= maxCount) return build(...args)
    throw new ClaimcheckError(
      'TOO_MANY_ARGUMENTS',
      `${name}() accepts at most ${formatCount(maxCount, 'argument')}, but received ${args.length}.`,
    )
  }
