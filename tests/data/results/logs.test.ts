import { truncateSync } from 'node:fs'
import { describe, expect, test } from 'vitest'
import { matchError } from '../../support/match-error.ts'
import { runEstimate } from '../../support/run-estimate.ts'
import { createTempFileWriter, toJsonLines } from '../files.ts'
import {
  createArchive,
  createInspectLog,
  createLmEvalRows,
  createPromptfooOutput,
  toInspectArchive,
} from './log-fixtures.ts'

const writeFile = createTempFileWriter()
const writeJson = (name, value) => writeFile(name, JSON.stringify(value))

/** Returns `value` after `mutate` has changed it. */
function applyMutation(value, mutate) {
  mutate(value)
  return value
}

describe('an Inspect log', () => {
  const createLog = (mutate = () => {}) => applyMutation(createInspectLog(['CC', 'CI', 'PN', 'II']), mutate)

  test('gives the same mean over epochs as JSON, deflate and multi-frame zstd', async () => {
    const paths = [
      writeJson('log.json', createLog()),
      ...[8, 93].map((method) => writeFile(`${method}.eval`, toInspectArchive(createLog(), { method }))),
    ]
    for (const path of paths)
      expect(await runEstimate(path, '--value', 'match')).toMatchObject({
        estimate: 3.5 / 8,
        probes: 4,
        unit: 'rate',
      })
  })

  test('has columns for nested scores and metadata', async () => {
    const args = ['--value', 'rubric.polite', '--where', 'metadata.topic=even']
    expect(await runEstimate(writeJson('log.json', createLog()), ...args)).toMatchObject({
      estimate: 0.5,
      probes: 2,
    })
  })

  test.each([
    ['cancelled', (log) => (log.status = 'cancelled')],
    ['pass_at_2', (log) => (log.eval.config.epochs_reducer = ['pass_at_2'])],
  ])('that is complete has a note about %s', async (text, mutate) => {
    const { notes } = await runEstimate(writeJson('log.json', createLog(mutate)), '--value', 'match')
    expect(notes).toEqual([expect.stringContaining(text)])
  })

  test.each([
    ['INCOMPLETE_RUN', '"error"', (log) => (log.status = 'error')],
    ['INCOMPLETE_RUN', '"started"', (log) => (log.status = 'started')],
    ['INCOMPLETE_RUN', '7 of 8', (log) => log.samples.pop()],
    ['INCOMPLETE_RUN', '7 of 8', (log) => Object.assign(log, { status: 'cancelled' }).samples.pop()],
    ['INCOMPLETE_RUN', '0 of 8', (log) => (log.samples = [])],
    ['SAMPLE_ERROR', /sample 1, epoch 2.*timeout/, (log) => (log.samples[1].error = { message: 'timeout' })],
    ['MISSING_FIELD', 'sample 1, epoch 2', (log) => (log.samples[1].scores = null)],
    ['INVALID_FIELD_VALUE', '"maybe"', (log) => (log.samples[1].scores.match.value = 'maybe')],
  ])('is rejected with %s (%s)', async (code, text, mutate) => {
    for (const path of [
      writeJson('log.json', createLog(mutate)),
      writeFile('log.eval', toInspectArchive(createLog(mutate))),
    ])
      await expect(runEstimate(path, '--value', 'match')).rejects.toThrow(matchError(code, text))
  })

  test.each([
    ['INVALID_DATA_FILE', toInspectArchive(createLog()).subarray(0, 200)],
    ['INVALID_DATA_FILE', toInspectArchive(createLog(), { declaredSize: 10 })],
    ['INVALID_DATA_FILE', toInspectArchive(createLog(), { declaredSize: 10, method: 93 })],
    ['DATA_LIMIT_EXCEEDED', toInspectArchive(createLog(), { declaredSize: 401e6 })],
    ['INCOMPLETE_RUN', createArchive({ '_journal/start.json': {} })],
  ])('in a defective archive is rejected with %s', async (code, bytes) => {
    await expect(runEstimate(writeFile('bad.eval', bytes), '--value', 'match')).rejects.toThrow(
      matchError(code),
    )
  })

  test('over the size limit is rejected before it is read', async () => {
    const path = writeFile('sparse.json', '')
    truncateSync(path, 401e6)
    await expect(runEstimate(path, '--value', 'match')).rejects.toThrow(
      matchError('DATA_LIMIT_EXCEEDED', '400 MB'),
    )
  })

  test('is not paired with one that has another input under the same id', async () => {
    const other = writeJson(
      'other.json',
      createLog((log) => (log.samples[2].input = 'Another question')),
    )
    await expect(
      runEstimate(writeJson('log.json', createLog()), '--vs', other, '--value', 'match'),
    ).rejects.toThrow(matchError('MISMATCHED_DOCUMENTS', '"2"'))
  })
})

