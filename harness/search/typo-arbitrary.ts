import * as fc from 'fast-check'

type Edit = (text: string) => string

/** Returns an edit that rewrites one match of `pattern`. `position`, in [0, 1), selects the match. */
const editOneMatch =
  (pattern: RegExp, rewrite: (matchedText: string) => string) =>
  (position: number): Edit =>
  (text) => {
    const matches = [...text.matchAll(pattern)]
    const match = matches[Math.floor(position * matches.length)]
    return match
      ? text.slice(0, match.index) + rewrite(match[0]) + text.slice(match.index + match[0].length)
      : text
  }

/** Matches two letters after the first letter of a word, since typos rarely affect the first. */
const INNER_LETTER_PAIR = /(?<=\p{L})\p{L}{2}/gu

const TYPOS = [
  editOneMatch(INNER_LETTER_PAIR, ([first, second]) => `${second}${first}`),
  editOneMatch(INNER_LETTER_PAIR, ([first]) => first!),
  editOneMatch(INNER_LETTER_PAIR, ([first, second]) => `${first}${first}${second}`),
]

const createPositionedEdit = (...edits: ((position: number) => Edit)[]): fc.Arbitrary<Edit> =>
  fc.tuple(fc.constantFrom(...edits), fc.nat(99)).map(([edit, position]) => edit(position / 100))

/** Returns an arbitrary that yields `edit` with probability 0.25, and otherwise undefined. */
const createOptionalEdit = (edit: fc.Arbitrary<Edit>): fc.Arbitrary<Edit | undefined> =>
  fc.oneof(
    { withCrossShrink: true },
    { arbitrary: fc.constant(undefined), weight: 3 },
    { arbitrary: edit, weight: 1 },
  )

/** Returns an arbitrary of functions that add typing errors to a text. Each shrinks to the identity. */
export const createTypoArbitrary = (): fc.Arbitrary<Edit> =>
  fc
    .tuple(
      createOptionalEdit(createPositionedEdit(...TYPOS)),
      createOptionalEdit(createPositionedEdit(editOneMatch(/ /g, () => '  '))),
      createOptionalEdit(fc.constant((text) => text.replace(/(?<=\p{L})[.?!]+$/u, ''))),
      createOptionalEdit(
        fc.constantFrom<Edit>(
          (text) => text.toLowerCase(),
          (text) => text.toUpperCase(),
        ),
      ),
    )
    .map((edits) => (text) => edits.reduce((edited, edit) => edit?.(edited) ?? edited, text))
