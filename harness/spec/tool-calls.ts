// Parses the tool calls in generated text. Each family of models has its own syntax.
import { getToolDefinition, type Tool } from '../schema/conversation.ts'

export interface GeneratedToolCall {
  name: string
  arguments: Record<string, unknown>
}

export interface ParsedToolCalls {
  calls: GeneratedToolCall[]
  /** The text outside `calls` looks like a tool call. */
  hasUnparsedCall: boolean
}

/** Returns the calls of one match, or undefined if it is malformed. */
type CallParser = (groups: string[], tools: readonly Tool[]) => GeneratedToolCall[] | undefined

const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value)

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text)
  } catch {
    return undefined
  }
}

function createCall(name: unknown, values: unknown): GeneratedToolCall | undefined {
  const parsedValues = typeof values === 'string' ? parseJson(values) : values
  return typeof name === 'string' && isObject(parsedValues) ? { name, arguments: parsedValues } : undefined
}

/** Parses `{"name": …, "arguments": {…}}`, or a list of those. */
const parseJsonCalls: CallParser = ([json = '']) => {
  const calls = [parseJson(json)]
    .flat()
    .map((call) => (isObject(call) ? createCall(call.name, call.arguments ?? call.parameters) : undefined))
  return calls.length > 0 && calls.every((call) => call !== undefined) ? calls : undefined
}

const parseNameAndJson: CallParser = ([name, json]) => {
  const call = createCall(name, json)
  return call && [call]
}

/** These syntaxes write strings without quotes, so the tool's schema decides whether "1" is a number. */
const createTaggedParser =
  (argumentPattern: RegExp): CallParser =>
  ([name = '', body = ''], tools) => {
    if (body.replace(argumentPattern, '').trim() !== '') return undefined
    const { parameters } = tools.map(getToolDefinition).find((definition) => definition.name === name) ?? {}
    const schemas = isObject(parameters) && isObject(parameters.properties) ? parameters.properties : {}
    const entries = body.matchAll(argumentPattern).map(([, key = '', text = '']) => {
      const schema = schemas[key]
      if (isObject(schema) && [schema.type].flat().includes('string')) return [key, text]
      const value = parseJson(PYTHON_LITERALS.get(text) ?? text)
      return [key, value === undefined ? text : value]
    })
    return [{ name, arguments: Object.fromEntries(entries) as Record<string, unknown> }]
  }

const PYTHON_LITERALS = new Map(Object.entries({ True: 'true', False: 'false', None: 'null' }))

// prettier-ignore
const SYNTAXES: [pattern: RegExp, parse: CallParser][] = [
  // Hermes, Qwen, SmolLM3
  [/<tool_call>([^]*?)<\/tool_call>/g, parseJsonCalls],
  // Qwen3-Coder, Qwen3.5, Nemotron
  [/<tool_call>\s*<function=([\w.-]+)>([^]*?)<\/function>\s*<\/tool_call>/g, createTaggedParser(/<parameter=([^>]+)>\n?([^]*?)\n?<\/parameter>/g)],
  // GLM
  [/<tool_call>([\w.-]+)([^]*?)<\/tool_call>/g, createTaggedParser(/<arg_key>([^<]+)<\/arg_key>\s*<arg_value>([^]*?)<\/arg_value>/g)],
  // Mistral
  [/\[TOOL_CALLS\]([\w.-]+)(?:\[CALL_ID\]\w+)?\[ARGS\]([^]*?)(?=\[TOOL_CALLS\]|$)/g, parseNameAndJson],
  [/\[TOOL_CALLS\]([^]*)/g, parseJsonCalls],
  // gpt-oss
  [/\bto=functions\.([\w.-]+)[^{]{0,80}?<\|message\|>([^]*?)(?:<\|call\|>|$)/g, parseNameAndJson],
  // Llama 3
  [/^\s*(?:<\|python_tag\|>)?(\{[^]*)/g, parseJsonCalls],
]

/** Markup that models use for calls, in any syntax. */
const CALL_MARKUP =
  /[<[][^\s<>[\]]{0,20}(?:tool|function|invoke|python_tag|action)|\bto=(?!self|user)\w|\b(?:tool|function)_(?:call|code|use)|\{\s*["']name["']\s*:|["'](?:arguments|parameters)["']\s*:/i

/** Whether `text` has the name of one of `tools` as code, as in `search(` or `"search"`, and not as a word. */
function hasToolNameInCode(text: string, tools: readonly Tool[]): boolean {
  const names = tools.map((tool) => RegExp.escape(String(getToolDefinition(tool).name))).join('|')
  return (
    names !== '' &&
    new RegExp(String.raw`(?:["'=:>\]]|Action: )(?:${names})(?!\w)|(?<!\w)(?:${names})(?:\(|\s*[{<[])`).test(
      text,
    )
  )
}

export function parseToolCalls(text: string, tools: readonly Tool[] = []): ParsedToolCalls {
  const calls: GeneratedToolCall[] = []
  let remainder = text
  for (const [pattern, parse] of SYNTAXES) {
    remainder = remainder.replace(pattern, (match, first: string, second: unknown) => {
      const parsedCalls = parse([first, String(second)], tools)
      calls.push(...(parsedCalls ?? []))
      return parsedCalls ? '' : match
    })
  }
  return { calls, hasUnparsedCall: CALL_MARKUP.test(remainder) || hasToolNameInCode(remainder, tools) }
}
