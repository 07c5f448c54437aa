// Escapes users' text for display. Unprintable characters are replaced by escape sequences, never dropped.

const UNPRINTABLE = /(?![\n\t])[\p{Cc}\p{Cs}\p{NChar}\u2028-\u202e\u2066-\u2069]/gu

/** Replaces control characters, escape codes and direction overrides with sequences such as `\u001b`. */
export const escapeUnprintable = (text: string): string =>
  text
    .replaceAll('\r\n', '\n')
    .replace(UNPRINTABLE, (char) => `\\u${char.codePointAt(0)!.toString(16).padStart(4, '0')}`)

/** Escapes text for a terminal or a CI log. CI runners interpret `::` at the start of a line and `##[` anywhere. */
export const escapeForLog = (text: string): string =>
  escapeUnprintable(text)
    .replace(/^([^\S\n]*)::/gm, '$1\\::')
    .replace(/(##(?:vso|teamcity)?)\[/g, '$1\\[')

export const toSingleLine = (text: string): string => escapeForLog(text.replace(/\r?\n|\t/g, ' '))

export const indentLines = (text: string, indent = '  '): string => text.replace(/^(?=.)/gm, indent)

/** Escapes text for the content or an attribute of XML, SVG and HTML. */
export const escapeMarkup = (text: string): string =>
  escapeUnprintable(text).replace(/[<>&"']/g, (char) => `&#${char.charCodeAt(0)};`)

/** Truncates to `maxLength` characters. The end is kept too, because the slot follows it. */
export function truncateMiddle(text: string, maxLength: number): string {
  const chars = Array.from(text)
  if (chars.length <= maxLength) return text
  const half = Math.floor((maxLength - 3) / 2)
  return `${chars.slice(0, half).join('')} … ${chars.slice(-half).join('')}`
}

/** Quotes `text`, so that leading and trailing spaces are visible. */
export const quoteText = (text: string): string => JSON.stringify(text)

export const formatCount = (count: number, noun: string): string =>
  `${count.toLocaleString('en-US')} ${noun}${count === 1 ? '' : 's'}`

type Part = string | false | undefined

/** Joins the parts that are neither empty, false nor undefined. */
export const joinNonEmpty = (parts: Part[], separator = ', '): string => parts.filter(Boolean).join(separator)
