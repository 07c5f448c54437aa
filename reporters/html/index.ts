import { hash } from 'node:crypto'
import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import type { RunResult, Warning } from '../../harness/schema/result.ts'
import { packageRoot } from '../../harness/util/paths.ts'
import {
  formatBaselineTotals,
  OUTCOME_LABELS,
  describeSources,
  formatRunTotals,
  getRunWarnings,
} from '../claim-status.ts'
import { renderClaimsSection } from './claims.ts'
import { embedRunData } from './embed-run.ts'
import { renderProvenanceSection } from './provenance.ts'
import { type SafeHtml, html } from './safe-html.ts'

const STYLESHEET_NAMES = ['page', 'claims', 'figures', 'probes']

const readBuildOutput = (file: string): Promise<string> => readFile(join(packageRoot, 'dist', file), 'utf8')

/** Renders the first warning of each kind, with the others of that kind in a collapsed element. */
function renderWarnings(warnings: Warning[]): SafeHtml[] {
  return [...new Set(warnings.map(({ kind }) => kind))].map((kind) => {
    const [first, ...rest] = warnings.filter((warning) => warning.kind === kind).map(({ message }) => message)
    const collapsed = html`<details>
      <summary>${rest.length} more</summary>
      ${rest.map((message) => html`<p>${message}</p>`)}
    </details>`
    return html`<dt>△ ${kind}</dt>
      <dd>${first}${rest.length > 0 && collapsed}</dd>`
  })
}

function renderHeader(run: RunResult, title: string): SafeHtml {
  const warnings = renderWarnings(getRunWarnings(run))
  return html`<header>
    <div class="bar">
      <span class="brand">claimcheck · ${run.startedAt.slice(0, 10)}</span>
      <nav aria-label="Sections">
        <a href="#claims">Claims</a><a href="#figures">Figures</a><a href="#provenance">Provenance</a>
      </nav>
    </div>
    <h1>${title}</h1>
    <p class="outcome ${run.outcome}"><b>${OUTCOME_LABELS[run.outcome]}.</b> ${formatRunTotals(run)}.</p>
    ${run.baseline && html`<p class="note"><a href="#baseline">${formatBaselineTotals(run.baseline)}</a></p>`}
    ${describeSources(run).map((source) => html`<p class="note">${source}</p>`)}
    ${warnings.length > 0 && html`<dl class="warnings" aria-label="Validity warnings">${warnings}</dl>`}
  </header>`
}

/** Returns a self-contained page that needs no server or network. Claims and provenance render without JavaScript. */
export async function renderHtmlReport(run: RunResult): Promise<string> {
  const script = await readBuildOutput('report.iife.js')
  const styles = await Promise.all(STYLESHEET_NAMES.map((name) => readBuildOutput(`styles/${name}.css`)))
  const policy = `default-src 'none'; script-src 'sha256-${hash('sha256', script, 'base64')}'; style-src 'unsafe-inline'; img-src data:`
  // A plain string, because the formatter indents the contents of an `html` template, which would change the hash.
  const scriptElement: SafeHtml = { html: `<script>${script}</script>` }
  const title = [...new Set(run.cells.map(({ study }) => study))].join(', ') || 'Report'
  return html`<!doctype html>
    <html lang="en">
      <head>
        <meta charset="utf-8" />
        <meta http-equiv="Content-Security-Policy" content="${policy}" />
        <meta name="viewport" content="width=device-width, initial-scale=1" />
        <title>${OUTCOME_LABELS[run.outcome]}: ${title} · claimcheck</title>
        <link rel="icon" href="data:," />
        <style>${{ html: styles.join('') }}</style>
      </head>
      <body>
        ${renderHeader(run, title)}
        <main>
          ${renderClaimsSection(run)}
          <div id="figures">
            <noscript><p class="note">The figures and the probes need JavaScript.</p></noscript>
          </div>
          ${renderProvenanceSection(run)}
        </main>
        <dialog aria-labelledby="probes-title"></dialog>
        ${{ html: embedRunData(run) }} ${scriptElement}
      </body>
    </html> `.html
}
