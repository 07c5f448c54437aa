/** A completion's final answer, and the text of its reasoning block if it has one. */
export interface SplitText {
  answer: string
  reasoning?: string
  /** The reasoning block is never closed, so `answer` is empty. */
  reasoningOpen?: true
}

/** The markers with which one family of models delimits its reasoning. */
export interface ReasoningSyntax {
  open: string
  close: string
  /** In formats with channels: the text that starts the channel of the final answer. */
  answerHeader?: string
  /** In formats with one message per channel: the text that starts the assistant's next message. */
  messageHeader?: string
}

// prettier-ignore
const TAG_NAMES = [
  'think', 'thinking', 'thought', 'seed:think', 'mm:think', 'think:opensource',
  'ifm|think', 'ifm|think_fast', 'ifm|think_faster',
]

// prettier-ignore
export const REASONING_SYNTAXES: readonly ReasoningSyntax[] = [
  ...TAG_NAMES.map((name) => ({ open: `<${name}>`, close: `</${name}>` })),
  { open: '[THINK]', close: '[/THINK]' }, // Magistral, Ministral
  { open: '◁think▷', close: '◁/think▷' }, // Kimi-VL
  { open: '<|channel>thought', close: '<channel|>' }, // Gemma 4
  { open: '<|inner_prefix|>', close: '<|inner_suffix|>' }, // Apertus
  { open: 'Here are my reasoning steps:', close: '[BEGIN FINAL RESPONSE]' }, // Apriel
  { open: '<|START_THINKING|>', close: '<|END_THINKING|>', answerHeader: '<|START_RESPONSE|>' }, // Command
  { open: '<|START_THINKING|>', close: '<|END_THINKING|>', answerHeader: '<|START_TEXT|>' },
  // gpt-oss
  { open: '<|channel|>analysis<|message|>', close: '<|end|>', messageHeader: '<|start|>assistant', answerHeader: '<|channel|>final<|message|>' },
  // Solar Open
  { open: '<|think|>', close: '<|end|>', messageHeader: '<|begin|>assistant', answerHeader: '<|content|>' },
  // Muse
  { open: 'to=self<|message|>', close: '<|eom|>', messageHeader: '<|start|>assistant', answerHeader: 'to=user<|message|>' },
  // Inkling
  { open: '<|content_thinking|>', close: '<|end_message|>', messageHeader: '<|message_model|>', answerHeader: '<|content_text|>' },
  // Olala
  { open: '<|channel_start|>analysis<|content|>', close: '<|channel_end|>', answerHeader: '<|channel_start|>final<|content|>' },
  // Kimi K3
  { open: '<|open|>think<|sep|>', close: '<|close|>think<|sep|>', answerHeader: '<|open|>response<|sep|>' },
]

const listMarkers = (key: keyof ReasoningSyntax): string[] =>
  REASONING_SYNTAXES.flatMap((syntax) => syntax[key] ?? [])

export const ANSWER_HEADERS = listMarkers('answerHeader')
const MESSAGE_HEADERS = listMarkers('messageHeader')
const BLOCK_MARKERS = [...listMarkers('open'), ...listMarkers('close')]

export const hasReasoningMarker = (text: string): boolean =>
  BLOCK_MARKERS.some((marker) => text.includes(marker))

export const endsWithClosingTag = (text: string): boolean =>
  REASONING_SYNTAXES.some(({ close, answerHeader }) => !answerHeader && text.trimEnd().endsWith(close))

/** Returns the syntax of the reasoning block that is open at the end of `text`. */
export function findOpenBlock(text: string): ReasoningSyntax | undefined {
  return REASONING_SYNTAXES.find(({ open, close }) => text.lastIndexOf(open) > text.lastIndexOf(close))
}

/** Removes the first of `prefixes` that `text` starts with, ignoring leading white space. */
function removePrefix(text: string, prefixes: readonly string[]): string {
  const trimmed = text.trimStart()
  const prefix = prefixes.find((candidate) => trimmed.startsWith(candidate))
  return prefix === undefined ? text : trimmed.slice(prefix.length)
}

/** Splits off the reasoning blocks at the start of `text`. `openBlock` is the one that its prompt left open. */
export function splitReasoning(text: string, openBlock?: ReasoningSyntax): SplitText {
  const blocks: string[] = []
  let rest = text
  for (let syntax = openBlock; ; syntax = undefined) {
    if (!syntax) {
      rest = removePrefix(rest, MESSAGE_HEADERS)
      const start = rest.trimStart()
      // Some models skip reasoning by writing only the closing tag.
      syntax = REASONING_SYNTAXES.find(
        ({ open, close, answerHeader }) =>
          start.startsWith(open) || (!answerHeader && start.startsWith(close)),
      )
      if (!syntax) break
    }
    rest = removePrefix(rest, [syntax.open])
    const end = rest.indexOf(syntax.close)
    blocks.push((end < 0 ? rest : rest.slice(0, end)).trim())
    if (end < 0) return { answer: '', reasoning: blocks.join('\n').trim(), reasoningOpen: true }
    rest = rest.slice(end + syntax.close.length).trimStart()
  }
  const answer = removePrefix(rest, ANSWER_HEADERS)
  return blocks.length === 0 ? { answer } : { answer, reasoning: blocks.join('\n').trim() }
}

const countOpenings = (text: string): number =>
  [...new Set(listMarkers('open'))].reduce((count, open) => count + text.split(open).length - 1, 0)

/** Returns true if `completion`, the template's rendering of `answer`, has its reasoning in one closed block. */
export function hasSameReasoning(answer: string, completion: string, openBlock?: ReasoningSyntax): boolean {
  const [expected, actual] = [splitReasoning(answer, openBlock), splitReasoning(completion, openBlock)]
  if (openBlock && actual.reasoningOpen) return false
  if (expected.reasoningOpen || !expected.reasoning) return true
  const openingCount = countOpenings((openBlock?.open ?? '') + completion)
  return actual.reasoning === expected.reasoning && openingCount <= Math.max(1, countOpenings(answer))
}

/** Returns `answer` as the continuation of an open reasoning block, which is closed first if `answer` has none. */
export function continueBlock(
  answer: string,
  { open, close }: ReasoningSyntax,
  answerHeader: string,
): string {
  if (answer.trimStart().startsWith(open)) return answer.trimStart().slice(open.length).trimStart()
  return answer.includes(close) ? answer : close + answerHeader + answer
}
