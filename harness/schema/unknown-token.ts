/** The decoded form of an id that the tokenizer lacks. transformers decodes such an id to nothing. */
export const formatUnknownToken = (id: number): string => `<|id=${id}|>`

export const replaceUnknownTokens = (text: string, replacement: string): string =>
  text.replaceAll(/<\|id=\d+\|>/g, () => replacement)

export const hasUnknownToken = (text: string): boolean => replaceUnknownTokens(text, '') !== text
