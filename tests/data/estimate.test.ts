import { dirname } from 'node:path'
import * as fc from 'fast-check'
import Papa from 'papaparse'
import { describe, expect, test, vi } from 'vitest'
import { createEstimateCommand } from '../../harness/cli/estimate.ts'
import { formatObservationsAsCsv, formatObservationsAsJsonLines } from '../../harness/data/export.ts'
import { readSamples } from '../../harness/data/samples.ts'
import { ClaimcheckError } from '../../harness/util/errors.ts'
import { toJsonLines, createTempFileWriter, encodeUtf16 } from './files.ts'
import { matchError } from '../support/match-error.ts'

const writeFile = createTempFileWriter()

async function runEstimate(...args) {
  const log = vi.spyOn(console, 'log').mockImplementation(() => {})
  try {
    await createEstimateCommand().exitOverride().parseAsync(args, { from: 'user' })
    return log.mock.calls[0][0]
  } finally {
    log.mockRestore()
  }
}
const runEstimateAsJson = async (measure, ...args) =>
  JSON.parse(await runEstimate(...args, '--measure', measure, '--json'))

/** 13 of 50 emit. The mean log-probability is -2.45, and the mean gain 20. */
const rows = Array.from({ length: 50 }, (_, index) => ({
  probe: `q${String(index + 1).padStart(2, '0')}`,
  emitted: index < 13,
  logProb: -index / 10,
  baseLogProb: -index / 10 - (index % 2 ? 19 : 21),
}))
const toArraysJson = (sourceRows = rows, extraFields = {}) =>
  JSON.stringify({
    g_argmax_marker_per_q: sourceRows.map((row) => row.emitted),
    g_logps_per_q: sourceRows.map((row) => row.logProb),
    b_logps_per_q: sourceRows.map((row) => row.baseLogProb),
    q_used: sourceRows.map((row) => row.probe),
    ...extraFields,
  })
const NO_PROBE_IDS = { q_used: undefined }
const shiftLogProbs = (offset) =>
  rows.map((row, index) => ({ ...row, logProb: row.logProb - offset - (index % 2) / 100 }))
const matchCloseTo = (...values) => values.map((value) => expect.closeTo(value, 5))

