// The Python functions that chat templates call, where JavaScript's or Rust's equivalents differ.

/** The characters that `str.strip()` removes: Unicode white space and four ASCII separators. */
export const PYTHON_WHITESPACE =
  '\t\n\v\f\r\x1c\x1d\x1e\x1f \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a' +
  '\u2028\u2029\u202f\u205f\u3000'

export function stripCharacters(text: string, characters?: string | null): string {
  const stripped = characters ?? PYTHON_WHITESPACE
  let [start, end] = [0, text.length]
  while (start < end && stripped.includes(text.charAt(start))) start++
  while (start < end && stripped.includes(text.charAt(end - 1))) end--
  return text.slice(start, end)
}

interface JsonOptions {
  ensure_ascii?: boolean
  indent?: number | null
  separators?: [string, string] | null
  sort_keys?: boolean
}

/** Implements `json.dumps`, transformers' `tojson` filter. Jinja's built-in filter escapes HTML characters. */
export function dumpJson(root: unknown, options: JsonOptions = {}): string {
  const indent = typeof options.indent === 'number' ? ' '.repeat(options.indent) : undefined
  const [comma, colon] = options.separators ?? [indent === undefined ? ', ' : ',', ': ']
  function dumpValue(value: unknown, depth: number): string {
    if (value === undefined) throw new Error('tojson received an undefined value')
    if (value === null || typeof value !== 'object' || value instanceof String) return JSON.stringify(value)
    const entries = value instanceof Map ? [...value] : Object.entries(value)
    const isArray = Array.isArray(value)
    if (options.sort_keys && !isArray) entries.sort(([left], [right]) => (left < right ? -1 : 1))
    const items = entries.map(
      ([key, item]) => (isArray ? '' : JSON.stringify(String(key)) + colon) + dumpValue(item, depth + 1),
    )
    const [inner, outer] = [depth + 1, depth].map((level) =>
      indent === undefined || items.length === 0 ? '' : `\n${indent.repeat(level)}`,
    )
    const body = inner + items.join(comma + inner) + outer
    return isArray ? `[${body}]` : `{${body}}`
  }
  const json = dumpValue(root, 0)
  if (!options.ensure_ascii) return json
  return json.replace(/[\x7f-\uffff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`)
}

/** Midnight on 26 July 2024, the default date of Llama 3's templates. */
const FIXED_DATE = new Map(
  'Y=2024 y=24 m=07 -m=7 B=July b=Jul d=26 -d=26 e=26 A=Friday a=Fri H=00 I=12 M=00 S=00 p=AM F=2024-07-26 %=%'
    .split(' ')
    .map((field) => field.split('=') as [string, string]),
)

/** Implements `strftime` for `FIXED_DATE`. */
export function formatFixedDate(format: string): string {
  return format.replace(/%(-?.)/g, (code, field: string) => {
    const value = FIXED_DATE.get(field)
    if (value === undefined) throw new Error(`strftime_now does not support the format code ${code}`)
    return value
  })
}
