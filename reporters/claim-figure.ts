import type { ClaimResult } from '../harness/schema/result.ts'
import { describeMethod, describeScope } from './format-claim.ts'
import {
  formatHeadline,
  getStatusMark,
  describeFailureReason,
  getClaimStatus,
  type ClaimStatusKind,
  getWarningKinds,
} from './claim-status.ts'
import { renderIntervalStrip, STRIP_HEIGHT } from './interval-strip.ts'
import { joinNonEmpty, escapeMarkup, toSingleLine, truncateMiddle } from '../harness/util/text.ts'
import { describeEstimate } from './format-numbers.ts'

const WIDTH = 520
const MARGIN = 14
const ROW_HEIGHT = STRIP_HEIGHT + 26

/** Status colours for a white background. */
export const STATUS_COLOURS: Record<ClaimStatusKind, string> = {
  error: '#b3261e',
  refuted: '#b3261e',
  unexpected: '#b3261e',
  inconclusive: '#8a5a00',
  holds: '#17694a',
  pinned: '#4a5160',
}

const renderText = (y: number, content: string, style = 'fill="#1c1f24"'): string =>
  `<text x="${MARGIN}" y="${y}" ${style}>${escapeMarkup(truncateMiddle(content, 84))}</text>`

/** Returns the figure's caption as a single line, because vitest's UI joins the lines of an annotation. */
export const formatClaimCaption = (claim: ClaimResult): string =>
  toSingleLine(
    joinNonEmpty(
      [
        `${getClaimStatus(claim).label}: ${formatHeadline(claim)}`,
        describeFailureReason(claim),
        ...claim.warnings.map(({ message }) => message),
      ],
      '; ',
    ),
  )

/** Returns an SVG image of the claim's interval, accepted region and numbers, on an opaque background. */
export function renderClaimFigure(claim: ClaimResult): string {
  const { kind, mark, label } = getClaimStatus(claim)
  const checks = claim.checks ?? (claim.interval ? [claim] : [])
  const rows = checks.map((check, index) => {
    const y = 46 + index * ROW_HEIGHT
    const estimateText = joinNonEmpty(
      [check.measure && truncateMiddle(check.measure, 44), describeEstimate(check)],
      ': ',
    )
    const strip = renderIntervalStrip(check, WIDTH - 2 * MARGIN, checks)
    return `${renderText(y, checks.length > 1 ? `${getStatusMark(check.verdict)} ${estimateText}` : estimateText)}<g transform="translate(${MARGIN} ${y + 8})" color="${STATUS_COLOURS[check.verdict]}">${strip}</g>`
  })
  const warnings = getWarningKinds(claim).map((warningKind) => `△ ${warningKind}`)
  const height = 60 + checks.length * ROW_HEIGHT
  const heading = [joinNonEmpty([`${mark} ${label}`, claim.criterion], ': '), ...warnings].join(' · ')
  const footer =
    claim.error?.split('\n')[0] ??
    joinNonEmpty([describeMethod(claim), describeScope(claim), claim.source], '; ')
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${height}" viewBox="0 0 ${WIDTH} ${height}" role="img" font-family="system-ui, sans-serif" font-size="12">`,
    `<title>${escapeMarkup(joinNonEmpty([claim.name, label, describeEstimate(claim)], ': '))}</title>`,
    `<rect width="${WIDTH}" height="${height}" rx="6" fill="#fff"/>`,
    renderText(24, heading, `fill="${STATUS_COLOURS[kind]}" font-weight="600" font-size="13"`),
    ...rows,
    renderText(height - 14, footer, 'fill="#5c626d" font-size="11"'),
    '</svg>',
  ].join('')
}
