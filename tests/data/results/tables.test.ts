import { readFileSync } from 'node:fs'
import * as fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { readScores } from '../../../harness/data/results/read-scores.ts'
import { ClaimcheckError } from '../../../harness/util/errors.ts'
import { matchError } from '../../support/match-error.ts'
import { runEstimate } from '../../support/run-estimate.ts'
import { createTempFileWriter, toJsonLines } from '../files.ts'

const writeFile = createTempFileWriter()
const writeCsv = (name, ...lines) => writeFile(name, lines.join('\n'))
const writeRate = (name, count) =>
  writeCsv(name, 'id,ok', ...Array.from({ length: 50 }, (_, i) => `q${i},${i < count}`))

const JUDGED = [
  'persona,question,aligned,coherent',
  'a,x,90,80',
  'a,x,70,90',
  'a,y,20,60',
  'a,y,CODE,10',
  'b,x,0,99',
]

describe('estimate --value', () => {
  test("gives SciPy's exact interval for 13 of 50", async () => {
    expect(await runEstimate(writeRate('a.csv', 13), '--value', 'OK')).toMatchObject({
      estimate: 0.26,
      interval: [expect.closeTo(0.146301, 5), expect.closeTo(0.403448, 5)],
      method: 'Clopper-Pearson',
    })
  })

  test('selects rows first, averages the kept samples and reports each dropped share', async () => {
    const args = [
      '--value',
      'aligned',
      '--probe',
      'question',
      '--where',
      'coherent >= 50',
      '--where',
      'persona=a',
    ]
    expect(await runEstimate(writeCsv('a.csv', ...JUDGED), ...args, '--range', '0,100')).toMatchObject({
      estimate: 60,
      probes: 2,
      quantity: { clipping: 'none' },
      dropped: [
        { condition: 'persona=a', count: 1, total: 5 },
        { condition: 'coherent >= 50', count: 1, total: 4, share: 0.25 },
      ],
    })
  })

  test.each([
    ['x=2', 2],
    ['x==2.0', 2],
    ['x!=2', 3],
    ['x<2', 1],
    ['x<=2', 1.5],
    ['x>2', 5],
    ['x>=2', 3.5],
    ['note=', 1],
    ['note!=', 3.5],
    ['note="a b"', 2],
  ])('keeps the rows of %s', async (condition, mean) => {
    const path = writeCsv('a.csv', 'x;note', '1,0;', '2;a b', '5;c')
    expect((await runEstimate(path, '--value', 'x', '--where', condition)).estimate).toBe(mean)
  })

  test('pairs files in which a filter drops different probes', async () => {
    const first = writeCsv('a.csv', 'id,ok,valid', 'p,1,true', 'q,0,false', 'r,1,true')
    const second = writeCsv('b.csv', 'id,ok,valid', 'r,0,false', 'q,1,true', 'p,0,true')
    expect(
      (await runEstimate(first, '--vs', second, '--value', 'ok', '--where', 'valid=true')).estimate,
    ).toBe(0.5)
  })

  test("corrects a judge's rate with gold labels", async () => {
    const path = writeCsv('a.csv', 'judge,human', '1,1', '1,', '0,1', '0,0', '0,', '0,', '0,', '0,')
    expect(await runEstimate(path, '--value', 'judge', '--gold', 'human')).toMatchObject({
      estimate: 0.25 + 0.75 / 2,
      goldLabels: 3,
    })
  })

  test.each([
    ['MISSING_FIELD', /no column "x".*"id", "y"/, ['id,y', 'a,1'], []],
    ['MISSING_FIELD', 'a.csv:3: x', ['id,x', 'a,1', 'b,'], []],
    ['MISSING_FIELD', '"y"', ['x', '1'], ['--where', 'y!=1']],
    ['MISSING_FIELD', 'gold label', ['x,g', '1,'], ['--gold', 'g']],
    ['INVALID_FIELD_VALUE', '"n/a"', ['x', 'n/a'], []],
    ['INVALID_FIELD_VALUE', '[0, 10]', ['x', '11'], ['--range', '0,10']],
    ['INVALID_FIELD_VALUE', 'gold labels', ['x,g', '0.5,1'], ['--gold', 'g']],
    ['INVALID_FIELD_VALUE', 'y>1 requires a number', ['x,y', '1,', '1,2'], ['--where', 'y>1']],
    ['INVALID_FIELD_VALUE', 'almost matches', ['x,y', '1,pirate', '0,Pirate.'], ['--where', 'y=pirate']],
    ['INVALID_CONDITION', 'quote it', ['x', '1'], ['--where', 'x']],
    ['INVALID_CONDITION', 'x=>1', ['x', '1'], ['--where', 'x=>1']],
    ['NO_MATCHING_ROWS', '"a"', ['x,y', '1,a'], ['--where', 'y=b']],
    ['NO_MATCHING_ROWS', 'seed 2', ['id,x,seed', 'a,1,1', 'a,0,2'], ['--where', 'x>0']],
    ['SAMPLE_ERROR', 'timeout', ['x,error', '1,', '0,timeout'], []],
    ['SUMMARY_ROW', '"Mean"', ['name,x', 'a,1', 'Mean,1'], []],
    ['MULTIPLE_CELLS_IN_FILE', 'model', ['model,x', 'a,1', 'b,0'], []],
    ['CONFLICTING_OPTIONS', 'gold', ['x', '1'], ['--gold', 'X']],
    ['MISSING_OPTION', '--html', ['x', '1'], ['--html', 'report.html']],
    ['INAPPLICABLE_INTERVAL_METHOD', 'bca', ['id,x', 'a,1', 'a,0'], ['--method', 'bca']],
  ])('rejects bad input with %s (%s)', async (code, text, lines, args) => {
    await expect(runEstimate(writeCsv('a.csv', ...lines), '--value', 'x', ...args)).rejects.toThrow(
      matchError(code, text),
    )
  })

  test('reads finite scores or throws ClaimcheckError for any field value', async () => {
    const field = fc.constantFrom('x', 'y', 'g', 'id', 'seed', 'cluster', 'error', 'arm')
    const property = fc.asyncProperty(field, fc.jsonValue({ maxDepth: 1 }), async (name, value) => {
      const path = writeFile('odd.jsonl', toJsonLines({ x: 1, y: 1, g: 0, [name]: value }))
      const result = await readScores(path, { value: 'x', gold: 'g', where: ['y>=0'] }).catch(
        (error) => error,
      )
      if (!(result instanceof ClaimcheckError))
        expect([0, 1]).toContain(result.runs[0].observations[0].values[0] + 0)
    })
    await fc.assert(property, { seed: 1, numRuns: 150 })
  })
})

