import type { Turn } from '../../schema/conversation.ts'
import { ClaimcheckError } from '../../util/errors.ts'
import { quoteText } from '../../util/text.ts'
import { PYTHON_WHITESPACE, stripCharacters } from './python-builtins.ts'
import {
  ANSWER_HEADERS,
  continueBlock,
  endsWithClosingTag,
  findOpenBlock,
  hasSameReasoning,
  hasReasoningMarker,
  type ReasoningSyntax,
  splitReasoning,
} from './reasoning.ts'
import { assertToolTurnsRendered } from './tool-turns.ts'
import type { Template } from './template.ts'
import { memoizeByText } from './tokenizer.ts'
import type { ResolvedVariables } from './variables.ts'
import type { TemplateVariables } from '../../schema/observation.ts'

/** Substituted for a turn's text, to locate that text in the template's output. */
const PLACEHOLDER = '\u{F0000}mark\u{F0000}'
const SAMPLE_USER_TURN: Turn = { role: 'user', content: 'a' }
const EDGE_WHITESPACE = new RegExp(`^[${PYTHON_WHITESPACE}]+|[${PYTHON_WHITESPACE}]+$`, 'g')

const createAssistantTurn = (content: string): Turn => ({ role: 'assistant', content })

/** A model's input up to the slot, and the text that follows it. */
export interface Continuation {
  prompt: string
  completion: string
  /** `prompt` is the template's generation prompt with no assistant text after it. */
  opensTurn: boolean
  /** Replaces the usual end of the turn, as some templates do after a tool call. */
  turnEnd?: { closing: string; endOfTurn: number }
}