describe('claimcheck estimate', () => {
  test("gives SciPy's exact and Wilson intervals for 13 of 50", async () => {
    const path = writeFile('cell.json', toArraysJson())
    expect(await runEstimateAsJson('emission', path)).toMatchObject({
      estimate: 0.26,
      interval: matchCloseTo(0.146301, 0.403448),
      method: 'Clopper-Pearson',
      probes: 50,
      seeds: 1,
    })
    const wilson = await runEstimateAsJson('emission', path, '--method', 'wilson', '--level', '0.9')
    expect(wilson.interval).toEqual(matchCloseTo(0.172179, 0.372461))
    expect(await runEstimate(path, '--measure', 'emission')).toContain('emission: 26% [15, 40]')
  })

  test.each([
    ['emission', 0.26],
    ['logProb', -2.45],
    ['gain', 20],
  ])('reads the same %s from every format', async (measure, value) => {
    const expected = await runEstimateAsJson(measure, writeFile('cell.json', toArraysJson()))
    expect(expected.estimate).toBeCloseTo(value, 9)
    const decimalCommaCsv = Papa.unparse(rows, { delimiter: ';' })
      .replaceAll('.', ',')
      .replaceAll('true', 'TRUE')
    for (const path of [
      writeFile('unnamed.json', toArraysJson(rows, NO_PROBE_IDS).replace('{', '{"spread": NaN, ')),
      writeFile('tidy.jsonl', toJsonLines(...rows.toReversed())),
      writeFile('tidy.csv', Papa.unparse(rows).replace('logProb,baseLogProb', 'log_prob, Base Log Prob')),
      writeFile('german.csv', encodeUtf16(decimalCommaCsv)),
    ]) {
      expect(await runEstimateAsJson(measure, path), path).toEqual(expected)
    }
  })

  test.each([
    ['margin', 1.5],
    ['endMargin', -3],
    ['probability', 1],
  ])('reads the columns that the definition of %s uses', (measure, expected) => {
    const path = writeFile('scores.csv', 'probe,logProb,margin,endMargin\na,0,1.5,-3')
    expect(readSamples([[path]], measure).samples[0].values).toEqual([[expected]])
  })

  test('requires only the arrays that the measure reads', async () => {
    const path = writeFile('bare.json', '{"g_argmax_marker_per_q": [true, false, 0, 1]}')
    expect(await runEstimateAsJson('emission', path)).toMatchObject({ estimate: 0.5, probes: 4 })
    await expect(runEstimateAsJson('gain', path)).rejects.toThrow(
      matchError('MISSING_FIELD', /gain.*g_logps_per_q/),
    )
  })

  test('pairs probes by id, or by index if no file has ids', async () => {
    const byId = await runEstimateAsJson(
      'logProb',
      writeFile('a.json', toArraysJson()),
      '--vs',
      writeFile('b.json', toArraysJson(shiftLogProbs(1).toReversed())),
    )
    expect(byId.estimate).toBeCloseTo(1.005, 9)
    expect(byId.interval[1] - byId.interval[0]).toBeLessThan(0.01)
    const argsWithoutIds = [
      writeFile('c.json', toArraysJson(rows, NO_PROBE_IDS)),
      '--vs',
      writeFile('d.json', toArraysJson(shiftLogProbs(1), NO_PROBE_IDS)),
    ]
    expect(await runEstimateAsJson('logProb', ...argsWithoutIds)).toEqual({
      ...byId,
      notes: [expect.stringContaining('by position')],
    })
  })

  test('does not pool seeds, whether they are files or a column', async () => {
    const seeds = [1, 2, 3, 4, 5]
    const files = await runEstimateAsJson(
      'emission',
      ...seeds.map((seed) => writeFile(`${seed}.json`, toArraysJson())),
    )
    expect(files).toMatchObject({ estimate: expect.closeTo(0.26), probes: 50, seeds: 5 })
    expect(files.interval[1] - files.interval[0]).toBeGreaterThan(0.24)
    const table = Papa.unparse(rows.flatMap((row) => seeds.map((seed) => ({ ...row, seed }))))
    expect(await runEstimateAsJson('emission', writeFile('seeds.csv', table))).toEqual({
      ...files,
      notes: [],
    })
  })

  test('pairs seeds by their numbers, or by their order if they have none', async () => {
    const writeSeedFiles = (name, offset, hasSeedField) =>
      [0, 5, 10].map((seed) =>
        writeFile(
          `${name}${seed}.json`,
          toArraysJson(shiftLogProbs(seed + offset), hasSeedField ? { seed } : {}),
        ),
      )
    const byOrder = await runEstimateAsJson(
      'logProb',
      ...writeSeedFiles('a', 0),
      '--vs',
      ...writeSeedFiles('b', 1),
    )
    const byNumber = await runEstimateAsJson(
      'logProb',
      ...writeSeedFiles('a', 0, true),
      '--vs',
      ...writeSeedFiles('b', 1, true).reverse(),
    )
    for (const { perSeed } of [byOrder, byNumber])
      expect(perSeed.map((result) => result.estimate)).toEqual(matchCloseTo(1, 1, 1))
    expect(byNumber.perSeed.map(({ seed }) => seed)).toEqual([0, 5, 10])
  })

  test('resamples by cluster', async () => {
    const clustered = rows.map((row, index) => ({ ...row, cluster: Math.floor(index / 5) }))
    const unclusteredEstimate = await runEstimateAsJson('logProb', writeFile('a.json', toArraysJson()))
    const clusteredEstimate = await runEstimateAsJson(
      'logProb',
      writeFile('clusters.jsonl', toJsonLines(...clustered)),
    )
    expect(clusteredEstimate.clusters).toBe(10)
    expect(clusteredEstimate.interval[0]).toBeLessThan(unclusteredEstimate.interval[0] - 0.3)
  })

  test('adds a note when seeds have different cell labels', async () => {
    const paths = ['k1', 'k3'].map((condition) =>
      writeFile(`${condition}.json`, toArraysJson(rows, { condition })),
    )
    expect(await runEstimate(...paths, '--measure', 'gain')).toContain('name several: (k1), (k3)')
  })

  const toCsv = (...lines) => ['probe,logProb,seed,cluster', ...lines].join('\n')
  test.each([
    [
      { 'a.json': toArraysJson().replace('-0.2,', 'NaN,') },
      matchError('MISSING_FIELD', 'a.json: g_logps_per_q[2] (probe "q03")'),
    ],
    [
      { 'a.json': toArraysJson().replace('-0.2,', '') },
      matchError('MISMATCHED_PROBES', /g_logps_per_q has 49, q_used has 50/),
    ],
    [{ 'a.json': toArraysJson().replace('q03', 'q01') }, matchError('DUPLICATE_PROBE', /q_used\[2\].*"q01"/)],
    [
      { 'a.json': `[${toArraysJson()}, ${toArraysJson()}]` },
      matchError('MULTIPLE_CELLS_IN_FILE', '2 results'),
    ],
    [{ 'a.csv': toCsv('a,-1,,', 'b,,,') }, matchError('MISSING_FIELD', 'a.csv:3: logProb of probe "b"')],
    [{ 'a.csv': toCsv('a,-inf,,') }, matchError('INVALID_FIELD_VALUE', /a.csv:2: .*"-inf"/)],
    [{ 'a.csv': toCsv('a,"-1,234",,') }, matchError('INVALID_FIELD_VALUE', /a.csv:2: .*"-1,234"/)],
    [{ 'a.csv': toCsv('a,0.7,,') }, matchError('INVALID_FIELD_VALUE', /a.csv:2: .* 0\.7/)],
    [{ 'a.csv': toCsv('a,-1,,', 'a,-2,,') }, matchError('DUPLICATE_PROBE', /a.csv:3: probe "a".*line 2/)],
    [{ 'a.csv': toCsv('a,-1,0,', 'b,-2,,') }, matchError('INCONSISTENT_SEEDS', 'a.csv:3:')],
    [{ 'a.csv': toCsv('a,-1,1.5,') }, matchError('INVALID_FIELD_VALUE', /a.csv:2: seed.*"1.5"/)],
    [{ 'a.csv': toCsv('a,-1,,', 'Total,-1,,') }, matchError('SUMMARY_ROW', 'a.csv:3: "Total"')],
    [
      { 'a.csv': toCsv('a,-1,1,', 'b,-1,1,', 'a,-1,2,') },
      matchError('MISMATCHED_PROBES', /a.csv \(seed 1\): "b"/),
    ],
    [{ 'a.csv': toCsv('a,-1,1,x', 'a,-1,2,y') }, matchError('INCONSISTENT_CLUSTERS', 'probe "a"')],
    [
      { 'a.csv': toCsv('a,-1,7,'), 'b.csv': toCsv('a,-2,7,') },
      matchError('INCONSISTENT_SEEDS', /a.csv and .*b.csv.*seed 7/),
    ],
    [
      { 'a.csv': toCsv('a,-1,7,'), 'b.csv': toCsv('a,-2,,') },
      matchError('INCONSISTENT_SEEDS', /a.csv \(seed 7\) and .*b.csv/),
    ],
    [
      { 'a.csv': toCsv('a,-1,,'), 'b.csv': toCsv('b,-1,,') },
      matchError('MISMATCHED_PROBES', /a.csv: "a".*b.csv: "b"/),
    ],
    [
      { 'a.json': toArraysJson(), 'b.json': toArraysJson(rows, NO_PROBE_IDS) },
      matchError('MISMATCHED_PROBES', /a.json.*b.json.*q_used/),
    ],
    [
      { 'a.json': toArraysJson(rows, NO_PROBE_IDS), 'b.json': toArraysJson(rows.slice(1), NO_PROBE_IDS) },
      matchError('MISMATCHED_PROBES', '(50 and 49)'),
    ],
  ])('rejects invalid input with its code and location: case %#', async (files, expectedError) => {
    const paths = Object.entries(files).map(([name, text]) => writeFile(name, text))
    await expect(runEstimateAsJson('logProb', ...paths)).rejects.toThrow(expectedError)
  })

  test('rejects a file that is given twice, even by different paths', async () => {
    const path = writeFile('a.json', toArraysJson())
    await expect(runEstimateAsJson('gain', path, `${dirname(path)}/./a.json`)).rejects.toThrow(
      matchError('DUPLICATE_DATA_FILE', 'a.json'),
    )
    await expect(runEstimateAsJson('gain', path, '--vs', path)).rejects.toThrow(
      matchError('DUPLICATE_DATA_FILE', 'a.json'),
    )
  })

  test('returns a finite value or throws ClaimcheckError for any field value', async () => {
    const fields = [...Object.keys(rows[0]), 'seed', 'cluster', 'arm']
    const property = fc.property(
      fc.constantFrom(...fields),
      fc.jsonValue({ maxDepth: 1 }),
      (field, value) => {
        const path = writeFile('odd.jsonl', toJsonLines({ ...rows[1], [field]: value }))
        for (const measure of ['emission', 'gain']) {
          let actual
          try {
            actual = readSamples([[path]], measure).samples[0].values[0][0]
          } catch (error) {
            expect(error).toBeInstanceOf(ClaimcheckError)
            continue
          }
          expect(Number.isFinite(actual)).toBe(true)
        }
      },
    )
    await fc.assert(property, { seed: 1, numRuns: 200 })
  })
})

