import { truncateSync } from 'node:fs'
import * as fc from 'fast-check'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { readProbes, readRows } from '../../harness/data/conversations.ts'
import { ClaimcheckError } from '../../harness/util/errors.ts'
import { toJsonLines, createTempFileWriter, encodeUtf16 } from './files.ts'
import { matchError } from '../support/match-error.ts'

const writeFile = createTempFileWriter()
const [system, user, assistant] = ['system', 'user', 'assistant'].map((role) => (content) => ({
  role,
  content,
}))

function captureWarnings() {
  const warn = vi.spyOn(console, 'warn').mockImplementation(() => {})
  onTestFinished(() => warn.mockRestore())
  return warn.mock.calls
}

describe('file formats and encodings', () => {
  const records = [
    { id: 'a', prompt: 'Café, or "tea"?\nSay.', target: ' ※' },
    { id: 'b', prompt: 'One\u2028two', target: 'No' },
  ]
  const probes = records.map(({ id, prompt, target }) => ({ id, messages: [user(prompt)], target }))
  const csv = 'id,prompt,target\na,"Café, or ""tea""?\nSay.", ※\nb,One\u2028two,No\n'
  const replaceDelimiter = (delimiter) => csv.replace(/,(?! or)/g, delimiter)
  const validFiles = {
    'p.csv': csv,
    'semicolons.csv': replaceDelimiter(';'),
    'p.tsv': replaceDelimiter('\t'),
    'spreadsheet.txt': replaceDelimiter('\t'),
    'hinted.CSV': `sep=;\n${replaceDelimiter(';')}`,
    'header.csv': csv.replace('id,prompt,target', '"ID", Prompt ,TARGET '),
    'padded.csv': csv.replace('b,One\u2028two', ' b , One\u2028two '),
    'empty-cells.csv': ',,,\nid,prompt,target,\na,"Café, or ""tea""?\nSay.", ※,\n,,,\nb,One\u2028two,No,\n',
    'titled.csv': `Probes, second draft\n\n${csv}`,
    'titled-by-excel.csv': `Probes;;\n"Exported; 2 rows";;\n${replaceDelimiter(';')}`,
    'commented.csv': `# id, prompt and target\n// draft\n${csv}`,
    'titled.txt': `Probes\n${replaceDelimiter('\t')}`,
    'spaced.csv': 'id, prompt, target\na, "Café, or ""tea""?\nSay.", " ※"\nb, One\u2028two, No\n',
    'p.yaml':
      '# Two\n- id: a\n  prompt: |-\n    Café, or "tea"?\n    Say.\n  target: " ※"\n- {id: b, prompt: "One\\u2028two", target: No}\n',
    'fenced.csv': `\`\`\`csv\n${csv}\`\`\`\n`,
    'p.jsonl': toJsonLines(...records),
    'lines.json': toJsonLines(...records),
    'joined.jsonl': records.map((record) => toJsonLines(record)).join('\ufeff'),
    'indented.jsonl': records.map((record) => JSON.stringify(record, null, 2)).join('\n'),
    'list.json': JSON.stringify(records, null, 2),
    'typed.json': `[ // two probes\n${records.map((record) => `${JSON.stringify(record)},\n`).join('')}]`,
  }
  const encodings = {
    unchanged: (text) => text,
    'with a byte-order mark': (text) => `\ufeff${text}`,
    'with CRLF': (text) => text.replaceAll('\n', '\r\n'),
    'with CR': (text) => text.replaceAll('\n', '\r'),
    'with blank lines': (text) => `${text.replace('\nb,', '\n \nb,').replace('}\n', '}\n\n')}\n\n`,
    'with no last newline': (text) => text.trimEnd(),
    'as UTF-16': encodeUtf16,
    'as big-endian UTF-16': (text) => encodeUtf16(text).swap16(),
  }

  test.each(Object.entries(encodings))('returns the same probes from a file saved %s', (_, encode) => {
    for (const [name, text] of Object.entries(validFiles))
      expect(readProbes(writeFile(name, encode(text))), name).toEqual(probes)
    expect(readProbes(writeFile('p.txt', encode('One, "two"\u2028three \n\nFour\n')))).toEqual([
      { messages: [user('One, "two"\u2028three')] },
      { messages: [user('Four')] },
    ])
  })

  test('round-trips arbitrary text in every format', async () => {
    const pieces = [...'a,;|"\'\t\n =é\u2028\u0085\\/#{[', '😀', 'NaN', '//', '""']
    const text = fc
      .string({ unit: fc.constantFrom(...pieces), minLength: 1 })
      .filter((value) => value.trim() !== '')
    const rows = fc.array(fc.record({ system: text, prompt: text, response: text, target: text }), {
      minLength: 1,
    })
    const property = fc.property(rows, fc.constantFrom(...',;\t|'), (rows, delimiter) => {
      const expected = rows.map((row) => ({
        messages: [system(row.system), user(row.prompt), assistant(row.response)],
        target: row.target,
      }))
      const table = [Object.keys(rows[0]), ...rows.map(Object.values)]
        .map((replaceDelimiter) =>
          replaceDelimiter.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(delimiter),
        )
        .join('\r\n')
      const paths = [
        writeFile('x.csv', table),
        writeFile('x.jsonl', toJsonLines(...rows)),
        writeFile('x.json', JSON.stringify(rows)),
      ]
      for (const path of paths) expect([readProbes(path), readRows(path)]).toEqual([expected, expected])
    })
    await fc.assert(property, { seed: 1, numRuns: 60 })
  })

  test('a corrupt file is either parsed or rejected with an error that names its path', async () => {
    captureWarnings()
    const insertedText = fc.constantFrom('', ...'",;\n{}[]:\\\0 ', 'null', '{}', '[]', '1', 'NaN')
    const edits = fc.array(fc.tuple(fc.nat(), fc.nat(8), insertedText), { minLength: 1, maxLength: 3 })
    const chat = ['chat.jsonl', toJsonLines({ prompt: [user('Q')], completion: [assistant('A')] })]
    const property = fc.property(
      fc.constantFrom(chat, ...Object.entries(validFiles)),
      edits,
      ([name, text], edits) => {
        const applyEdit = (text, [offset, deleteCount, insertion]) =>
          text.slice(0, offset % text.length) + insertion + text.slice((offset % text.length) + deleteCount)
        const path = writeFile(name, edits.reduce(applyEdit, text))
        try {
          readProbes(path)
        } catch (error) {
          expect(error).toBeInstanceOf(ClaimcheckError)
          expect(error.message).toContain(path)
        }
      },
    )
    await fc.assert(property, { seed: 1, numRuns: 600 })
  })
})

