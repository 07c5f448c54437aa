import type { ClaimResult } from '../../../harness/schema/result.ts'
import { STATUS_COLOURS } from '../../claim-figure.ts'
import { formatHeadline, getClaimStatus, formatClaimTitle } from '../../claim-status.ts'
import { renderIntervalStrip } from '../../interval-strip.ts'
import { joinNonEmpty } from '../../../harness/util/text.ts'
import { html } from '../safe-html.ts'
import { type Drawing, toEstimateRow } from './figure.ts'
import { createSvg, truncateToWidth } from './panels.ts'

const ROW_HEIGHT = 48

function renderClaimRow(claim: ClaimResult, y: number, width: number): string {
  const { kind, mark, label } = getClaimStatus(claim)
  const [plotX, numbersX] = [width * 0.45, width * 0.73]
  return html`<g transform="translate(0 ${y})" text-anchor="start">
    <text y="16">${truncateToWidth(claim.name, plotX - 16)}</text>
    <text y="32" fill="${STATUS_COLOURS[kind]}"
      >${truncateToWidth(joinNonEmpty([`${mark} ${label}`, claim.criterion], ' · '), plotX - 16)}</text
    >
    <g transform="translate(${plotX} 2)" color="${STATUS_COLOURS[kind]}"
      >${{ html: renderIntervalStrip(claim, numbersX - plotX - 16) }}</g
    >
    <text x="${numbersX}" y="16">${truncateToWidth(formatHeadline(claim), width - numbersX)}</text>
    <text x="${numbersX}" y="32" fill-opacity="0.7"
      >${truncateToWidth(joinNonEmpty([claim.terms && 'worst step drawn', claim.scope, claim.source], ' · '), width - numbersX)}</text
    >
  </g>`.html
}

/** Returns the forest plot as a single SVG for saving. The page's own version is HTML, so that rows can expand. */
export const createForestPlot = (claims: ClaimResult[]): Drawing => ({
  caption: 'Each claim’s estimate and interval, over the values that it accepts.',
  getRows: () =>
    claims.map((claim) => {
      const { verdict, expected, passed, criterion, source, error } = claim
      return {
        claim: formatClaimTitle(claim),
        verdict,
        expected,
        passed,
        criterion,
        source,
        error,
        ...toEstimateRow(claim),
      }
    }),
  draw(width) {
    const svg = createSvg(width, claims.length * ROW_HEIGHT)
    svg.innerHTML = claims.map((claim, index) => renderClaimRow(claim, index * ROW_HEIGHT, width)).join('')
    return svg
  },
})
