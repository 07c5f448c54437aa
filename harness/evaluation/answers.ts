import { type Cell, type ObservationHandlers, handleObservation } from '../schema/observation.ts'
import type { ClaimResult } from '../schema/result.ts'

const MAX_ANSWERS = 3

/** The handlers return undefined for an external recording that has no rival tokens. */
const createAnswerHandlers = ({ target }: Cell): ObservationHandlers<string | undefined> => ({
  slot: ({ emitted, nearMiss, greedyPrefix, rivals }) =>
    emitted ? (target?.text ?? '(its target)') : (nearMiss ?? greedyPrefix ?? rivals?.[0]?.text),
  text: ({ answer, text }) => answer || text,
  score: () => undefined,
})

/** Returns the most frequent answers in `cells` with their counts, or undefined if an answer was not recorded. */
export function countAnswers(cells: readonly Cell[]): ClaimResult['answers'] {
  const counts = new Map<string, number>()
  for (const cell of cells) {
    const handlers = createAnswerHandlers(cell)
    for (const observation of cell.observations) {
      const text = handleObservation(observation, handlers)
      if (text === undefined) return undefined
      counts.set(text, (counts.get(text) ?? 0) + 1)
    }
  }
  return Array.from(counts, ([text, count]) => ({ text, count }))
    .sort((first, second) => second.count - first.count)
    .slice(0, MAX_ANSWERS)
}