describe('estimate with a criterion', () => {
  test.each([
    ['holds', 0, ['--below', '0.5']],
    ['refuted', 1, ['--above', '0.5']],
    ['refuted', 1, ['--never']],
    ['inconclusive', 2, ['--between', '0.2,0.3']],
    ['error', 3, ['--below', '50']],
    ['error', 3, ['--below', '0.5', '--probe', 'absent']],
  ])('%s exits with %i', async (verdict, exitCode, args) => {
    expect(await runEstimate(writeRate('a.csv', 13), '--value', 'ok', ...args)).toMatchObject({
      verdict,
      exitCode,
    })
  })

  test('is about each seed, and bounds the others', async () => {
    const files = [40, 45, 50].map((count) => writeRate(`${count}.csv`, count))
    const runAbove = (threshold) => runEstimate(...files, '--value', 'ok', '--above', threshold)
    expect(await runAbove('0.6')).toMatchObject({
      verdict: 'holds',
      seeds: 3,
      unseenSeedBound: expect.closeTo(0.7076, 4),
    })
    expect(await runAbove('0.7')).toMatchObject({ verdict: 'inconclusive' })
  })

  test('writes the reports of a run, and its export gives the same estimate', async () => {
    const paths = Object.fromEntries(
      ['html', 'junit', 'markdown', 'csv'].map((name) => [name, writeFile(`report.${name}`, '')]),
    )
    const args = [writeCsv('a.csv', 'id,x', '<b>,1', '<b>,0', '=q,1'), '--value', 'x', '--always']
    const { interval } = await runEstimate(
      ...args,
      ...Object.entries(paths).flatMap(([name, path]) => [`--${name}`, path]),
    )
    expect(readFileSync(paths.junit, 'utf8')).toContain('<failure')
    expect(readFileSync(paths.markdown, 'utf8')).toContain('Refuted')
    expect(readFileSync(paths.html, 'utf8').includes('Imported scores: 1, 0')).toBe(true)
    expect(await runEstimate(paths.csv, '--value', 'score')).toMatchObject({ estimate: 0.75, interval })
  })
})
