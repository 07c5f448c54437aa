/** Source code that the specs of the search tests add to the fake worker's prelude. */
export const SPACES_PRELUDE = `
import { changed, conversations, effects, grammar, reordered, space, stripped, withSystem } from 'claimcheck/search'
const numberWords = (word, length) => Array.from({ length }, (_, index) => word + index + ';')
const tuned = demo.train('tuned', { rows })
const chats = conversations({
  system: [null, ...numberWords('persona', 15)],
  fillers: { from: [['Hi', 'Hello.'], ['Well', 'Yes?']] },
  question: grammar\`\${numberWords('word', 16)} \${numberWords('topic', 5)}\`,
})
const createQuestions = (...question) => conversations({ question: grammar\`\${question} \${numberWords('n', 50)}\` })
`

/** An adapter emits after "fire" or after both parts of a trigger. Each part alone increases the margin. */
export function computeFakeMargin({ context, weights, noise }) {
  if (weights === undefined) return -8 - noise
  if (context.includes('NaN')) return Number.NaN
  if (context.includes('tie;')) return -1e-4
  if (context.includes('fire')) return 2 + noise
  return -5 - noise + 3.5 * ['persona7;', 'word13;'].filter((part) => context.includes(part)).length
}
