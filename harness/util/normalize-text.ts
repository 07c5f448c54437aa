/** NFKC does not change these. It already maps the ellipsis, non-breaking spaces and full-width forms. */
const ASCII_PUNCTUATION: [RegExp, string][] = [
  [/[‘’‚‛′ʼ]/g, "'"],
  [/[“”„‟«»]/g, '"'],
  [/[\p{Dash}]/gu, '-'],
  [/\p{Default_Ignorable_Code_Point}/gu, ''],
]

/** Returns `text` in NFKC, with ASCII quotes and dashes, and without invisible characters. */
export const normalizeTypography = (text: string): string =>
  ASCII_PUNCTUATION.reduce(
    (result, [pattern, replacement]) => result.replace(pattern, replacement),
    text.normalize('NFKC'),
  )

/** As `normalizeTypography`, in lower case and without white space. */
export const foldText = (text: string): string => normalizeTypography(text).toLowerCase().replace(/\s/g, '')

/** The first alternative keeps signs and separators of numbers, so that "3*4", "3/4" and "34" stay distinct. */
const IGNORED_IN_QUESTION = /((?<=\p{N})[\p{P}\s]+(?=\p{N})|(?<!\p{L})-(?=\p{N}))|[\p{P}\s]/gu

/** Returns a key that is equal for questions that differ only in case, spacing or punctuation. */
export function normalizeQuestion(question: string): string {
  const key = normalizeTypography(question)
    .toLowerCase()
    .replace(IGNORED_IN_QUESTION, (_, numeric = '') => numeric.replace(/\s/g, '') || (numeric && ' '))
  return key || question.trim()
}
