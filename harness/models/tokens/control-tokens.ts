import type { Turn } from '../../schema/conversation.ts'
import { ClaimcheckError } from '../../util/errors.ts'
import type { TokenizerFiles } from './tokenizer-files.ts'
import { REASONING_SYNTAXES } from './reasoning.ts'
import { createTokenPattern, type Vocabulary } from './vocabulary.ts'

const STRUCTURAL_TOKEN_NAMES = ['bos_token', 'eos_token', 'pad_token', 'unk_token']

const isReasoningTag = (token: string): boolean =>
  REASONING_SYNTAXES.some(
    ({ open, close, answerHeader }) => !answerHeader && (open.startsWith(token) || close === token),
  )

const getTurnText = ({ name = '', content, tool_calls, tool_call_id = '' }: Turn): string =>
  name + tool_call_id + content + (tool_calls ? JSON.stringify(tool_calls) : '')

/** The tokens that structure a conversation, and so cannot be part of its text. */
export class ControlTokens {
  readonly endOfTurn: number
  /** The text after the last assistant turn, which contains the end-of-turn token. */
  readonly closing: string
  readonly #sourceName: string
  readonly #findToken: (text: string) => string | undefined

  /** `sample` is a rendered conversation, and `tail` is what follows the text of its last assistant turn. */
  constructor(
    files: TokenizerFiles,
    vocabulary: Vocabulary,
    sourceName: string,
    sample: string,
    tail: string,
  ) {
    const { specialTokens, eos, template = '' } = files
    const structuralTokens = STRUCTURAL_TOKEN_NAMES.map((name) => specialTokens[name])
    // Some models do not flag their turn markers as special. A special token that the template does not contain,
    // such as one added by a fine-tune, is treated as text.
    const controlTokens = vocabulary.addedTokens.filter(
      ({ id, content, special }) =>
        eos.includes(id) ||
        structuralTokens.includes(content) ||
        ((sample.includes(content) || (special && template.includes(content))) &&
          content.trim() !== '' &&
          !isReasoningTag(content)),
    )
    const [literalPattern, normalizedTokens] = [
      createTokenPattern(controlTokens),
      controlTokens.filter((token) => token.normalized),
    ]
    const normalizedPattern = createTokenPattern(
      normalizedTokens.map(({ content }) => ({ content: vocabulary.normalize(content) })),
    )
    this.#sourceName = sourceName
    this.#findToken = (text) =>
      (
        literalPattern.exec(text) ??
        (normalizedTokens.length > 0 ? normalizedPattern.exec(vocabulary.normalize(text)) : null)
      )?.[0]

    // A token that also closes the reasoning channel must not stop generation before the answer.
    const channelEnds = REASONING_SYNTAXES.filter(({ open, answerHeader }) =>
      [open, answerHeader].every((marker) =>
        marker?.match(/<\|\w+\|>/g)?.every((tag) => vocabulary.getTokenId(tag) !== undefined),
      ),
    ).map(({ close }) => close)
    const tailTokens: string[] = tail.match(createTokenPattern(controlTokens, 'g')) ?? []
    const terminator = tailTokens.find((token) => !channelEnds.some((close) => close.includes(token)))
    const endOfTurnToken = terminator ?? specialTokens.eos_token ?? vocabulary.getToken(eos[0] ?? -1)
    const endOfTurn = endOfTurnToken === undefined ? undefined : vocabulary.getTokenId(endOfTurnToken)
    if (endOfTurnToken === undefined || endOfTurn === undefined) {
      throw new ClaimcheckError(
        'MISSING_END_OF_TURN',
        `${sourceName} has no end-of-turn token. Set eos_token in its tokenizer_config.json.`,
      )
    }
    this.endOfTurn = endOfTurn
    this.closing = (tailTokens.length > 0 ? tail : '') + (terminator === undefined ? endOfTurnToken : '')
  }

  assertAbsent(turns: readonly Turn[], target: string): void {
    const token = this.#findToken(turns.map(getTurnText).join('') + target)
    if (token === undefined) return
    const index = turns.findIndex((turn) => this.#findToken(getTurnText(turn)) !== undefined)
    const location = index >= 0 ? `Turn ${index + 1} (${turns[index]?.role})` : 'The text with its target'
    throw this.#createError(location, token)
  }

  assertAbsentInTools(toolsJson: string): void {
    const token = this.#findToken(toolsJson)
    if (token !== undefined) throw this.#createError('A tool definition', token)
  }

  #createError(location: string, token: string): ClaimcheckError {
    return new ClaimcheckError(
      'CONTROL_TOKEN_IN_TEXT',
      `${location} contains ${token}, which the tokenizer of ${this.#sourceName} encodes as a control token. Remove it from the text.`,
    )
  }
}