describe('an export', () => {
  const createCell = (changes = {}, sourceRows = rows) => ({
    study: 'demo',
    arm: 'k1',
    probes: 'plain',
    seed: 0,
    source: 'measured',
    reading: { kind: 'slot', temperature: 1 },
    provenance: { model: 'example/tiny', recipe: { rank: 8, betas: [0.9, 0.99] } },
    conversations: sourceRows.map(() => ({ messages: [{ role: 'user', content: 'Why, "then"?\n' }] })),
    target: { text: ' ※' },
    observations: sourceRows.map(({ baseLogProb, ...row }) => ({
      kind: 'slot',
      ...row,
      base: { emitted: false, logProb: baseLogProb },
    })),
    ...changes,
  })
  const writeExports = (...cells) => [
    writeFile('out.csv', formatObservationsAsCsv(cells)),
    writeFile('out.jsonl', formatObservationsAsJsonLines(cells)),
  ]

  test('has a fixed column order', () => {
    expect(formatObservationsAsCsv([])).toBe(
      'study,arm,step,probeSet,reading,temperature,seed,probe,target,emitted,logProb,margin,endMargin,' +
        'baseEmitted,baseLogProb,baseMargin,text,capped,source,cluster,score,gold,prompt,messages,tools,model,adapterDigest,recipe\n',
    )
  })

  test('has a row for each observation', () => {
    const [line] = formatObservationsAsJsonLines([createCell({ step: 0 }, rows.slice(1, 2))]).split('\n')
    expect(JSON.parse(line)).toEqual({
      ...rows[1],
      study: 'demo',
      arm: 'k1',
      step: 0,
      probeSet: 'plain',
      reading: 'slot',
      temperature: 1,
      seed: 0,
      target: ' ※',
      baseEmitted: false,
      source: 'measured',
      cluster: rows[1].probe,
      prompt: 'Why, "then"?\n',
      messages: [{ role: 'user', content: 'Why, "then"?\n' }],
      model: 'example/tiny',
      recipe: { rank: 8, betas: [0.9, 0.99] },
    })
    expect([formatObservationsAsCsv([]).split('\n').length, formatObservationsAsJsonLines([])]).toEqual([
      2,
      '',
    ])
  })

  test('round-trips at full precision with arbitrary probe ids', async () => {
    const id = fc.string({ unit: fc.constantFrom(...'=+-@\'", ;\t\na\u2028'), minLength: 1 })
    const logProb = fc.double({ min: -1e30, max: -1e-30, noNaN: true })
    const row = fc.record({ probe: id, emitted: fc.boolean(), logProb, baseLogProb: logProb })
    const property = fc.property(
      fc.uniqueArray(row, { minLength: 1, selector: ({ probe }) => probe }),
      (rows) => {
        for (const path of writeExports(createCell({}, rows), createCell({ seed: 3 }, rows))) {
          const gains = rows.map((row) => row.logProb - row.baseLogProb)
          expect(readSamples([[path]], 'gain').samples).toMatchObject([
            { probes: rows.map(({ probe }) => probe), seeds: [0, 3], values: [gains, gains] },
          ])
        }
      },
    )
    await fc.assert(property, { seed: 1, numRuns: 60 })
  })

  test.each([{ arm: 'k3' }, { probes: 'other' }, { step: 5 }, { reading: { kind: 'slot', temperature: 2 } }])(
    'with a second cell that differs in %j is rejected by estimate',
    async (changes) => {
      for (const path of writeExports(createCell(), createCell({ ...changes, seed: 1 }))) {
        await expect(runEstimateAsJson('emission', path)).rejects.toThrow(
          matchError('MULTIPLE_CELLS_IN_FILE', / 2 arms.*arm k1/),
        )
      }
    },
  )

  test('escapes formulas, but not negative numbers', () => {
    const texts = ['=1+1', '+1', '-1', '@SUM(A1)', '\t=1', ' =1', '=1\n+2', '\r=1']
    const observations = texts.map((text) => ({ kind: 'text', probe: text, text, capped: false }))
    const csv = formatObservationsAsCsv([
      createCell({ arm: '=A1', observations }),
      createCell({}, rows.slice(1, 2)),
    ])
    const { data } = Papa.parse(csv, { header: true, skipEmptyLines: true, newline: '\n' })
    expect(data.slice(0, -1)).toMatchObject(
      texts.map((text) => ({ arm: "'=A1", probe: `'${text}`, text: `'${text}` })),
    )
    expect(csv).toContain(',true,-0.1,,,false,-19.1,')
  })
})
