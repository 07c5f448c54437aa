import { existsSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { type Browser, chromium, type Page } from 'playwright-core'

const EXECUTABLE_NAMES = ['chromium', 'chromium-browser', 'google-chrome']

/** Launches the browser at CHROMIUM_PATH, or else the first on PATH. Throws if there is none, so tests never skip. */
export function launchBrowser(): Promise<Browser> {
  const candidatePaths = process.env
    .PATH!.split(delimiter)
    .flatMap((directory) => EXECUTABLE_NAMES.map((name) => join(directory, name)))
  const executablePath = process.env.CHROMIUM_PATH || candidatePaths.find(existsSync)
  if (!executablePath) throw new Error('Chromium is not on PATH. Install it, or set CHROMIUM_PATH.')
  const disabledFeatures = ['gpu', 'quic', 'background-networking', 'component-update', 'sync']
  // A preconnect hint cannot be intercepted like a request, so name resolution is disabled for external hosts.
  const offlineFlags = ['--no-proxy-server', '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1']
  return chromium.launch({
    executablePath,
    args: ['--no-first-run', ...offlineFlags, ...disabledFeatures.map((name) => `--disable-${name}`)],
  })
}

/** Opens `url`. `errors` collects console errors and requests outside `allowedPrefix`, which are blocked. */
export async function openPage(browser: Browser, url: string, { allowedPrefix = url, ...options } = {}) {
  const page: Page = await browser.newPage({ viewport: { width: 1200, height: 900 }, ...options })
  const errors: string[] = []
  page.setDefaultTimeout(30_000)
  page.on(
    'console',
    (message) => ['error', 'warning'].includes(message.type()) && errors.push(message.text()),
  )
  page.on('pageerror', (error) => errors.push(String(error.stack)))
  await page.route(
    ({ href }) => !href.startsWith(allowedPrefix),
    (route) => {
      errors.push(`external request: ${route.request().url()}`)
      return route.fulfill({ body: '' })
    },
  )
  await page.goto(url)
  return { page, errors }
}

export const waitForFigures = (page: Page) =>
  page.waitForSelector('#figures[aria-busy=false]', { state: 'attached' })