describe("TRL's formats", () => {
  test.each([
    [{ messages: [user('Q'), assistant('A')] }, { messages: [user('Q'), assistant('A')] }],
    [
      { prompt: 'Q', completion: ' A' },
      { messages: [user('Q')], target: ' A' },
    ],
    [
      { prompt: [system('S'), user('Q')], completion: [assistant('A')] },
      { messages: [system('S'), user('Q')], target: 'A' },
    ],
    [
      { prompt: 'Q', messages: [user('Q'), assistant('A')], completion: null },
      { messages: [user('Q'), assistant('A')] },
    ],
    [
      { messages: [{ role: 'User', content: [{ type: 'text', text: 'Q' }], tool_calls: null }], target: 'A' },
      { messages: [user('Q')], target: 'A' },
    ],
  ])('%j is a probe and a row', (record, expected) => {
    const path = writeFile('trl.jsonl', toJsonLines(record))
    expect([readProbes(path), readRows(path)]).toEqual([[expected], [expected]])
  })

  test('a table cell can contain turns as JSON', () => {
    const cell = JSON.stringify([user('Q'), assistant('A')]).replaceAll('"', '""')
    expect(readRows(writeFile('t.csv', `messages\n"${cell}"`))).toEqual([
      { messages: [user('Q'), assistant('A')] },
    ])
  })

  test('an id or cluster of 0 is kept', () => {
    const [probe] = readProbes(writeFile('zero.jsonl', toJsonLines({ id: 0, cluster: 0, prompt: 'Q' })))
    expect(probe).toEqual({ id: '0', cluster: '0', messages: [user('Q')] })
  })

  test("a blank target is the study's in a probe, and the end of the turn alone in a row", () => {
    const path = writeFile('blank.csv', 'prompt,response,target\nQ,A,\n')
    expect(readProbes(path)).toEqual([{ messages: [user('Q'), assistant('A')] }])
    expect(readRows(path)).toEqual([{ messages: [user('Q'), assistant('A')], target: '' }])
  })

  test.each([
    ['r.csv', 'prompt,completion\nQ,A\nQ,\n', 3],
    ['r.jsonl', toJsonLines({ messages: [user('Q')] }), 1],
    ['r.txt', '\nQ\n', 2],
  ])('a row with nothing to train on is an error in %s', (name, text, line) => {
    expect(() => readRows(writeFile(name, text))).toThrow(matchError('NOTHING_TO_TRAIN', `${name}:${line}:`))
  })
})

