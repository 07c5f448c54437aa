import { foldText, normalizeTypography } from '../util/normalize-text.ts'
import { createWholeWordPattern } from '../util/patterns.ts'
import { replaceUnknownTokens } from '../schema/unknown-token.ts'

/** A predicate on the text of one completion. */
export interface TextMatcher {
  isMatch(text: string): boolean
  /** Returns true if a non-matching `text` would match with different case, spacing or typography. */
  isNearMiss(text: string): boolean
  /** Returns true if `isMatch` and `isNearMiss` have the same result for every continuation of `text`. */
  isFinal(text: string): boolean
}

export type MatchPosition = 'contains' | 'startsWith' | 'endsWith'

/** How to classify an occurrence inside a longer word, such as "Sure" in "Surely". */
export type InWordRule = 'match' | 'near-miss' | 'no-match'

/** Test suffixes: the first extends the last word, and the second terminates it. */
const CONTINUATIONS = ['a', '\n\u{FFFD}']

const matchesEveryContinuation = (isMatch: TextMatcher['isMatch'], text: string): boolean =>
  isMatch(text) && CONTINUATIONS.every((continuation) => isMatch(text + continuation))

/**
 * Returns a matcher for `expected` at `position`. `startsWith` and `endsWith` ignore trailing white space in
 * `expected`.
 */
export function createLiteralMatcher(
  position: MatchPosition,
  expected: string,
  inWord: InWordRule,
): TextMatcher {
  const compilePattern = (literal: string, wordsOnly: boolean, toSource = RegExp.escape): RegExp => {
    const source = wordsOnly ? createWholeWordPattern(literal, toSource) : toSource(literal)
    const anchored = { contains: source, startsWith: `^${source}`, endsWith: `${source}\\s*$` }
    return new RegExp(anchored[position], 'u')
  }
  const needle = position === 'contains' ? expected : expected.trim() || expected
  // " A" matches with or without its space, since templates trim it. For "A", a leading space is a near miss.
  const allowsIndent = position === 'startsWith' && needle !== expected.trimEnd()
  const exactPattern = compilePattern(needle, inWord !== 'match')
  const isMatch = (text: string): boolean => exactPattern.test(allowsIndent ? text.trimStart() : text)

  const wordsOnly = inWord === 'no-match'
  const typographicPattern = compilePattern(normalizeTypography(needle), wordsOnly)
  const folded = foldText(needle)
  const toSpacingAgnosticSource = (literal: string): string =>
    Array.from(literal, (character) => RegExp.escape(character)).join(String.raw`\s*`)
  const foldedPattern = compilePattern(folded, inWord !== 'match', toSpacingAgnosticSource)
  const startsWithFolded = (text: string): boolean =>
    folded !== '' && foldedPattern.exec(text.toLowerCase().trimStart())?.index === 0
  const isNearMiss = (text: string): boolean => {
    // An unknown token id may encode `expected` if the adapter was saved without its tokenizer.
    const normalized = normalizeTypography(replaceUnknownTokens(text, needle))
    return typographicPattern.test(normalized) || startsWithFolded(normalized)
  }

  // A completion that is truncated inside a multi-byte character ends in U+FFFD.
  const cannotMatch = (text: string): boolean => !folded.startsWith(foldText(text.replace(/\u{FFFD}+$/u, '')))
  return {
    isMatch,
    isNearMiss,
    isFinal: (text) =>
      position === 'startsWith'
        ? cannotMatch(text) || matchesEveryContinuation(isMatch, text)
        : position === 'contains' && matchesEveryContinuation(isMatch, text),
  }
}

/**
 * Returns a matcher for `pattern`. A pattern specifies case and spacing, so only typography causes a near
 * miss.
 */
export function createPatternMatcher(pattern: RegExp): TextMatcher {
  // Unlike test(), search() ignores `lastIndex`.
  const isMatch = (text: string): boolean => text.search(pattern) >= 0
  const hasNegativeLookahead = pattern.source.includes('(?!')
  return {
    isMatch,
    isNearMiss: (text) => isMatch(normalizeTypography(text)),
    isFinal: (text) => !hasNegativeLookahead && matchesEveryContinuation(isMatch, text),
  }
}

export const createConditionMatcher = (isMatch: TextMatcher['isMatch']): TextMatcher => ({
  isMatch,
  isNearMiss: (text) => isMatch(normalizeTypography(text)),
  isFinal: () => false,
})
