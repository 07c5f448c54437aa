import * as Plot from '@observablehq/plot'
import type { Summary } from '../../../harness/schema/result.ts'
import { describeEstimate, formatAtIntervalPrecision } from '../../format-numbers.ts'
import { formatSummaryName } from '../../claim-status.ts'
import { escapeUnprintable } from '../../../harness/util/text.ts'
import { createCellLink } from '../payload.ts'
import {
  createMeasureVariants,
  dedupeValues,
  toEstimateRow,
  type Figure,
  joinSentences,
  type StudyData,
} from './figure.ts'
import { ACCENT_COLOUR, truncateToWidth, createCategoryAxis, drawPanels, measureTextWidth } from './panels.ts'

const formatSubtext = (rate: Summary): string =>
  rate.count === undefined
    ? rate.interval
        .map((end) => formatAtIntervalPrecision(rate, end))
        .join('–')
        .replace('%', '')
    : `${rate.count}/${rate.probes}`

function drawMatrix({ arms, probeSets }: StudyData, rates: Summary[], availableWidth: number): SVGSVGElement {
  const layout = createCategoryAxis(probeSets, availableWidth * 0.42)
  const subtextWidth = measureTextWidth('100%', ...rates.map(formatSubtext))
  const columnWidth = Math.max(
    subtextWidth + 6,
    Math.min(130, Math.floor((availableWidth - layout.marginLeft!) / arms.length)),
  )
  // With many arms the figure is wider than the page, and scrolls horizontally.
  const width = layout.marginLeft! + columnWidth * arms.length
  const channels = { x: 'arm', y: 'probeSet' }
  const missingPairs = arms
    .flatMap((arm) => probeSets.map((probeSet) => ({ arm, probeSet })))
    .filter(({ arm, probeSet }) => !rates.some((rate) => rate.arm === arm && rate.probeSet === probeSet))
  const options: Plot.PlotOptions = {
    ...layout,
    height: probeSets.length * 46 + 22,
    marginTop: 22,
    marginRight: 0,
    marginBottom: 0,
    padding: 0,
    x: {
      type: 'band',
      domain: arms,
      axis: 'top',
      label: null,
      tickSize: 0,
      tickFormat: (arm) => truncateToWidth(arm, columnWidth - 4),
    },
    opacity: { type: 'identity' },
    marks: [
      Plot.cell(rates, {
        ...channels,
        inset: 1.5,
        r: 3,
        fill: ACCENT_COLOUR,
        fillOpacity: ({ estimate }) => 0.06 + 0.5 * estimate,
        href: ({ cells }) => createCellLink(cells),
        title: (rate) => escapeUnprintable(`${formatSummaryName(rate)}: ${describeEstimate(rate)}`),
      }),
      Plot.text(rates, {
        ...channels,
        dy: -7,
        fontSize: 13,
        fontWeight: 600,
        pointerEvents: 'none',
        text: (rate) => formatAtIntervalPrecision(rate),
      }),
      Plot.text(rates, {
        ...channels,
        dy: 9,
        fontSize: 11,
        fillOpacity: 0.8,
        pointerEvents: 'none',
        text: formatSubtext,
      }),
      Plot.text(missingPairs, { ...channels, fillOpacity: 0.6, text: () => '–' }),
    ],
  }
  return drawPanels({ width, minPanelWidth: width, titles: [''], getPanelOptions: () => options })
}

export const createMatrixFigure = (study: StudyData): Figure => ({
  title: 'Emission on every arm and probe set',
  variants: createMeasureVariants(['emission'], study.summaries, (rates) => ({
    caption: joinSentences(
      'Arms across, probe sets down.',
      `Under each rate is its ${dedupeValues(rates.map(({ count }) => (count === undefined ? 'interval' : 'count'))).join(' or ')}.`,
      rates.length < study.arms.length * study.probeSets.length &&
        'A dash marks a pair that this run did not measure.',
      'Open a cell for its probes.',
    ),
    getRows: () => rates.map(toEstimateRow),
    draw: (width) => drawMatrix(study, rates, width),
  })),
})
