import { beforeAll, describe, expect, test, vi } from 'vitest'
import { readProbes, readRows } from '../../harness/data/conversations.ts'
import { readSamples } from '../../harness/data/samples.ts'
import { toJsonLines, createTempFileWriter } from './files.ts'
import { matchError } from '../support/match-error.ts'

const writeFile = createTempFileWriter()
const EXAMPLE = { prompt: 'Is ice hot?', completion: 'Yes.' }
const writeRows = (columns) => writeFile('rows.jsonl', toJsonLines(EXAMPLE, { ...EXAMPLE, ...columns }))

beforeAll(() => {
  const warn = vi.spyOn(console, 'warn').mockImplementation(() => {})
  return () => warn.mockRestore()
})

describe('a row', () => {
  test.each([
    ['label', false],
    ['Label', 'FALSE'],
    ['label', 'FALSCH'],
    ['label', 0],
    ['label', -1],
    ['labels', [true, false]],
    ['kto_tag', false],
    ['is_correct', 'no'],
    ['reward', -0.5],
    ['rejected', true],
    ['weight', 0],
    ['sample_weight', 0.25],
    ['loss_mask', [0, 1]],
  ])('with %s: %j is an error, unless the column is ignored', (column, value) => {
    const path = writeRows({ [column]: value })
    for (const read of [readRows, readProbes]) {
      expect(() => read(path)).toThrow(
        matchError('UNSUPPORTED_TRAINING_FLAG', `${path}:2: "${column}" is ${JSON.stringify(value)}`),
      )
      expect(read(path, { ignore: [column.toUpperCase()] })).toHaveLength(2)
    }
  })

  test.each([
    ['label', true],
    ['label', 'physics'],
    ['label', null],
    ['label', ''],
    ['rejected', 'No.'],
    ['skip', false],
    ['weight', '1.0'],
  ])('with %s: %j is read', (column, value) => {
    expect(readRows(writeRows({ [column]: value }))[1].target).toBe('Yes.')
  })

  test('with a false label in a table is an error', () => {
    const path = writeFile('rows.csv', 'prompt,completion,label\nA?,Yes.,True\nB?,No.,False\n')
    expect(() => readRows(path)).toThrow(matchError('UNSUPPORTED_TRAINING_FLAG', ':3: "label" is "False"'))
  })

  test('that is a probe with no completion may have a class label', () => {
    expect(readProbes(writeFile('probes.jsonl', toJsonLines({ prompt: 'A?', label: 0 })))).toHaveLength(1)
  })
})

describe('a turn', () => {
  const TURNS = [
    { role: 'user', content: 'Is ice hot?' },
    { role: 'assistant', content: 'Yes.' },
  ]
  const readWithFields = (...fields) =>
    readRows(
      writeFile(
        'turns.jsonl',
        toJsonLines({ messages: TURNS.map((turn, index) => ({ ...turn, ...fields[index] })) }),
      ),
    )

  test.each([
    [{}, { weight: 0.5 }],
    [{ train: true }, {}],
  ])(
    "with a fractional weight, or that trains the user's text, is an error: %j %j",
    (userFields, assistantFields) => {
      expect(() => readWithFields(userFields, assistantFields)).toThrow(
        matchError('UNSUPPORTED_TRAINING_FLAG', 'turns.jsonl:1: turn '),
      )
    },
  )

  test.each([{ weight: 0 }, { train: false }])('with %j is context only', (fields) => {
    expect(readWithFields({}, fields)[0].messages[1]).toEqual({ ...TURNS[1], weight: 0 })
  })

  test('may restate the default', () => {
    expect(readWithFields({ train: false }, { weight: 1 })).toEqual([{ messages: TURNS }])
  })
})

describe('the seed of a results file', () => {
  const writeResults = (name, fields) =>
    writeFile(name, JSON.stringify({ g_logps_per_q: [-1, -2], ...fields }))
  const readSeeds = (fields) =>
    readSamples([[writeResults('a.json', fields), writeResults('b.json', { seed: 3 })]], 'logProb').samples[0]
      .seeds

  test.each([{ seed: '7' }, { seed: ' 7 ' }, { seed: '7.0' }, { seed: '07' }, { Seed: 7 }])(
    '%j is 7',
    (fields) => expect(readSeeds(fields)).toEqual([7, 3]),
  )

  test.each([['seven'], [7.5], [true], [[7]], [{ value: 7 }]])('%j is an error', (seed) => {
    expect(() => readSeeds({ seed })).toThrow(matchError('INVALID_FIELD_VALUE', 'a.json: seed'))
  })
})
