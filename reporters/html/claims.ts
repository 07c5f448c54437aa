import type {
  CheckResult,
  ClaimResult,
  Example,
  OtherResult,
  RunResult,
} from '../../harness/schema/result.ts'
import { describeReplay, getClaimFields } from '../format-claim.ts'
import { describeEffect, describeInterval, describeSeeds } from '../format-numbers.ts'
import {
  getFailedClaims,
  formatHeadline,
  getStatusMark,
  formatLocation,
  describeFailureReason,
  getClaimStatus,
  formatClaimTitle,
  getWarningKinds,
} from '../claim-status.ts'
import { describeQualifiers } from '../format-qualifiers.ts'
import { renderIntervalStrip, STRIP_HEIGHT, type StripData } from '../interval-strip.ts'
import { formatCount, joinNonEmpty } from '../../harness/util/text.ts'
import { createCellLink, formatCellName } from './payload.ts'
import { renderProbe } from './probe.ts'
import { renderDefinitionList, SAVE_BUTTONS, type SafeHtml, html } from './safe-html.ts'

const STRIP_WIDTH = 240
const MAX_LINKS = 8

// Hidden from screen readers, because the adjacent text has the same numbers.
const renderStrip = (data: StripData, siblings?: StripData[]): SafeHtml =>
  html`<svg class="strip" viewBox="0 0 ${STRIP_WIDTH} ${STRIP_HEIGHT}" aria-hidden="true">
    ${{ html: renderIntervalStrip(data, STRIP_WIDTH, siblings) }}
  </svg>`

const renderMark = (mark: string): SafeHtml => html`<span class="mark" aria-hidden="true">${mark}</span>`

function renderCheckRow(check: Partial<CheckResult>, _: number, siblings: StripData[]): SafeHtml {
  return html`<div class="row part ${check.verdict ?? 'term'}">
    ${renderMark(check.verdict ? getStatusMark(check.verdict) : '')}
    <span class="name"><code>${check.measure}</code><small>${check.verdict}</small></span>
    ${renderStrip(check, siblings)}
    <span class="numbers"
      >${describeInterval(check)}<small
        >${joinNonEmpty([describeEffect(check), describeSeeds(check)], ' · ')}</small
      ></span
    >
  </div>`
}

/** The strip shows the deciding check, so a claim with several checks also states which check that is. */
function renderNumbers(claim: ClaimResult): SafeHtml {
  const { terms, checks, source } = claim
  const worstStep =
    terms &&
    html`<small>worst step: ${joinNonEmpty([describeInterval(claim), describeEffect(claim)])}</small>`
  const notes = terms ? [] : [checks && `worst of ${checks.length}`, describeEffect(claim)]
  return html`<span class="numbers"
    >${terms ? formatHeadline(claim) : describeInterval(claim)}${worstStep}
    <small>${joinNonEmpty([...notes, describeQualifiers(claim), source], ' · ')}</small>
  </span>`
}

function renderExamples(noun: string, examples: Example[]): SafeHtml[] {
  return examples.map(
    (example, index) =>
      html`<details class="example" ${index === 0 && html`open`}>
        <summary>
          ${example.replay ? `Shrunk ${noun.toLowerCase()}` : noun}: probe ${example.observation.probe},
          ${example.label}
        </summary>
        ${example.replay && html`<p class="note">The probe was ${describeReplay(example.replay)}.</p>`}
        ${renderProbe(example)}
      </details>`,
  )
}

function renderCellLinks({ cells: ids }: ClaimResult, run: RunResult): SafeHtml | false {
  const cells = run.cells.filter(({ id }) => ids.includes(id))
  if (cells.length > MAX_LINKS)
    return html`<a href="${createCellLink(ids)}">${formatCount(cells.length, 'cell')}</a>`
  const links = cells.map((cell) => html`<a href="${createCellLink([cell.id])}">${formatCellName(cell)}</a>`)
  return links.length > 0 && html`<span class="links">${links}</span>`
}

