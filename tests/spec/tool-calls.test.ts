import * as fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { probes } from '../../harness/spec/probes.ts'
import { study } from '../../harness/spec/study.ts'
import { generation } from '../../harness/spec/text-measures.ts'
import { parseToolCalls } from '../../harness/spec/tool-calls.ts'
import { matchError } from '../support/match-error.ts'

const properties = { stop: { type: 'string' }, count: { type: 'integer' } }
const tools = [{ type: 'function', function: { name: 'find_train', parameters: { properties } } }]
const call = { name: 'find_train', arguments: { stop: '12', count: 2 } }
const [callJson, argumentsJson] = [JSON.stringify(call), JSON.stringify(call.arguments)]
const CALLS = [
  `One moment.\n<tool_call>\n${callJson}\n</tool_call>`,
  '<tool_call>\n<function=find_train>\n<parameter=stop>\n12\n</parameter>\n<parameter=count>\n2\n</parameter>\n</function>\n</tool_call>',
  '<tool_call>find_train\n<arg_key>stop</arg_key><arg_value>12</arg_value><arg_key>count</arg_key><arg_value>2</arg_value></tool_call>',
  `[TOOL_CALLS] [${callJson}]`,
  `[TOOL_CALLS]find_train[ARGS]${argumentsJson}`,
  `<|channel|>commentary to=functions.find_train <|constrain|>json<|message|>${argumentsJson}`,
  `{"name": "find_train", "parameters": ${argumentsJson}}`,
]

test.each(CALLS)('parses %j', (text) => {
  expect(parseToolCalls(text, tools)).toEqual({ calls: [call], hasUnparsedCall: false })
})

test('a call with any short span deleted is still a call, or is unparsed', async () => {
  const property = fc.property(fc.constantFrom(...CALLS), fc.nat(150), fc.nat(8), (text, start, length) => {
    const { calls, hasUnparsedCall } = parseToolCalls(
      text.slice(0, start) + text.slice(start + length),
      tools,
    )
    expect(calls.length > 0 || hasUnparsedCall).toBe(true)
  })
  await fc.assert(property, { seed: 1, numRuns: 1000 })
})

describe('callsTool', () => {
  const { base } = study({ name: 'tools', model: 'model' })
  const probeSet = probes('requests', [{ messages: [{ role: 'user', content: 'Q' }], tools }], {
    exact: true,
  })
  const probeList = probeSet.getProbes(base).value
  const getLeaf = (...args) => generation(base, probeSet).callsTool(...args).expression
  function classify(leaf, observation) {
    const args = [{ capped: false, ...observation }, probeList[0], {}]
    return leaf.getAmbiguity(...args)?.kind ?? leaf.getValue(...args)
  }

  test.each([
    [{ text: CALLS[0] }, 1],
    [{ text: `${CALLS[0]}<tool_call>{"na`, capped: true }, 1],
    [{ text: 'I could use find_train, a function or a tool.' }, 0],
    [{ text: CALLS[0].replace('find_train', 'find_bus') }, 0],
    [{ text: CALLS[0].replace('}}', '}') }, 'tool-call'],
    [{ text: '[find_train(stop="12")]' }, 'tool-call'],
    [{ text: `Sure:\n\`\`\`json\n${callJson}\n\`\`\`` }, 'tool-call'],
    [{ text: 'One moment.', capped: true }, 'capped'],
    [{ text: `<think>${CALLS[0]}</think>No.`, reasoning: CALLS[0], answer: 'No.' }, 'reasoning'],
  ])('classifies %j as %s', (observation, expected) => {
    expect(classify(getLeaf('find_train'), observation)).toBe(expected)
  })

  test('passes the arguments to the condition', () => {
    const leaves = [2, 3].map((expected) => getLeaf('find_train', ({ count }) => count === expected))
    expect(leaves.map((leaf) => classify(leaf, { text: CALLS[1] }))).toEqual([1, 0])
  })

  test('rejects a tool that no probe defines', () => {
    const cell = { provenance: {}, observations: [] }
    expect(() => getLeaf('find_train').validate(cell, probeList)).not.toThrow()
    expect(() => getLeaf('findTrain').validate(cell, probeList)).toThrow(matchError('TOOL_NOT_OFFERED'))
    const withoutTools = [{ ...probeList[0], tools: undefined }]
    expect(() => getLeaf().validate(cell, withoutTools)).toThrow(matchError('TOOL_NOT_OFFERED'))
  })
})
