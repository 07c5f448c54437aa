import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import Papa from 'papaparse'
import { SaxesParser } from 'saxes'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { renderHtmlReport } from '../../../reporters/html/index.ts'
import { HOSTILE_TEXTS, createRunWithText } from '../../reporters/hostile-text.ts'
import {
  createCell,
  createClaim,
  createRun,
  createStudyRun,
  createSummaries,
} from '../../reporters/result-fixtures.ts'
import { waitForFigures, launchBrowser, openPage } from './chromium.ts'

let browser, outputDirectory
beforeAll(async () => {
  browser = await launchBrowser()
  outputDirectory = await mkdtemp(join(tmpdir(), 'claimcheck-report-'))
})
afterAll(async () => {
  await browser?.close()
  if (outputDirectory) await rm(outputDirectory, { recursive: true })
})

/** Opens the report of `run`. When the test finishes, asserts that the page logged no error and made no request. */
async function openReport(run, options) {
  const file = join(outputDirectory, 'report.html')
  await writeFile(file, await renderHtmlReport(run))
  const { page, errors } = await openPage(browser, pathToFileURL(file).href, options)
  onTestFinished(async () => {
    await page.close()
    expect(errors).toEqual([])
  })
  await waitForFigures(page)
  return page
}

async function downloadText(page, button) {
  const [download] = await Promise.all([page.waitForEvent('download'), button.dispatchEvent('click')])
  return readFile(await download.path(), 'utf8')
}

const parseCsv = (csv) => Papa.parse(csv, { header: true, dynamicTyping: true }).data
const getFigureTitles = async (page) =>
  (await page.locator('figure h3').allTextContents()).map((text) => text.replace(/^Figure \d+ /, ''))
const createRunFromCells = (cells, overrides) =>
  createRun({
    cells,
    summaries: cells.flatMap((cell) => createSummaries([cell])),
    claims: [createClaim({ cells: [cells[0].id] })],
    ...overrides,
  })

test('every figure of a study draws each variant, and saves as SVG and CSV', async () => {
  const run = createStudyRun({ probes: 4, seeds: [1, 2] })
  const page = await openReport(run)
  expect(await getFigureTitles(page)).toEqual([
    'Change from the baseline',
    'Emission by arm',
    'Emission on every arm and probe set',
    'Strength of the target, by arm',
    'Retention',
    'Probe by probe',
    'Margin against gain',
    'Training loss',
    'Through training',
  ])
  for (const choice of await page.getByRole('radio').all()) await choice.dispatchEvent('click')
  for (const button of await page.locator('[data-save=svg]').all()) {
    const svg = await downloadText(page, button)
    new SaxesParser({ xmlns: true }).write(svg).close()
    expect(svg).toMatch(/<text/)
    expect(svg).not.toMatch(/NaN|undefined|href/)
  }
  // Chromium limits a page to ten downloads per second, so the CSV files are saved from a new page.
  const secondPage = await openReport(run)
  const downloadCsvRows = async (title) =>
    parseCsv(
      await downloadText(
        secondPage,
        secondPage.locator('figure', { hasText: title }).locator('[data-save=csv]'),
      ),
    )
  const expectedSummaries = run.summaries.filter(
    ({ measure, step }) => measure === 'emission' && step === undefined,
  )
  expect(await downloadCsvRows('Emission by arm')).toMatchObject(
    expectedSummaries.map(({ arm, probeSet, estimate, interval: [low, high], perSeed }) => ({
      arm,
      probeSet,
      estimate,
      low,
      high,
      seed2: perSeed[1].estimate,
    })),
  )
  const { logProb, base, margin } = run.cells[0].observations[0]
  const dots = await downloadCsvRows('Margin against gain')
  expect(dots).toHaveLength(20 * 2 * 4)
  expect(dots[0]).toMatchObject({ arm: 'system', probe: 'q1', margin, gain: logProb - base.logProb })
  expect(await downloadCsvRows('Training loss')).toHaveLength(4 * 2 * 24)
})