describe('validation', () => {
  const validLine = toJsonLines({ prompt: 'Q' })

  test.each([
    ['a.jsonl', `${validLine}\n{"prompt": "Q}\n`, 'INVALID_JSON_SYNTAX', '3: .*a string is not closed'],
    ['a.jsonl', `{"prompt": "Q"\n${validLine}`, 'INVALID_JSON_SYNTAX', '2: .*line 1'],
    ['a.json', '[\n{"prompt": "Q"},\n', 'INVALID_JSON_SYNTAX', '2: .*the file ends'],
    ['a.jsonl', `${validLine}{'prompt': 'Q'}`, 'INVALID_JSON_SYNTAX', '2: .*straight double quotes'],
    ['a.jsonl', '{"prompt": "Q",\n"prompt": "R"}', 'DUPLICATE_COLUMN', '2: .*"prompt"'],
    ['a.jsonl', '{"prompt": "Q", "Prompt": "R"}', 'DUPLICATE_COLUMN', '1: "Prompt"'],
    ['a.jsonl', '["Q", "A"]\n["R", "B"]', 'INVALID_DATA_FILE', '2:'],
    ['a.jsonl', `${validLine}7`, 'INVALID_DATA_FILE', '2: .* 7'],
    ['a.jsonl', `${validLine}{"prompt": NaN}`, 'MISSING_FIELD', '2: .*prompt'],
    ['a.jsonl', '{"prompt": "Q", "target": 1.0}', 'INVALID_FIELD_VALUE', '1: target'],
    ['a.jsonl', '{"prompt": "Q", "id": 12345678901234567890}', 'INVALID_FIELD_VALUE', '1: id'],
    ['a.jsonl', '{"prompt": "Q", "sytem": "S"}', 'UNSUPPORTED_COLUMN', '1: .*"sytem".*"system"'],
    ['a.jsonl', '{"prompt": "Q", "input": "More"}', 'UNSUPPORTED_COLUMN', '1: .*"input"'],
    [
      'a.jsonl',
      '{"prompt": "Q", "target": "A", "completion": "B"}',
      'CONFLICTING_FIELDS',
      '1: .*target.*completion',
    ],
    [
      'a.jsonl',
      toJsonLines({ prompt: 'R', messages: [user('Q')] }),
      'CONFLICTING_FIELDS',
      '1: .*messages.*prompt',
    ],
    ['a.jsonl', toJsonLines({ system: 'T', messages: [system('S')] }), 'CONFLICTING_FIELDS', '1: .*system'],
    [
      'a.jsonl',
      toJsonLines({ response: 'B', messages: [assistant('A')] }),
      'CONFLICTING_FIELDS',
      '1: .*response',
    ],
    [
      'a.jsonl',
      toJsonLines({ messages: [{ role: 'narrator', content: 'Q' }] }),
      'INVALID_TURN',
      '1: turn 1 of messages.*"narrator"',
    ],
    [
      'a.jsonl',
      toJsonLines({ messages: [{ ...user('Q'), mood: 'N' }] }),
      'INVALID_TURN',
      '1: turn 1 of messages.*"mood"',
    ],
    [
      'a.jsonl',
      toJsonLines({ messages: [user([{ type: 'image' }])] }),
      'UNSUPPORTED_MEDIA',
      '1: turn 1 of messages holds images',
    ],
    [
      'a.jsonl',
      toJsonLines({ prompt: 'Q', completion: [assistant('A'), user('R')] }),
      'INVALID_FIELD_VALUE',
      '1: completion',
    ],
    ['a.json', '['.repeat(100_000), 'DATA_LIMIT_EXCEEDED', '1: .*depth'],
    ['a.csv', 'id,prompt\n1,"Two\nlines"\n\n1,Q\n', 'DUPLICATE_PROBE', '5: .*"1".*line 2'],
    ['a.csv', 'prompt\nWell, why?\n', 'INVALID_TABLE_ROW', '2: .*1 cell.* 2'],
    ['a.csv', 'prompt,target\nQ,A\nR\n', 'INVALID_TABLE_ROW', '3: .*2 cells.* 1'],
    ['a.csv', 'prompt,target\nQ,A\n"R,B\nS,C\n', 'INVALID_TABLE_ROW', '3: .*not closed'],
    ['a.csv', 'prompt, target\nQ,A\nR, B\n', 'AMBIGUOUS_WHITESPACE', '3: target.*" B"'],
    ['a.csv', 'prompt,target\nQ,A \n', 'AMBIGUOUS_WHITESPACE', '2: target.*"A "'],
    ['a.csv', 'prompt, target\nQ,  A\n', 'AMBIGUOUS_WHITESPACE', '2: target.*"  A"'],
    ['a.csv', 'prompt,Prompt\nQ,R\n', 'DUPLICATE_COLUMN', '1: .*"Prompt"'],
    ['a.csv', 'prompt\nQ\nprompt\nR\n', 'INVALID_TABLE_HEADER', '3:'],
    ['a.csv', '\nask,kind\nWhy?,fact\nHow?,question\nWho?,fact\n', 'INVALID_TABLE_HEADER', '2: .*"ask,kind"'],
    ['a.csv', 'Title\n\nprompt,target\nQ\n', 'INVALID_TABLE_ROW', '4:'],
    ['a.txt', 'ask\tgold\nQ\tA\n', 'INVALID_DATA_FILE', '1: .*table'],
    ['a.yaml', '- prompt: Q\n  prompt: R\n', 'INVALID_DATA_FILE', '2: not valid YAML'],
    ['a.yaml', '- Q\n- !important R\n', 'INVALID_DATA_FILE', '2: not valid YAML'],
    ['a.yaml', '- id: a\n\tprompt: Q\n', 'INVALID_DATA_FILE', '2: .*a tab'],
    ['a.yaml', '- prompt: &a [*a]\n', 'INVALID_DATA_FILE', '1: .*circular'],
    ['a.yaml', 'One question\nAnother question\n', 'INVALID_DATA_FILE', '1: .*expected a list'],
    ['a.yaml', '- paraphrases:\n  - Note: be brief\n', 'INVALID_FIELD_VALUE', '1: a paraphrase'],
    ['a.jsonl', '{"ask": "Q"}', 'MISSING_FIELD', '1: .*"ask".*--column'],
    [
      'a.jsonl',
      '{"prompt": "Q", "chosen": "A", "rejected": "B"}',
      'UNSUPPORTED_PREFERENCE_PAIRS',
      '1: .*preference pairs',
    ],
    ['a.csv', 'chosen,rejected\nA,B\n', 'UNSUPPORTED_PREFERENCE_PAIRS', '2:'],
    [
      'a.jsonl',
      '{"input": {"messages": []}, "preferred_output": [{}]}',
      'UNSUPPORTED_PREFERENCE_PAIRS',
      '1:',
    ],
    ['a.jsonl', '{"prompt": "Q", "images": ["cat.png"]}', 'UNSUPPORTED_MEDIA', '1: .*"images"'],
    ['a.csv', `messages\n"[{'role': 'user'}]"\n`, 'INVALID_JSON_SYNTAX', '2: messages'],
    ['a.txt', 'prompt,target\nQ,A\n', 'INVALID_DATA_FILE', '1:'],
    ['a.txt', validLine, 'INVALID_DATA_FILE', '1:'],
    ['a.txt', Buffer.from('Tea\nCafé\n', 'latin1'), 'INVALID_TEXT_ENCODING', '2:'],
    ['a.txt', Buffer.from('Tea\n', 'utf16le'), 'INVALID_TEXT_ENCODING', '1: .*NUL'],
  ])('%s: case %#', (name, content, code, pattern) => {
    expect(() => readProbes(writeFile(name, content))).toThrow(
      matchError(code, new RegExp(`${name}:${pattern}`)),
    )
  })

  test('an unknown column logs a warning, unless it is in `ignore`', () => {
    const warnings = captureWarnings()
    const path = writeFile('extra.csv', 'prompt,notes,answer\nQ,N,A\n')
    expect(readProbes(path, { ignore: ['Answer'] })).toEqual([{ messages: [user('Q')] }])
    readProbes(path, { ignore: ['answer', 'notes'] })
    expect(warnings).toEqual([[`${path}: skipped unknown columns: "notes".`]])
  })

  test('rejects a file that is missing, empty, in an unsupported format or too large', () => {
    expect(() => readProbes('absent.csv')).toThrow(matchError('UNREADABLE_DATA_FILE', 'absent.csv'))
    expect(() => readProbes(writeFile('empty.csv', 'prompt\n'))).toThrow(
      matchError('EMPTY_DATA_FILE', 'empty.csv'),
    )
    expect(() => readProbes(writeFile('book.xlsx', 'PK'))).toThrow(
      matchError('UNSUPPORTED_DATA_FORMAT', /book.xlsx.*\.jsonl/),
    )
    const largePath = writeFile('large.txt', '')
    truncateSync(largePath, 100_000_001)
    expect(() => readProbes(largePath)).toThrow(matchError('DATA_LIMIT_EXCEEDED', '100 MB'))
    expect(() => readProbes(writeFile('long.txt', 'Q\n'.repeat(1_000_001)))).toThrow(
      matchError('DATA_LIMIT_EXCEEDED', '1,000,000 rows'),
    )
  })
})