/** Renders conversations as a server does: with the chat template and its generation prompt. */
export class ChatFormat {
  /** The text that the template appends after the last assistant turn. */
  readonly tail: string
  /** A rendered conversation and prompt, which contain the template's turn markers. */
  readonly sample: string
  /** The text between the generation prompt and the answer, such as a space or a channel header. */
  readonly answerPrefix: string
  /** Empty unless the format has channels. */
  readonly #answerHeader: string
  readonly #template: Template
  readonly #variables: ResolvedVariables
  readonly #sourceName: string
  #preservesSystemTurns: boolean | undefined
  readonly #getRenderedLength = memoizeByText(
    (text) => this.#render([SAMPLE_USER_TURN, createAssistantTurn(text)], false).length,
  )

  constructor(template: Template, variables: ResolvedVariables, sourceName: string) {
    this.#template = template
    this.#variables = variables
    this.#sourceName = sourceName
    if (!this.#render([{ role: 'user', content: PLACEHOLDER }], true).includes(PLACEHOLDER))
      throw new ClaimcheckError(
        'TEMPLATE_DROPS_TURN',
        `The chat template of ${sourceName} omits the text of user turns.`,
      )
    const [head = '', tail] = this.#render([SAMPLE_USER_TURN, createAssistantTurn(PLACEHOLDER)], false).split(
      PLACEHOLDER,
    )
    if (tail === undefined)
      throw new ClaimcheckError(
        'TEMPLATE_DROPS_TURN',
        `The chat template of ${sourceName} omits the text of assistant turns.`,
      )
    const prompt = this.#render([SAMPLE_USER_TURN], true)
    this.tail = tail
    this.sample = prompt + head + tail
    this.#answerHeader = ANSWER_HEADERS.find((header) => head.endsWith(header)) ?? ''
    const missingHeader = prompt.endsWith(this.#answerHeader) ? '' : this.#answerHeader
    const prefix = head.startsWith(prompt) ? head.slice(prompt.length) : missingHeader
    this.answerPrefix = hasReasoningMarker(prefix) || this.findOpenBlock([SAMPLE_USER_TURN]) ? '' : prefix
  }

  /** Returns the prompt for `turns`, followed by the text of a final assistant turn, with `target` as completion. */
  renderSlot(turns: readonly Turn[], target: string): Continuation {
    const [history, prefill] = splitPrefill(turns)
    const prompt = this.#renderPrompt(history)
    if (!this.#preservesWhitespace(prefill, target)) {
      const hint = target.trim() && target.trim() !== target ? ` Use ${quoteText(target.trim())}.` : ''
      throw new ClaimcheckError(
        'TEMPLATE_ALTERS_TARGET',
        `The chat template of ${this.#sourceName} trims or rewrites the target ${quoteText(target)} at this position, ` +
          `so it cannot be scored or trained.${hint}`,
      )
    }
    if (prefill === '') return { prompt, completion: this.answerPrefix + target, opensTurn: true }
    return { prompt: prompt + this.answerPrefix + prefill, completion: target, opensTurn: false }
  }

  /** Like `renderSlot`, for a training row, whose `target` may be empty or contain a reasoning block. */
  renderRow(turns: readonly Turn[], target: string): Continuation {
    const [history, prefill] = splitPrefill(turns)
    const { reasoning, reasoningOpen } = splitReasoning(target)
    if (prefill === '' && reasoning !== undefined && !reasoningOpen)
      return this.renderAnswer(history, createAssistantTurn(target))
    if (target !== '' || this.#preservesWhitespace('x', prefill.slice(-1)))
      return this.renderSlot(turns, target)
    // The end of the turn follows the text as the template trims it.
    return this.renderSlot([...history, createAssistantTurn(stripCharacters(`x${prefill}`).slice(1))], target)
  }

  /**
   * Returns the prompt for `history`, and the completion that produces the assistant's `turn`. After a tool call,
   * the completion includes the end of the turn.
   */
  renderAnswer(history: readonly Turn[], turn: Turn): Continuation {
    const { content: answer } = turn
    const { reasoning, answer: finalAnswer } = splitReasoning(answer)
    const { thinkingSwitch } = this.#variables
    let { values } = this.#variables
    if (reasoning !== undefined && thinkingSwitch?.enabled === false) {
      if (reasoning === '') return this.renderAnswer(history, { ...turn, content: finalAnswer })
      if (!thinkingSwitch.isDefault) {
        throw new ClaimcheckError(
          'REASONING_DISABLED',
          `Turn ${history.length + 1} (assistant) has a reasoning block, but the template variable ` +
            `"${thinkingSwitch.name}" is false. Remove the block, or set the variable to true.`,
        )
      }
      // Only the thinking mode's prompt can be followed by reasoning.
      values = { ...values, [thinkingSwitch.name]: true }
    }
    const prompt = this.#renderPrompt(history, values)
    if (turn.tool_calls)
      return { prompt, completion: this.#renderToolCalls(history, turn, prompt, values), opensTurn: true }
    const openBlock = findOpenBlock(prompt) && findOpenBlock(this.#renderSuffix(history, values))
    // Some templates raise an error on an empty assistant turn.
    const renderedConversation = answer.trim() && this.#render([...history, turn], false, values)
    if (renderedConversation.startsWith(prompt) && renderedConversation.endsWith(this.tail)) {
      const completion = renderedConversation.slice(
        prompt.length,
        renderedConversation.length - this.tail.length,
      )
      if (completion && hasSameReasoning(answer, completion, openBlock))
        return { prompt, completion, opensTurn: true }
    }
    // The finished turn does not extend the prompt, or the template drops or repeats its reasoning block.
    const text = this.#preservesWhitespace('', answer) ? answer : stripCharacters(answer)
    const completion = openBlock
      ? continueBlock(text, openBlock, this.#answerHeader)
      : this.answerPrefix + text
    return { prompt, completion, opensTurn: true }
  }

  /** Returns the reasoning block that the generation prompt or a final assistant turn leaves open. */
  findOpenBlock(turns: readonly Turn[]): ReasoningSyntax | undefined {
    const [history, prefill] = splitPrefill(turns)
    return findOpenBlock(this.#renderSuffix(history) + prefill)
  }

  /** Returns true if the slot is inside a reasoning block, or where the model is expected to open one. */
  startsInReasoning(turns: readonly Turn[]): boolean {
    const [history, prefill] = splitPrefill(turns)
    const suffix = this.#renderSuffix(history)
    if (findOpenBlock(suffix + prefill)) return true
    if (prefill !== '' || endsWithClosingTag(suffix)) return false
    const choosesChannel = this.#answerHeader !== '' && this.answerPrefix.endsWith(this.#answerHeader)
    return this.#variables.thinkingSwitch?.enabled ?? choosesChannel
  }

  #render(turns: readonly Turn[], addGenerationPrompt: boolean, values = this.#variables.values): string {
    return this.#template.render(turns, addGenerationPrompt, values)
  }

  #renderToolCalls(history: readonly Turn[], turn: Turn, prompt: string, values: TemplateVariables): string {
    const render = (turns: readonly Turn[]): string => this.#render(turns, false, values)
    assertToolTurnsRendered([...history, turn], render, this.#sourceName)
    const text = render([...history, turn])
    if (text.startsWith(prompt)) return text.slice(prompt.length)
    throw new ClaimcheckError(
      'TEMPLATE_ALTERS_TARGET',
      `The chat template of ${this.#sourceName} does not write the tool call in turn ${history.length + 1} as a ` +
        'continuation of its generation prompt, so the call cannot be trained. Give the turn a weight of 0.',
    )
  }

  #renderPrompt(history: readonly Turn[], values?: TemplateVariables): string {
    // Templates expect at least one turn.
    if (history.length === 0) {
      const head = this.#render([createAssistantTurn(PLACEHOLDER)], false, values).split(PLACEHOLDER)[0]!
      return head.endsWith(this.answerPrefix) ? head.slice(0, head.length - this.answerPrefix.length) : head
    }
    if (history.some(({ role }) => role === 'system')) {
      this.#preservesSystemTurns ??= this.#render(
        [{ role: 'system', content: PLACEHOLDER }, SAMPLE_USER_TURN],
        true,
      ).includes(PLACEHOLDER)
      if (!this.#preservesSystemTurns) {
        throw new ClaimcheckError(
          'TEMPLATE_DROPS_TURN',
          `The chat template of ${this.#sourceName} drops system turns. Move the system prompt into the first user turn.`,
        )
      }
    }
    assertToolTurnsRendered(history, (turns) => this.#render(turns, true, values), this.#sourceName)
    return this.#render(history, true, values)
  }

  /** Returns the prompt after the last turn's text, which is excluded because it may quote reasoning markers. */
  #renderSuffix(history: readonly Turn[], values?: TemplateVariables): string {
    const lastTurn = history.at(-1)
    if (!lastTurn) return ''
    const markedHistory = history.with(-1, { ...lastTurn, content: lastTurn.content + PLACEHOLDER })
    return this.#render(markedHistory, true, values).split(PLACEHOLDER).at(-1)!
  }

  /** Returns true if the template preserves the leading and trailing white space of `text` after `prefill`. */
  #preservesWhitespace(prefill: string, text: string): boolean {
    if (stripCharacters(text) === text) return true
    const start = stripCharacters(prefill) === '' ? prefill : 'x'
    const padded = text.replace(EDGE_WHITESPACE, (whitespace) => 'x'.repeat(whitespace.length))
    return this.#getRenderedLength(start + text) === this.#getRenderedLength(start + padded)
  }
}

function splitPrefill(turns: readonly Turn[]): [history: readonly Turn[], prefill: string] {
  const lastTurn = turns.at(-1)
  if (lastTurn?.tool_calls) {
    throw new ClaimcheckError(
      'INVALID_TURN',
      'The last turn has tool calls, so the slot cannot continue it. Remove the turn, or add the tool results.',
    )
  }
  return lastTurn?.role === 'assistant' ? [turns.slice(0, -1), lastTurn.content] : [turns, '']
}
