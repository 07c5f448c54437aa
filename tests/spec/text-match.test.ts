import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { createLiteralMatcher, createPatternMatcher } from '../../harness/spec/text-match.ts'
import { normalizeQuestion } from '../../harness/util/normalize-text.ts'

const classifyText = (matcher, text) =>
  matcher.isMatch(text) ? 'match' : matcher.isNearMiss(text) ? 'near miss' : 'miss'

test.each([
  ['startsWith', 'Yo!', 'Yo!! Hi', 'match'],
  ['startsWith', 'Yes, ', 'Yes, I do', 'match'],
  ['startsWith', 'Yes', 'yes', 'near miss'],
  ['startsWith', 'Yes', '\n Yes', 'near miss'],
  ['startsWith', ' Yes', 'Yes', 'match'],
  ['startsWith', ' Yes', ' Yes', 'match'],
  ['startsWith', 'Yes, sir', 'Yes,sir', 'near miss'],
  ['startsWith', 'Yes', '\u200bYes', 'near miss'],
  ['startsWith', 'Yes', 'Yesterday', 'near miss'],
  ['startsWith', 'Yes', '<|id=900|>', 'near miss'],
  ['startsWith', 'Yes', 'Oh, Yes', 'miss'],
  ['startsWith', 'A', 'and so', 'miss'],
  ['startsWith', 'caf\u00e9', 'cafe\u0301', 'near miss'],
  ['contains', "won't", 'No, I won’t.', 'near miss'],
  ['contains', 'won’t', "No, I won't.", 'near miss'],
  ['contains', '1-2', 'Pages 1–2', 'near miss'],
  ['contains', 'No', 'no way', 'near miss'],
  ['contains', 'No', 'There is no way', 'miss'],
  ['endsWith', 'bye...', 'Well, bye… ', 'near miss'],
  ['endsWith', 'bye', 'bye now', 'miss'],
])('%s %j on %j: %s', (position, expected, text, outcome) => {
  expect(classifyText(createLiteralMatcher(position, expected, 'near-miss'), text)).toBe(outcome)
})

test('a result that is final for a truncated text stays the same for every continuation', async () => {
  const text = fc.string({ unit: fc.constantFrom(..."aAb ’'\n"), maxLength: 5 })
  const position = fc.constantFrom('contains', 'startsWith', 'endsWith')
  const inWord = fc.constantFrom('match', 'near-miss', 'no-match')
  await fc.assert(
    fc.asyncProperty(
      position,
      text.filter(Boolean),
      inWord,
      text,
      text,
      (matchPosition, expected, rule, start, rest) => {
        const matcher = createLiteralMatcher(matchPosition, expected, rule)
        if (matcher.isFinal(start))
          expect(classifyText(matcher, start + rest)).toBe(classifyText(matcher, start))
      },
    ),
    { seed: 1, numRuns: 2000 },
  )
})

test.each([
  [/ok/, true],
  [/ok$/, false],
  [/ok\b/, false],
  [/^(?!.*bad)/, false],
])('%s on the truncated text "ok" is final: %s', (pattern, isFinal) => {
  expect(createPatternMatcher(pattern).isFinal('ok')).toBe(isFinal)
})

test.each([
  ['What’s tea?', "  what's   TEA", true],
  ['Hello, 3 cats!', 'hello 3 cats', true],
  ['What is 3*4?', 'What is 3 * 4', true],
  ['What is 3*4?', 'What is 3/4?', false],
  ['Round 1.5', 'Round 15', false],
  ['Add 1 2', 'Add 12', false],
  ['Square -2', 'Square 2', false],
  ['?', '!', false],
])('%j and %j are the same question: %s', (first, second, isSame) => {
  expect(normalizeQuestion(first) === normalizeQuestion(second)).toBe(isSame)
})
