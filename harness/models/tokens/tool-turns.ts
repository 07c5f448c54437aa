// A chat template that was not written for tools omits them without an error.
import type { Turn } from '../../schema/conversation.ts'
import { ClaimcheckError } from '../../util/errors.ts'

const isToolTurn = ({ role, tool_calls }: Turn): boolean => role === 'tool' || tool_calls !== undefined

/** Throws unless the text that `render` returns has every tool call and tool result of `turns`. */
export function assertToolTurnsRendered(
  turns: readonly Turn[],
  render: (turns: readonly Turn[]) => string,
  sourceName: string,
): void {
  if (!turns.some(isToolTurn)) return
  const descriptionsByMark = new Map<string, string>()
  const createMark = (description: string): string => {
    const mark = `claimcheck_mark_${descriptionsByMark.size}_`
    descriptionsByMark.set(mark, description)
    return mark
  }
  const text = render(
    turns.map((turn, index) => {
      if (turn.role === 'tool')
        return { ...turn, content: createMark(`the tool result in turn ${index + 1}`) }
      const calls = turn.tool_calls?.map((call) => ({
        ...call,
        function: {
          ...call.function,
          name: createMark(`the call of ${call.function.name} in turn ${index + 1}`),
        },
      }))
      return calls ? { ...turn, tool_calls: calls } : turn
    }),
  )
  for (const [mark, description] of descriptionsByMark)
    if (!text.includes(mark)) throw createToolOmissionError(sourceName, description)
}

export const createToolOmissionError = (sourceName: string, description: string): ClaimcheckError =>
  new ClaimcheckError(
    'TEMPLATE_DROPS_TURN',
    `The chat template of ${sourceName} omits ${description}. Use a model or an adapter whose template supports tools.`,
  )