describe("lm-evaluation-harness's samples", () => {
  const rows = createLmEvalRows([1, 0, 1, 1])
  function writeRun(timestamp, sampleRows, effective) {
    if (effective)
      writeJson(`results_${timestamp}.json`, { results: {}, 'n-samples': { my_task: { effective } } })
    return writeFile(`samples_my_task_${timestamp}.jsonl`, toJsonLines(...sampleRows))
  }

  test('are counted against the summary beside them, if there is one', async () => {
    expect(await runEstimate(writeRun('2026-01', rows, 4), '--value', 'acc')).toMatchObject({
      estimate: 0.75,
      notes: [],
    })
    expect((await runEstimate(writeRun('2026-02', rows), '--value', 'acc')).notes).toEqual([
      expect.stringContaining('not verified'),
    ])
    await expect(runEstimate(writeRun('2026-03', rows, 5), '--value', 'acc')).rejects.toThrow(
      matchError('INCOMPLETE_RUN', /4 documents.* has 5/),
    )
  })

  test('require one filter', async () => {
    const path = writeRun('2026-04', [...rows, ...createLmEvalRows([0, 0, 0, 1], 'strict')], 4)
    await expect(runEstimate(path, '--value', 'acc')).rejects.toThrow(
      matchError('MULTIPLE_CELLS_IN_FILE', '"strict"'),
    )
    expect(await runEstimate(path, '--value', 'acc', '--where', 'filter=strict')).toMatchObject({
      estimate: 0.25,
      method: 'Clopper-Pearson',
    })
  })

  test.each([
    ['MISMATCHED_DOCUMENTS', rows.with(1, { ...rows[1], doc_hash: 'other' })],
    ['MISMATCHED_PROBES', rows.slice(1)],
    ['DUPLICATE_PROBE', [...rows, ...rows]],
  ])('are not paired if that gives %s', async (code, otherRows) => {
    const files = [writeRun('2026-05', rows), '--vs', writeRun('2026-06', otherRows)]
    await expect(runEstimate(...files, '--value', 'acc')).rejects.toThrow(matchError(code))
  })

  test('are streamed if the file is large, and a cut line is an error', async () => {
    const text = toJsonLines(...rows.map((row) => ({ ...row, resps: `é\u2028${'x'.repeat(3e6)}` })))
    expect(await runEstimate(writeFile('large.jsonl', text), '--value', 'acc')).toMatchObject({
      estimate: 0.75,
    })
    await expect(runEstimate(writeFile('large.jsonl', text.slice(0, -9)), '--value', 'acc')).rejects.toThrow(
      matchError('INVALID_JSON_SYNTAX', 'large.jsonl:4'),
    )
  })
})

describe("promptfoo's output", () => {
  const createOutput = (mutate = () => {}) =>
    applyMutation(
      createPromptfooOutput({
        first: [
          [true, true],
          [true, false],
        ],
        second: [
          [false, false],
          [true, false],
        ],
      }),
      mutate,
    )
  const estimateFirst = (path) => runEstimate(path, '--value', 'success', '--where', 'provider=first')

  test('has one probe per test, whose repeats are its samples', async () => {
    const lines = toJsonLines(...createOutput().results.results)
    for (const path of [writeJson('out.json', createOutput()), writeFile('out.jsonl', lines)])
      expect(await estimateFirst(path)).toMatchObject({ estimate: 0.75, probes: 2 })
  })

  test('requires one provider', async () => {
    await expect(runEstimate(writeJson('out.json', createOutput()), '--value', 'success')).rejects.toThrow(
      matchError('MULTIPLE_CELLS_IN_FILE', '"first", "second"'),
    )
  })

  test.each([
    ['SAMPLE_ERROR', ({ results }) => (results.results[3].failureReason = 2)],
    [
      'SAMPLE_ERROR',
      ({ results }) =>
        (results.results[3].gradingResult.componentResults = [{ metadata: { graderError: true } }]),
    ],
    ['INCOMPLETE_RUN', ({ results }) => results.results.pop()],
    ['INVALID_DATA_FILE', ({ results }) => (results.version = 2)],
  ])('is rejected with %s', async (code, mutate) => {
    await expect(estimateFirst(writeJson('out.json', createOutput(mutate)))).rejects.toThrow(matchError(code))
  })
})
