// Converts the turns and tool definitions of OpenAI's and ShareGPT's formats.
import {
  type Role,
  type Tool,
  type ToolCall,
  toolCallSchema,
  toolsSchema,
  type Turn,
} from '../schema/conversation.ts'
import { formatValuePreview, type ThrowLineError } from './data-file.ts'
import { isBlank, isRecord, parseString } from './fields.ts'
import { parseJsonEntries } from './json.ts'
import { isTrainingFlag, parseTurnWeight } from './training-flags.ts'

const ROLES = new Map<string, Role>([
  ['system', 'system'],
  ['developer', 'system'],
  ['user', 'user'],
  ['human', 'user'],
  ['assistant', 'assistant'],
  ['gpt', 'assistant'],
  ['chatgpt', 'assistant'],
  ['model', 'assistant'],
  ['function_call', 'assistant'],
  ['tool', 'tool'],
  ['function', 'tool'],
  ['observation', 'tool'],
])

export const throwMediaError = (location: string, throwError: ThrowLineError): never =>
  throwError('UNSUPPORTED_MEDIA', `${location} holds images, audio or video. Only text is supported.`)

/** Parses a string that holds a JSON array, or one or more JSON values, into a list. */
export function parseEmbeddedJson(text: string, name: string, throwError: ThrowLineError): unknown[] {
  try {
    return parseJsonEntries(text, name).map(({ value }) => value)
  } catch {
    return throwError(
      'INVALID_JSON_SYNTAX',
      `${name} must be JSON, with double quotes, but is ${formatValuePreview(text)}.`,
    )
  }
}

const parseList = (value: unknown, name: string, throwError: ThrowLineError): unknown[] =>
  isBlank(value)
    ? []
    : typeof value === 'string'
      ? parseEmbeddedJson(value, name, throwError)
      : [value].flat()

/** `functions` is OpenAI's earlier form of `tools`, without the wrapper around each definition. */
export function parseTools(
  { tools, functions }: { tools?: unknown; functions?: unknown },
  throwError: ThrowLineError,
): Tool[] | undefined {
  const definitions = [
    ...parseList(tools, 'tools', throwError),
    ...parseList(functions, 'functions', throwError).map((item) => ({ type: 'function', function: item })),
  ]
  if (definitions.length === 0) return undefined
  return (
    toolsSchema.safeParse(definitions).data ??
    throwError(
      'INVALID_FIELD_VALUE',
      `tools must be a list of function definitions, each with a name, but is ${formatValuePreview(definitions)}.`,
    )
  )
}

/** OpenAI stores the arguments as a JSON string, and chat templates expect an object. */
function parseToolCall(call: unknown, location: string, throwError: ThrowLineError): ToolCall {
  const { id, function: definition = call } = isRecord(call) ? call : {}
  const { name, arguments: rawArguments, parameters } = isRecord(definition) ? definition : {}
  const [values = {}, ...extraValues] = parseList(
    rawArguments ?? parameters,
    `the tool arguments in ${location}`,
    throwError,
  )
  const { data } = toolCallSchema.safeParse({
    ...(!isBlank(id) && { id }),
    type: 'function',
    function: { name, arguments: values },
  })
  if (data && extraValues.length === 0) return data
  return throwError(
    'INVALID_TURN',
    `a tool call in ${location} must have a name and an object of arguments, but is ${formatValuePreview(call)}.`,
  )
}

function parseContent(content: unknown, location: string, throwError: ThrowLineError): string {
  const parsePart = (part: unknown): string => {
    const { type, text } = isRecord(part) ? part : {}
    if (/image|audio|video/.test(String(type))) throwMediaError(location, throwError)
    const isTextPart = /^((in|out)put_)?text$/.test(String(type))
    return parseString(isTextPart ? text : part, `the content of ${location}`, throwError)
  }
  return [content].flat().map(parsePart).join('')
}

function parseTurn(turn: unknown, location: string, throwError: ThrowLineError): Turn {
  const fields = Object.entries(isRecord(turn) ? turn : {}).filter(([, value]) => value !== null)
  const isShareGpt = fields.some(([key]) => key === 'from')
  const {
    [isShareGpt ? 'from' : 'role']: rawRole,
    [isShareGpt ? 'value' : 'content']: content,
    name,
    tool_calls: toolCalls,
    function_call: functionCall,
    tool_call_id: toolCallId,
    ...extraFields
  } = Object.fromEntries(fields)
  const roleName = typeof rawRole === 'string' ? rawRole.trim().toLowerCase() : ''
  const role =
    ROLES.get(roleName) ??
    throwError(
      'INVALID_TURN',
      `${location} must have one of the roles ${[...ROLES.keys()].join(', ')}, but is ${formatValuePreview(turn)}.`,
    )

  let isContextOnly = false
  for (const [field, value] of Object.entries(extraFields)) {
    if (isBlank(value)) continue
    const weight = parseTurnWeight(field, value)
    if (weight === 0 || (weight === 1 && role === 'assistant')) isContextOnly ||= weight === 0
    else if (isTrainingFlag(field)) {
      throwError(
        'UNSUPPORTED_TRAINING_FLAG',
        `${location} has ${formatValuePreview(field)}: ${formatValuePreview(value)}. ` +
          'An assistant turn may have a weight of 0 or 1, and other turns are not trained.',
      )
    } else if (/^(image|audio|video)s?$/.test(field)) throwMediaError(location, throwError)
    else
      throwError(
        'INVALID_TURN',
        `${location} has the unsupported field ${formatValuePreview(field)}. Remove it.`,
      )
  }

  const isCallOnly = roleName === 'function_call'
  const calls = parseList(
    isCallOnly ? content : isBlank(toolCalls) ? functionCall : toolCalls,
    `the tool calls of ${location}`,
    throwError,
  ).map((call) => parseToolCall(call, location, throwError))
  if (calls.length > 0 && role !== 'assistant')
    throwError('INVALID_TURN', `${location} has tool calls, but its role is not assistant.`)
  const hasNoText = calls.length > 0 && (isCallOnly || content === undefined)
  return {
    role,
    content: hasNoText ? '' : parseContent(content, location, throwError),
    ...(!isBlank(name) && { name: parseString(name, `the name of ${location}`, throwError) }),
    ...(calls.length > 0 && { tool_calls: calls }),
    ...(!isBlank(toolCallId) && {
      tool_call_id: parseString(toolCallId, `the tool_call_id of ${location}`, throwError),
    }),
    ...(isContextOnly && role === 'assistant' && { weight: 0 }),
  }
}

export function parseTurns(value: unknown, name: string, throwError: ThrowLineError): Turn[] {
  if (!Array.isArray(value) || value.length === 0) {
    throwError(
      'INVALID_FIELD_VALUE',
      `${name} must be a non-empty array of {"role", "content"} turns, but is ${formatValuePreview(value)}.`,
    )
  }
  return value.map((turn: unknown, index) => parseTurn(turn, `turn ${index + 1} of ${name}`, throwError))
}
