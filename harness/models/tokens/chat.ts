import { getToolDefinition, type Tool } from '../../schema/conversation.ts'
import type { Model } from '../hub/model.ts'
import { computeDigest } from '../../util/digest.ts'
import { ClaimcheckError } from '../../util/errors.ts'
import { quoteText } from '../../util/text.ts'
import { ControlTokens } from './control-tokens.ts'
import { type ConversationCodec, createConversationCodec } from './conversation-codec.ts'
import { createRange, Encoder, type Ending, type Sequence } from './encoder.ts'
import {
  type DecodingDefaults,
  type Directory,
  readTokenizerFiles,
  type TokenizerFiles,
} from './tokenizer-files.ts'
import { ChatFormat } from './chat-format.ts'
import { compileChatTemplate, createPlainTemplate, type Template } from './template.ts'
import { memoizeByText } from './tokenizer.ts'
import { createToolOmissionError } from './tool-turns.ts'
import { resolveVariables } from './variables.ts'
import { Vocabulary } from './vocabulary.ts'
import type { TemplateVariables } from '../../schema/observation.ts'

/** A model's tokenizer, chat template and generation settings. */
export interface Chat extends ConversationCodec {
  /** A digest of every input that determines token ids, stop tokens and default decoding. */
  digest: string
  /** The source of the chat template, and its effective variables. */
  template: { source: TokenizerFiles['templateSource']; variables: TemplateVariables }
  decoding: DecodingDefaults
  endOfTurn: number
  /** The tokens that end a generation. */
  stop: number[]
  /** The model's context length. */
  maxLength: number | undefined
  /** Returns a chat whose prompts define `tools`. */
  withTools(tools: readonly Tool[] | undefined): Chat
  /** Encodes a text row as TRL does: with no chat template, and with loss on every token and on the EOS token. */
  encodeText(text: string, ending: Ending): Sequence
  /** Removes special tokens from decoded text, as `skip_special_tokens=True` does. */
  stripSpecialTokens(text: string): string
}

export interface ChatOptions {
  /** The adapter's tokenizer and chat template, if present, each override the model's. */
  adapter?: Directory | undefined
  variables?: TemplateVariables | undefined
}

export async function loadChat(model: Model, { adapter, variables = {} }: ChatOptions = {}): Promise<Chat> {
  const files = await readTokenizerFiles(model, adapter)
  const sourceName = files.tokenizerSourceName
  const templateSourceName = files.templateSource === 'adapter' ? adapter!.name : model.ref.name
  const vocabulary = new Vocabulary(files.tokenizer, sourceName)
  const template = loadTemplate(files, vocabulary, templateSourceName)
  const resolvedVariables = resolveVariables(template, variables, templateSourceName)
  const format = new ChatFormat(template, resolvedVariables, templateSourceName)
  const controlTokens = new ControlTokens(files, vocabulary, sourceName, format.sample, format.tail)
  const encoder = new Encoder(vocabulary, controlTokens, sourceName, files.template !== undefined)
  const { endOfTurn } = controlTokens
  const eosId = vocabulary.getTokenId(files.specialTokens.eos_token ?? '') ?? endOfTurn
  const stop = [...new Set([endOfTurn, eosId, ...files.eos])]
  const dependencies = { vocabulary, controlTokens, encoder, stop, sourceName }
  let toolTemplate: Template | undefined

  const getChatWithTools = memoizeByText((toolsJson): Chat => {
    controlTokens.assertAbsentInTools(toolsJson)
    toolTemplate ??= files.toolTemplate
      ? loadTemplate({ ...files, template: files.toolTemplate }, vocabulary, templateSourceName)
      : template
    const values = { ...resolvedVariables.values, tools: JSON.parse(toolsJson) as Tool[] }
    const toolFormat = new ChatFormat(toolTemplate, { ...resolvedVariables, values }, templateSourceName)
    const omittedName = values.tools
      .map((tool) => String(getToolDefinition(tool).name))
      .find((name) => toolFormat.sample === format.sample || !toolFormat.sample.includes(name))
    if (omittedName !== undefined)
      throw createToolOmissionError(
        templateSourceName,
        `the definition of the tool ${quoteText(omittedName)}`,
      )
    return { ...chat, ...createConversationCodec(toolFormat, dependencies) }
  })

  function encodeText(text: string, ending: Ending): Sequence {
    const [prefix, eosText] = [vocabulary.getPrefixText(), vocabulary.getToken(eosId)!]
    const suffix = ending === 'none' || text.endsWith(eosText) ? '' : eosText
    const tokens = [
      ...(text.startsWith(prefix) ? [] : vocabulary.encode(prefix)),
      ...vocabulary.encode(text + suffix),
    ]
    if (tokens.length > 1) return { tokens, lossAt: createRange(1, tokens.length) }
    throw new ClaimcheckError(
      'NOTHING_TO_TRAIN',
      'The text has one token, and the first token is never trained.',
    )
  }

  const { tokenizer, specialTokens, decoding } = files
  const chat: Chat = {
    digest: computeDigest([
      tokenizer,
      files.template,
      specialTokens,
      stop,
      decoding,
      resolvedVariables.values,
      // A model's own tool template is identified by the model's revision.
      ...(files.templateSource === 'adapter' && files.toolTemplate ? [files.toolTemplate] : []),
    ]),
    template: { source: files.templateSource, variables: resolvedVariables.values },
    decoding,
    endOfTurn,
    stop,
    maxLength: files.maxLength,
    ...createConversationCodec(format, dependencies),
    withTools: (tools) => (tools ? getChatWithTools(JSON.stringify(tools)) : chat),
    encodeText,
    stripSpecialTokens: (text) => vocabulary.stripSpecialTokens(text),
  }
  return chat
}

function loadTemplate(files: TokenizerFiles, vocabulary: Vocabulary, sourceName: string): Template {
  if (files.template === undefined) return createPlainTemplate(vocabulary.getPrefixText())
  const template = compileChatTemplate(files.template, files.specialTokens, sourceName)
  for (const [name, token] of Object.entries(files.specialTokens)) {
    // transformers would append such a token to the vocabulary, with an id that no file records.
    if (template.variableNames.has(name) && vocabulary.getTokenId(token) === undefined) {
      throw new ClaimcheckError(
        'INVALID_TOKENIZER',
        `The chat template of ${sourceName} uses the ${name} ${quoteText(token)}, which tokenizer.json of ` +
          `${files.tokenizerSourceName} lacks. Save the tokenizer with save_pretrained().`,
      )
    }
  }
  return template
}