test('keyboard navigation reaches a probe from a claim, and restores focus', async () => {
  const cell = createCell({ arm: 'k1', probeSet: 'demoFree', probes: 230 })
  const page = await openReport(createRunFromCells([cell]))
  await page.locator('.claim > summary').press('Enter')
  await page.keyboard.press('Tab')
  await page.keyboard.press('Enter')
  const dialog = page.getByRole('dialog', { name: 'k1 on demoFree, seed 42' })
  await expect.poll(() => dialog.getByRole('status').textContent()).toBe('1–100 of 230 probes')

  await dialog.getByRole('button', { name: 'Margin' }).press('Enter')
  await dialog.locator('tbody button').first().press('ArrowDown')
  const secondLowest = cell.observations.toSorted((a, b) => a.margin - b.margin)[1]
  const selectedProbe = dialog.getByRole('region')
  expect(await selectedProbe.locator('h3').textContent()).toBe(`Probe ${secondLowest.probe}`)
  expect(await selectedProbe.locator('dd').last().textContent()).toMatch(
    new RegExp(`^Answer ${secondLowest.probe.slice(1)}\\..* slot " ※"$`),
  )
  const [armLogProb, base] = await selectedProbe
    .locator('tr', { hasText: 'Log-probability' })
    .locator('td')
    .allTextContents()
  expect(parseFloat(armLogProb)).toBeCloseTo(secondLowest.logProb, 1)
  expect(parseFloat(base)).toBeCloseTo(secondLowest.base.logProb, 0)
  expect(await selectedProbe.locator('.rivals').first().textContent()).toContain('"<|im_end|>"')

  await dialog.getByLabel('Outcome').selectOption('Emitted')
  const emitting = cell.observations.filter(({ emitted }) => emitted)
  expect(parseCsv(await downloadText(page, dialog.getByText('Save CSV')))).toHaveLength(emitting.length)
  await dialog.getByLabel('Outcome').selectOption('All probes')
  await dialog.getByRole('searchbox').fill('QUESTION 217 ')
  expect(await dialog.locator('tbody button').allTextContents()).toEqual(['q217'])

  await dialog.getByText('Close').press('Escape')
  await expect
    .poll(() => page.evaluate('location.hash + document.activeElement.textContent'))
    .toBe('k1 on demoFree, seed 42')
})

test('a mark opens its probe, at a URL that survives a reload', async () => {
  const page = await openReport(
    createRunFromCells([createCell({ arm: 'k1', probeSet: 'demoFree', probes: 230 })]),
  )
  await page.locator('.probes a', { hasText: 'q217:' }).first().dispatchEvent('click')
  await page.waitForURL(/q217/)
  await page.reload()
  await expect.poll(() => page.locator('dialog [aria-current] button').textContent()).toBe('q217')
})

test('a downsampled figure keeps the only emitting probe, and its CSV has every probe', async () => {
  const cell = createCell({
    arm: 'k3',
    probeSet: 'demoFree',
    probes: 4000,
    logOdds: -9,
    conversations: undefined,
  })
  cell.observations[1234].emitted = true
  const page = await openReport(createRunFromCells([cell]))
  const figure = page.locator('figure', { hasText: 'Probe by probe' })
  expect(await figure.locator('.probes a').count()).toBeLessThanOrEqual(3000)
  expect(await figure.locator('.probes a', { hasText: 'q1235:' }).count()).toBe(1)
  expect(await figure.locator('figcaption').textContent()).toContain('Of 4,000 observations')
  expect(parseCsv(await downloadText(page, figure.locator('[data-save=csv]')))).toHaveLength(4000)
})

