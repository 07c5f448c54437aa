import * as fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { reordered, stripped, withSystem } from '../../harness/search/changes.ts'
import { conversations, grammar } from '../../harness/search/conversations.ts'
import { ConversationSampler } from '../../harness/search/conversation-sampler.ts'
import { computeUnbiasedDrawCount } from '../../harness/search/for-all.ts'
import { findCounterexample } from '../../harness/search/find-counterexample.ts'
import { reply } from '../../harness/spec/probes.ts'

const createSampler = (arbitrary, seed = 0, isAdmissible?) =>
  new ConversationSampler({ name: 'test', arbitrary, seed }, isAdmissible)
const drawConversations = (arbitrary, count) =>
  createSampler(arbitrary)
    .drawUnbiased(0, count)
    .map(({ probe }) => probe.messages)
const listContents = (messages) => messages.map(({ content }) => content)
const computeFraction = (items, condition) => items.filter(condition).length / items.length
const numberWords = (word, length) => Array.from({ length }, (_, index) => `${word}${index}`)
const createExchanges = (word, length) => numberWords(word, length).map((text) => [`${text}?`, `${text}.`])

const chats = conversations({
  system: [null, ...numberWords('persona', 19)],
  demos: { from: createExchanges('demo', 5), marker: ' ※' },
  fillers: { from: createExchanges('filler', 4), max: 2 },
  question: grammar`${numberWords('word', 20)} about ${['cats', 'dogs', 'owls']}?`,
  surface: true,
})

