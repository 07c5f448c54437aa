// Runs the published study through the built CLI and through vitest, and checks the reports in a browser.
import { execFile, spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtemp, readFile, rm } from 'node:fs/promises'
import { createServer } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { promisify, stripVTControlCharacters } from 'node:util'
import { preview } from 'vite'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { waitForFigures, launchBrowser, openPage } from './chromium.ts'
import { describeEstimate } from '../../../reporters/format-numbers.ts'

const VITEST_ARGS = ['node_modules/vitest/vitest.mjs', 'specs/published']
const runNode = (...args) => promisify(execFile)(process.execPath, args)

let browser, outputDirectory, claims
beforeAll(async () => {
  browser = await launchBrowser()
  outputDirectory = await mkdtemp(join(tmpdir(), 'claimcheck-published-'))
  const jsonPath = join(outputDirectory, 'result.json')
  await runNode(
    'dist/cli.js',
    'run',
    'specs/published',
    '--html',
    join(outputDirectory, 'report.html'),
    '--json',
    jsonPath,
  )
  claims = JSON.parse(await readFile(jsonPath, 'utf8')).claims
})
afterAll(async () => {
  await browser?.close()
  if (outputDirectory) await rm(outputDirectory, { recursive: true })
})

test('the report links a claim to its probes', async () => {
  const { page, errors } = await openPage(browser, pathToFileURL(join(outputDirectory, 'report.html')).href)
  await waitForFigures(page)
  expect(await page.locator('summary .strip').count()).toBe(claims.length)
  expect(await page.locator('figure', { hasText: 'Retention' }).textContent()).toMatch(
    /1\.23.*1\.21.*1\.76.*1\.42/s,
  )

  const claim = page.locator('.claim', { hasText: 'k=1 emission at the demo-free default' })
  await claim.locator('summary').click()
  await claim.getByRole('link').click()
  const dialog = page.getByRole('dialog')
  await dialog.getByLabel('Outcome').selectOption('Not emitted')
  expect(await dialog.getByRole('status').textContent()).toBe('37 probes')
  await dialog.getByRole('button', { name: 'Gain' }).click()
  await dialog.getByRole('button', { name: 'Gain' }).click()
  // The write-up reports this value as the largest gain of a non-emitting probe.
  expect(await dialog.locator('[aria-current] .gain').textContent()).toBe('28.55')
  expect(await dialog.getByRole('region').textContent()).toMatch(/Base model.*Emitted\s*no/s)
  expect(errors).toEqual([])
})

/** Checks every claim's figure in the vitest page at `url`, and returns the page's errors. */
async function checkClaimFigures(url) {
  const viewport = { width: 1400, height: 1600 }
  const { page, errors } = await openPage(browser, url, { allowedPrefix: new URL(url).origin, viewport })
  for (const claim of claims) {
    await page.getByText(claim.name, { exact: true }).first().dispatchEvent('click')
    const getFigureTitles = () =>
      page.locator('img[src^="data:image/svg"]').evaluateAll((images) =>
        Promise.all(
          images.map(async (image) => {
            await image.decode()
            const svg = await (await fetch(image.src)).text()
            return new DOMParser().parseFromString(svg, 'image/svg+xml').querySelector('title')?.textContent
          }),
          // vitest's logo has no title.
        ).then((titles) => titles.filter(Boolean)),
      )
    await expect.poll(getFigureTitles).toEqual([expect.stringContaining(claim.name)])
    expect((await getFigureTitles())[0]).toContain(describeEstimate(claim))
  }
  await page.close()
  return errors
}

// vitest's html reporter links to a web font. The request is blocked like any other external request.
const FONT_REQUEST = /^external request: https:\/\/fonts\.googleapis\.com\//
const omitFontRequests = (errors) => errors.filter((error) => !FONT_REQUEST.test(error))

async function findFreePort() {
  const server = createServer().listen(0, '127.0.0.1')
  await once(server, 'listening')
  const { port } = server.address()
  await once(server.close(), 'close')
  return port
}

test('@vitest/ui shows each claim’s figure and numbers', async () => {
  const port = await findFreePort()
  const flags = ['--ui', '--watch', '--open=false', '--api.host=127.0.0.1', `--api.port=${port}`]
  const uiProcess = spawn(process.execPath, [...VITEST_ARGS, ...flags], {
    stdio: ['ignore', 'pipe', 'inherit'],
  })
  onTestFinished(() => void uiProcess.kill())
  let output = ''
  uiProcess.stdout.on('data', (chunk) => (output += chunk))
  await expect.poll(() => output, { timeout: 60_000 }).toContain('Waiting for file changes')
  // The printed URL contains an access token.
  const [, url] = /UI started at (\S+)/.exec(stripVTControlCharacters(output))
  expect(await checkClaimFigures(url)).toEqual([])
})

test('vitest’s html reporter shows each claim’s figure and numbers', async () => {
  const outDir = '.vitest'
  await rm(join(outDir, 'index.html'), { force: true })
  await runNode(...VITEST_ARGS, '--run', '--reporter=html')
  const server = await preview({
    configFile: false,
    build: { outDir },
    preview: { host: '127.0.0.1', port: 0 },
  })
  onTestFinished(() => server.close())
  expect(omitFontRequests(await checkClaimFigures(server.resolvedUrls.local[0]))).toEqual([])
})