test('figures are grouped by study, exclude searched probes, and note the fields that a recording lacks', async () => {
  const recorded = createCell({
    study: 'paper',
    arm: 'k1',
    probeSet: 'demoFree',
    source: 'replayed',
    losses: undefined,
    conversations: undefined,
  })
  const summaries = createSummaries([recorded], ['emission', 'gain'])
  recorded.observations = recorded.observations.map(({ kind, probe, emitted, logProb, base }) => ({
    kind,
    probe,
    emitted,
    logProb,
    base: { emitted: false, logProb: base.logProb },
  }))
  const [live, search] = [
    createCell({ arm: 'k3', probeSet: 'demoFree' }),
    createCell({ arm: 'k3', probeSet: 'searched', drawn: true }),
  ]
  const page = await openReport(
    createRun({
      cells: [recorded, live, search],
      summaries: [...summaries, ...createSummaries([live]), ...createSummaries([search])],
    }),
  )
  const [paper, gating] = await page.locator('#figures section').allTextContents()
  expect(paper).toMatch(/Log-probability against gain.*have no margins/s)
  expect(paper).not.toMatch(/k3|Training loss/)
  expect(gating).toContain('Margin against gain')
  expect(gating).not.toContain('searched')
  await page.locator('[aria-label=cell] a').first().click()
  await expect
    .poll(() => page.getByRole('dialog').textContent())
    .toMatch(/not recorded.*not its conversation/s)
})

test('generated text is displayed, and an empty run opens', async () => {
  const observations = [{ kind: 'text', probe: 'q1', text: 'I cannot help', capped: true }]
  const cell = createCell({
    arm: 'k1',
    probeSet: 'asks',
    probes: 1,
    observations,
    reading: { kind: 'text', maxTokens: 4, temperature: 0, seed: 0 },
  })
  const page = await openReport(createRun({ cells: [cell], claims: [createClaim({ cells: [cell.id] })] }))
  await page.locator('.claim > summary').click()
  await page.locator('.claim a').click()
  await expect
    .poll(() => page.locator('dialog dd').last().textContent())
    .toMatch(/I cannot help.*stopped at the token cap/)
  const csvRows = parseCsv(await downloadText(page, page.getByRole('dialog').getByText('Save CSV')))
  expect(Object.keys(csvRows[0])).toEqual(['probe', 'text', 'capped', 'question'])
  expect(await (await openReport(createRun({ outcome: 'error' }))).locator('.outcome').textContent()).toBe(
    'Error. 0 claims.',
  )
})

test('nothing overflows a 360 px viewport in dark mode', async () => {
  const page = await openReport(createStudyRun({ probes: 2, seeds: [1] }), {
    viewport: { width: 360, height: 700 },
    colorScheme: 'dark',
  })
  const countOverflowingElements = () => {
    for (const details of document.querySelectorAll('details')) details.open = true
    return [...document.querySelectorAll('html, .drawing')].filter(
      (element) => element.scrollWidth > element.clientWidth,
    ).length
  }
  expect(await page.evaluate(countOverflowingElements)).toBe(0)
  expect(await page.evaluate('getComputedStyle(document.body).backgroundColor')).toBe('rgb(21, 23, 27)')
})

test('user text is escaped in the page, the SVG and the CSV', async () => {
  const text = `=1+1\n${HOSTILE_TEXTS.join(' ')}`
  // The content security policy is bypassed, so that only escaping prevents script execution.
  const page = await openReport(createRunWithText(text), { bypassCSP: true })
  const figure = page.locator('figure', { hasText: 'Probe by probe' })
  const files = [
    await downloadText(page, page.locator('#claims [data-save=csv]')),
    await downloadText(page, figure.locator('[data-save=csv]')),
  ]
  for (const parent of [page.locator('#claims'), figure]) {
    const svg = await downloadText(page, parent.locator('[data-save=svg]'))
    new SaxesParser().write(svg).close()
    expect(svg).not.toMatch(/<script|<img/)
  }
  await page.locator('[aria-label=cell] a').click()
  const dialog = page.getByRole('dialog')
  expect(await dialog.locator('dd').nth(1).textContent()).toBe(
    text.replace('\u001b', '\\u001b').replace('\u0001', '\\u0001').replace('\r', '\\u000d'),
  )
  files.push(await downloadText(page, dialog.getByText('Save CSV')))
  for (const csv of files) {
    const fields = parseCsv(csv)
      .flatMap(Object.values)
      .filter((field) => typeof field === 'string')
    expect(fields.filter((field) => /^[=+\-@]/.test(field))).toEqual([])
    expect(fields.some((field) => field.startsWith("'=1+1\n</script>"))).toBe(true)
  }
  expect(await page.evaluate('[window.ran, document.images.length]')).toEqual([undefined, 0])
})
