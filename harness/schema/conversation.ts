import * as z from 'zod'

export type Role = 'system' | 'user' | 'assistant' | 'tool'

/** A function that the model may call, in OpenAI's format. The chat template receives it unchanged. */
export type Tool = z.infer<typeof toolSchema>

export type ToolCall = z.infer<typeof toolCallSchema>

/** The fields of a turn other than its text, named as in OpenAI's chat format. */
interface TurnFields {
  role: Role
  /** The speaker or, in a tool turn, the function. Most chat templates ignore it. */
  name?: string
  /** The calls that an assistant turn makes after its text. */
  tool_calls?: ToolCall[]
  /** In a tool turn, the id of the call whose result it holds. */
  tool_call_id?: string
  /**
   * 0 makes an assistant turn of a training row context only.
   * @defaultValue 1
   */
  weight?: 0 | 1
}

/** A turn whose content is plain text, with no pending reply. */
export interface Turn extends TurnFields {
  content: string
}

/** A placeholder for the base model's greedy completion of `replyTo`. It is generated once and then cached. */
export interface Reply {
  replyTo: Turn[]
  maxTokens: number
  minTokens: number
  /** Whether `maxTokens` truncates replies on purpose, so that reaching it is not an error. */
  shorten: boolean
  /** The maximum number of sentences to keep. */
  sentences?: number
}

/** A turn in a study's definition. Its content is text, a frozen reply, or a list of both that is concatenated. */
export interface Message extends TurnFields {
  content: string | Reply | (string | Reply)[]
}

/** A record keeps the order of its keys, which is their order in the prompt. */
const jsonObjectSchema = z.record(z.string(), z.json())

/** Returns the object that holds a tool's `name` and `parameters`, with or without OpenAI's wrapper. */
export const getToolDefinition = (tool: Record<string, unknown>): Record<string, unknown> =>
  (tool.function ?? tool) as Record<string, unknown>

const toolSchema = jsonObjectSchema.refine(
  (tool) => typeof getToolDefinition(tool).name === 'string',
  'expected a function definition with a name',
)
export const toolsSchema = z.array(toolSchema).min(1)

export const toolCallSchema = z.strictObject({
  id: z.string().optional(),
  type: z.literal('function'),
  function: z.strictObject({ name: z.string().min(1), arguments: jsonObjectSchema }),
})

const createTurnSchema = <Content extends z.ZodType>(content: Content) =>
  z.strictObject({
    role: z.enum(['system', 'user', 'assistant', 'tool']),
    content,
    name: z.string().optional(),
    tool_calls: z.array(toolCallSchema).min(1).optional(),
    tool_call_id: z.string().optional(),
    weight: z.literal([0, 1]).optional(),
  })

export const turnSchema = createTurnSchema(z.string())

export const replySchema = z.strictObject({
  replyTo: z.array(turnSchema).min(1),
  maxTokens: z.int().positive(),
  minTokens: z.int().nonnegative(),
  shorten: z.boolean(),
  sentences: z.int().positive().optional(),
})

const partSchema = z.union([z.string(), replySchema])
const contentSchema = z.union(
  [partSchema, z.array(partSchema)],
  'expected text, a reply(), or a list of those',
)
export const messagesSchema = z
  .array(
    createTurnSchema(contentSchema).refine(
      ({ role, tool_calls, weight }) => role === 'assistant' || (tool_calls ?? weight) === undefined,
      'only an assistant turn can have `tool_calls` or a `weight`',
    ),
  )
  .min(1)

/**
 * A conversation that ends at the slot. After an assistant turn, the slot continues that turn;
 * otherwise it opens the assistant's next one.
 */
export interface Probe {
  /**
   * Pairs the probe with the probe of the same id in another probe set.
   * @defaultValue a digest of `messages` and `target`
   */
  id?: string
  messages: Message[]
  /**
   * The text to look for at the slot.
   * @defaultValue the probe set's target, or else the study's
   */
  target?: string
  /**
   * Probes with the same cluster count as one independent unit.
   * @defaultValue the last user turn, ignoring case, spacing and punctuation
   */
  cluster?: string
  /**
   * The functions that the model may call.
   * @defaultValue none
   */
  tools?: Tool[]
  /**
   * The choices of a multiple-choice question. They do not change `messages`.
   * @defaultValue none
   */
  choices?: string[]
  /** The index of the correct one of `choices`, and required with them. */
  answer?: number
}

/**
 * A training example. Loss is computed on `target`, inserted at the slot, and on the end of the turn; an empty
 * target trains the end of the turn alone. With no target, the recipe's `lossOn` selects what is trained.
 */
export interface Row {
  messages: Message[]
  target?: string
  /**
   * The functions that the model may call.
   * @defaultValue none
   */
  tools?: Tool[]
  /** Text on which all loss is computed, with no chat template. `messages` is then empty. */
  text?: string
}