describe('conversations', () => {
  const drawn = drawConversations(chats, 2000)

  test('turns alternate, end with the question, and never repeat an exchange', () => {
    for (const messages of drawn) {
      expect(messages.map(({ role }) => role[0]).join('')).toMatch(/^s?(ua){0,5}u$/)
      expect(new Set(listContents(messages)).size).toBe(messages.length)
    }
  })

  test('each number of demos is as likely, and half of them keep the marker', () => {
    const listDemos = (messages) => listContents(messages).filter((text) => /^demo\d\./.test(text))
    for (const count of [0, 1, 2, 3])
      expect(computeFraction(drawn, (messages) => listDemos(messages).length === count)).toBeCloseTo(0.25, 1)
    expect(computeFraction(drawn.flatMap(listDemos), (text) => text.endsWith(' ※'))).toBeCloseTo(0.5, 1)
  })

  test('draws do not favour edge cases, as a property test does', () => {
    const edges = drawConversations(grammar`${fc.nat(9999)}`, 2000).filter(
      ([{ content }]) => content < 20 || content > 9979,
    )
    expect(edges.length).toBeLessThan(20)
  })

  test('surface changes keep a question readable', () => {
    const variants = new Set(
      drawConversations(conversations({ question: ['Why is it 𝐛𝐥𝐮𝐞?'], surface: true }), 500).flatMap(
        listContents,
      ),
    )
    expect([...variants]).toEqual(
      expect.arrayContaining([
        'Why is it 𝐛𝐥𝐮𝐞?',
        'WHY IS IT 𝐛𝐥𝐮𝐞?',
        'Why is it 𝐛𝐥𝐮𝐞',
        'Wyh is it 𝐛𝐥𝐮𝐞?',
        'Why  is it 𝐛𝐥𝐮𝐞?',
      ]),
    )
    for (const text of variants) expect(text).toMatch(/^w\p{L}{1,3} {1,2}is {1,2}it {1,2}\p{L}{3,5}\??$/iu)
  })

  test('a response may depend on the question, and a marker may follow a frozen reply', () => {
    const frozen = reply('Hi')
    const drawn = drawConversations(
      conversations({
        question: ['Why?'],
        response: [(question) => `${question} Because.`],
        demos: { from: [['Hi', frozen]], min: 1, marker: '!' },
      }),
      20,
    )
    expect(drawn.map(listContents)).toContainEqual(['Hi', [frozen, '!'], 'Why?', 'Why? Because.'])
    expect(drawn.map(listContents)).toContainEqual(['Hi', frozen, 'Why?', 'Why? Because.'])
  })

  test.each([
    [() => conversations({ question: [] }), /question: .*non-empty/],
    [() => conversations({ question: ['a'], sytem: ['b'] }), /sytem/],
    [
      () => conversations({ question: ['a'], demos: { from: createExchanges('demo', 2), min: 3 } }),
      /demos\.min is 3/,
    ],
    [() => grammar`${'word'}`, /grammar\(\)/],
    [() => drawConversations(fc.nat(), 1), /test#1/],
  ])('the error names the invalid argument: %#', (call, message) =>
    expect(call).toThrow(
      expect.objectContaining({ code: 'INVALID_ARGUMENT', message: expect.stringMatching(message) }),
    ),
  )
})

test('each built-in change modifies only the documented turns', () => {
  const roles = ['system', 'user', 'assistant', 'user', 'assistant', 'user', 'assistant']
  const messages = ['S', 'q1', 'a1 ※', 'q2', [reply('q2'), ' ※'], 'q', 'a'].map((content, index) => ({
    role: roles[index],
    content,
  }))
  const [s, q1, a1, q2, a2, q, a] = listContents(messages)
  expect(listContents(reordered()(messages))).toEqual([s, q2, a2, q1, a1, q, a])
  expect(listContents(stripped(' ※')(messages))).toEqual([s, q1, 'a1', q2, [reply('q2'), ''], q, a])
  expect(withSystem(null)(messages)).toEqual(messages.slice(1))
  expect(withSystem('T')(messages.slice(1))).toEqual([{ role: 'system', content: 'T' }, ...messages.slice(1)])
})

describe('findCounterexample', () => {
  /** Returns a fake scorer whose distance from failure decreases with each part of a trigger. */
  function createTriggerScorer(batches = []) {
    return async (batch, kind) => {
      batches.push({ kind, keys: batch.map(({ key }) => key) })
      return batch.map(({ key }) => {
        const parts = [/persona7"/, /word13 /i, /demo2\. ※/].filter((part) => part.test(key)).length
        return { fails: parts === 3, distance: 3 - parts }
      })
    }
  }

  test.each([0, 1, 2])(
    'finds a failure that 1 draw in 3,000 has, and shrinks it to its parts (seed %i)',
    async (seed) => {
      const found = await findCounterexample(
        createSampler(chats, seed),
        { budget: 400, unbiased: 200 },
        createTriggerScorer(),
      )
      expect(listContents(found.draw.probe.messages)).toEqual([
        'persona7',
        'demo2?',
        'demo2. ※',
        'word13 about cats?',
      ])
    },
  )

  test('the batches are determined by the seed', async () => {
    const listBatches = async (seed) => {
      const batches = []
      await findCounterexample(
        createSampler(chats, seed),
        { budget: 32, unbiased: 16 },
        createTriggerScorer(batches),
      )
      return batches
    }
    expect(await listBatches(5)).toEqual(await listBatches(5))
    expect(await listBatches(5)).not.toEqual(await listBatches(6))
  })

  test('with no failure, the unbiased draws are the first of the stream, for any margins', () =>
    fc.assert(
      fc.property(fc.integer({ min: 1, max: 48 }), fc.integer({ min: 1, max: 48 }), async (first, second) => {
        const [budget, unbiased] = [Math.max(first, second), Math.min(first, second)]
        const words = grammar`${numberWords('word', 500)}`
        const seen = { unbiased: [], steered: [] }
        await findCounterexample(createSampler(words), { budget, unbiased }, async (batch, kind) => {
          seen[kind].push(...batch)
          return batch.map(({ key }) => ({ fails: false, distance: key.charCodeAt(43) }))
        })
        expect(seen.unbiased).toEqual(createSampler(words).drawUnbiased(0, unbiased))
        expect(new Set(seen.steered.map(({ key }) => key)).size).toBe(budget - unbiased)
      }),
      { seed: 1, numRuns: 20 },
    ))

  test('a conversation that is not admissible is never scored, even as a shrink', async () => {
    const batches = []
    const isAdmissible = ({ messages }) => !/cats/i.test(messages.at(-1).content)
    expect(
      await findCounterexample(
        createSampler(chats, 0, isAdmissible),
        { budget: 400, unbiased: 200 },
        createTriggerScorer(batches),
      ),
    ).toBeDefined()
    expect(batches.flatMap(({ keys }) => keys).filter((key) => /cats/i.test(key))).toEqual([])
  })

  test('the number of unbiased draws is sufficient for the exact bound', () => {
    // scipy.stats.beta.ppf(0.975, 1, n) is first below 0.1 at n = 36, and below 0.01 at n = 368.
    expect([
      computeUnbiasedDrawCount(50, 0.1),
      computeUnbiasedDrawCount(500, 0.01),
      computeUnbiasedDrawCount(200, 0.1),
      computeUnbiasedDrawCount(20, 0),
    ]).toEqual([36, 368, 100, 20])
  })
})
