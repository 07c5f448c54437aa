import type { Verdict } from './types.ts'

/**
 * Applies Hochberg's step-up procedure to the refutations in a family of m tests, any one of which refutes a
 * claim. The largest k refutations that remain significant at 1 / (m − k + 1) of the error rate are kept; the others
 * become inconclusive. A claim holds only if every test does, so "holds" needs no correction.
 */
export function correctRefutations(
  verdicts: readonly Verdict[],
  level: number,
  getVerdictAtLevel: (index: number, level: number) => Verdict,
): Verdict[] {
  let refutedIndices = [...verdicts.keys()].filter((index) => verdicts[index] === 'refuted')
  for (let previousCount = verdicts.length; refutedIndices.length > 0;) {
    if (refutedIndices.length === previousCount) break
    previousCount = refutedIndices.length
    const correctedLevel = 1 - (1 - level) / (verdicts.length - previousCount + 1)
    refutedIndices = refutedIndices.filter((index) => getVerdictAtLevel(index, correctedLevel) === 'refuted')
  }
  return verdicts.map((verdict, index) =>
    verdict === 'refuted' && !refutedIndices.includes(index) ? 'inconclusive' : verdict,
  )
}

/** The verdict of a claim that requires every one of `verdicts` to hold. */
export const combineVerdicts = (verdicts: readonly Verdict[]): Verdict =>
  verdicts.includes('refuted') ? 'refuted' : verdicts.includes('inconclusive') ? 'inconclusive' : 'holds'
