import { mkdtemp, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { renderHtmlReport } from '../../reporters/html/index.ts'
import { waitForFigures, launchBrowser, openPage } from '../../tests/e2e/browser/chromium.ts'
import { createStudyRun } from '../../tests/reporters/result-fixtures.ts'

const PAGE_LOAD_COUNT = 5

async function measureSeconds(action: () => Promise<unknown>): Promise<number> {
  const start = performance.now()
  await action()
  return (performance.now() - start) / 1000
}

/** Times the HTML report of 100,000 synthetic observations, each with rivals, base scores and a conversation. */
export async function runReportBenchmark(): Promise<Record<string, number>> {
  const run = createStudyRun({ seeds: [1], probes: 5000, steps: [] })
  const outputDirectory = await mkdtemp(join(tmpdir(), 'claimcheck-bench-'))
  const file = join(outputDirectory, 'report.html')
  const browser = await launchBrowser()
  try {
    let text = ''
    const writeSeconds = await measureSeconds(async () =>
      writeFile(file, (text = await renderHtmlReport(run))),
    )
    const loadTimings: Record<string, number>[] = []
    for (let loadIndex = 0; loadIndex < PAGE_LOAD_COUNT; loadIndex++) {
      const { page, errors } = await openPage(browser, pathToFileURL(file).href)
      await waitForFigures(page)
      // Returns the seconds from the start of navigation to the next painted frame, by the page's clock.
      const waitForPaint = (): Promise<number> =>
        page.evaluate(
          'new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now() / 1000))))',
        )
      const createClickAction = (selector: string) => async (): Promise<void> => {
        await page.dispatchEvent(selector, 'click')
        await page.waitForSelector('dialog tbody tr')
        await waitForPaint()
      }
      loadTimings.push({
        openSeconds: await waitForPaint(),
        drillDownSeconds: await measureSeconds(createClickAction('[aria-label=cell] a')),
        sortSeconds: await measureSeconds(createClickAction('[data-sort=margin]')),
        filterSeconds: await measureSeconds(() =>
          page.fill('[name=search]', 'question 49').then(waitForPaint),
        ),
      })
      if (errors.length > 0) throw new Error(`The report page logged errors:\n${errors.join('\n')}`)
      await page.close()
    }
    const computeMedian = (name: string): number =>
      loadTimings.map((timings) => timings[name]!).sort((a, b) => a - b)[PAGE_LOAD_COUNT >> 1]!
    const metrics = {
      observations: run.cells.reduce((sum, cell) => sum + cell.observations.length, 0),
      megabytes: Buffer.byteLength(text) / 1e6,
      writeSeconds,
      ...Object.fromEntries(Object.keys(loadTimings[0]!).map((name) => [name, computeMedian(name)])),
    }
    console.log(`HTML report, median of ${PAGE_LOAD_COUNT} page loads in Chromium ${browser.version()}`)
    for (const [name, value] of Object.entries(metrics))
      console.log(`  ${name.padEnd(18)}${Number(value.toPrecision(3))}`)
    return metrics
  } finally {
    await browser.close()
    await rm(outputDirectory, { recursive: true })
  }
}
