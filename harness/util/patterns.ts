/** Letters of scripts that put spaces between words, and digits. */
const WORD = String.raw`[\p{sc=Latin}\p{sc=Greek}\p{sc=Cyrillic}\p{N}]`
const [STARTS_WITH_WORD, ENDS_WITH_WORD] = [new RegExp(`^${WORD}`, 'u'), new RegExp(`${WORD}$`, 'u')]

/** Returns the source of a pattern that matches `text` except inside a longer word. It requires the `u` flag. */
export const createWholeWordPattern = (
  text: string,
  toSource: (text: string) => string = RegExp.escape,
): string =>
  (STARTS_WITH_WORD.test(text) ? `(?<!${WORD})` : '') +
  toSource(text) +
  (ENDS_WITH_WORD.test(text) ? `(?!${WORD})` : '')