function renderClaimRow(claim: ClaimResult, name: string, run: RunResult): SafeHtml {
  const { kind, mark, label } = getClaimStatus(claim)
  const warningKinds = getWarningKinds(claim)
  const failureReason = describeFailureReason(claim)
  const fields = getClaimFields({ ...claim, terms: [], checks: [] })
  return html`<details class="claim ${kind}">
    <summary class="row">
      ${renderMark(mark)}
      <span class="name"
        >${name}
        <small
          ><b>${label}</b
          >${claim.criterion && ` · ${claim.criterion}`}${warningKinds.map((warningKind) => html` <span class="tag">△ ${warningKind}</span>`)}</small
        >
      </span>
      ${claim.interval && renderStrip(claim, claim.checks)} ${renderNumbers(claim)}
      ${failureReason && html`<small class="remark">${failureReason}</small>`}
    </summary>
    ${claim.terms?.map(renderCheckRow)}${claim.checks?.map(renderCheckRow)}
    <div class="claim-details">
      ${claim.error?.includes('\n') && html`<pre>${claim.error}</pre>`}
      ${renderDefinitionList([
        ...fields,
        ...claim.warnings.map(({ message }): [string, string] => ['warning', message]),
        ['spec', html`<code>${formatLocation(claim)}</code>`],
        ['probes', renderCellLinks(claim, run)],
      ])}
      ${renderExamples('Counterexample', claim.counterexamples)}${renderExamples('Sample', claim.samples)}
    </div>
  </details>`
}

function renderOtherRow(other: OtherResult): SafeHtml {
  const kind = other.passed ? 'holds' : 'error'
  return html`<div class="claim ${kind}">
    <div class="row">
      ${renderMark(getStatusMark(kind))}
      <span class="name"
        >${other.name}<small
          ><b>${other.passed ? 'passed' : 'failed'}</b> · ${formatLocation(other)}</small
        ></span
      >
    </div>
    ${other.error && html`<div class="claim-details"><pre>${other.error}</pre></div>`}
  </div>`
}

const renderGroup = (heading: SafeHtml | string, rows: SafeHtml[]): SafeHtml | false =>
  rows.length > 0 &&
  html`<h3 class="group">${heading}</h3>
    ${rows}`

const renderLegendEntry = (symbol: SafeHtml, label: string): SafeHtml =>
  html`<span><svg viewBox="0 0 26 12" aria-hidden="true">${symbol}</svg>${label}</span>`

/** Returns the forest plot: failures first, then the other claims grouped by file and suite. */
export function renderClaimsSection(run: RunResult): SafeHtml {
  const passed = run.claims.filter((claim) => claim.passed)
  const getGroupKey = ({ file, suite }: ClaimResult): string => JSON.stringify([file, suite])
  const groups = [...new Set(passed.map(getGroupKey))].map((id) => {
    const claims = passed.filter((claim) => getGroupKey(claim) === id)
    const { file, suite } = claims[0]!
    const rows = claims.map((claim) => renderClaimRow(claim, claim.name, run))
    return renderGroup(html`${suite.join(' › ')} <code>${file}</code>`, rows)
  })
  const failures = [
    ...run.others.filter((other) => !other.passed).map(renderOtherRow),
    ...getFailedClaims(run).map((claim) => renderClaimRow(claim, formatClaimTitle(claim), run)),
  ]
  const hasMultipleSeeds = run.claims.some(({ perSeed = [] }) => perSeed.length > 1)
  return html`<section id="claims">
    <div class="bar">
      <h2>Claims</h2>
      ${run.claims.length > 0 && SAVE_BUTTONS}
    </div>
    <p class="legend">
      ${renderLegendEntry(html`<path d="M1 6h24" stroke="currentColor" stroke-width="2" /><circle cx="13" cy="6" r="3.8" fill="currentColor" />`, 'estimate and interval')}
      ${renderLegendEntry(html`<rect width="24" height="12" fill="#2f9e6e" fill-opacity="0.16" /><path d="M24 0v12" stroke="#2f9e6e" stroke-dasharray="2 2" />`, 'values that the claim accepts')}
      ${hasMultipleSeeds && renderLegendEntry(html`<circle cx="18" cy="6" r="2" fill="none" stroke="currentColor" />`, 'one seed')}
      <span>Open a row for its method and probes.</span>
    </p>
    ${renderGroup('Failed', failures)}${groups}
    ${renderGroup('Other tests', run.others.filter((other) => other.passed).map(renderOtherRow))}
  </section>`
}
