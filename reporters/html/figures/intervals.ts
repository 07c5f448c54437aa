import * as Plot from '@observablehq/plot'
import type { EstimateResult } from '../../../harness/schema/result.ts'
import { describeEstimate, formatAtIntervalPrecision } from '../../format-numbers.ts'
import { escapeUnprintable } from '../../../harness/util/text.ts'
import { dedupeValues } from './figure.ts'
import {
  ACCENT_COLOUR,
  createAxis,
  computeExtent,
  type LegendEntry,
  createCategoryAxis,
  drawPanels,
  measureTextWidth,
} from './panels.ts'
import { toDisplayUnit } from '../../../harness/util/format-number.ts'

export interface IntervalRow {
  panel: string
  name: string
  result: EstimateResult
  link?: string
  /** Text at the end of the row. Defaults to the estimate. */
  label?: string
  isHighlighted?: boolean
  /** A range that is shaded behind the row. */
  band?: [number, number]
}

interface IntervalPlotOptions {
  axisLabel: string
  /** The x value of no effect, where a vertical rule is drawn. */
  reference: number
  /** Row names in display order. */
  names?: string[]
  showBars?: boolean
  minPanelWidth?: number
}

const ROW_HEIGHT = 26

const listSeedEstimates = ({ perSeed = [] }: EstimateResult): (number | null)[] =>
  perSeed.length > 1 ? perSeed.map(({ estimate }) => estimate) : []

/** Draws one estimate per row with its interval and per-seed estimates, in panels that share the x axis. */
export function drawIntervals(
  rows: IntervalRow[],
  options: IntervalPlotOptions,
  width: number,
): SVGSVGElement {
  const { unit } = rows[0]!.result
  const { reference, showBars, minPanelWidth = 270 } = options
  const toDisplayValue = (value: number | null): number | null =>
    value === null ? null : toDisplayUnit(value, unit)
  const values = rows.flatMap(({ result, band = [] }) => [
    result.estimate,
    ...result.interval,
    ...listSeedEstimates(result),
    ...band,
  ])
  const [min, max] = computeExtent([
    reference,
    ...values.map(toDisplayValue).filter((value) => value !== null),
  ])
  const extent = unit === 'rate' ? [0, 100] : min === max ? [min - 1, max + 1] : [min, max]
  const domain = [...Plot.scale({ x: { domain: extent, nice: 8 } }).domain!] as [number, number]
  const getLabel = (row: IntervalRow): string => row.label ?? formatAtIntervalPrecision(row.result)
  const marginRight = measureTextWidth(...rows.map(getLabel)) + 14
  const order = options.names ?? dedupeValues(rows.map(({ name }) => name))
  const legendEntries: LegendEntry[] = [
    { label: 'estimate and interval', colour: 'currentColor', symbol: 'circle' },
    { label: 'one seed', colour: ACCENT_COLOUR, symbol: 'circle', isHollow: true },
  ]

  function getPanelOptions(title: string, panelWidth: number): Plot.PlotOptions {
    const panelRows = rows.filter((row) => row.panel === title)
    const names = order.filter((name) => panelRows.some((row) => row.name === name))
    const getY = (row: IntervalRow): string => row.name
    const getX = (row: IntervalRow): number | null => toDisplayValue(row.result.estimate)
    const seeds = panelRows.flatMap((row) =>
      listSeedEstimates(row.result).map((value) => ({ name: row.name, value: toDisplayValue(value) })),
    )
    const rowsWithBand = panelRows.filter(({ band }) => band)
    const layout = createCategoryAxis(order, panelWidth * 0.45)
    return {
      ...layout,
      y: { ...layout.y, domain: names },
      height: names.length * ROW_HEIGHT + 42,
      marginRight,
      x: createAxis(options.axisLabel, {
        domain,
        nice: false,
        insetRight: 3,
        ticks: panelWidth < 400 ? 3 : 5,
      }),
      marks: [
        Plot.barX(rowsWithBand, {
          y: getY,
          x1: (row) => toDisplayValue(row.band[0]),
          x2: (row) => toDisplayValue(row.band[1]),
          fill: '#2f9e6e',
          fillOpacity: 0.16,
        }),
        showBars
          ? Plot.barX(panelRows, {
              y: getY,
              x1: reference,
              x2: getX,
              fill: ACCENT_COLOUR,
              fillOpacity: 0.3,
              insetTop: 3,
              insetBottom: 3,
            })
          : null,
        Plot.ruleX([reference], { strokeOpacity: 0.45 }),
        Plot.ruleY(panelRows, {
          y: getY,
          x1: (row) => toDisplayValue(row.result.interval[0]) ?? domain[0],
          x2: (row) => toDisplayValue(row.result.interval[1]) ?? domain[1],
          strokeWidth: 1.5,
        }),
        Plot.dot(seeds, { y: 'name', x: 'value', dy: 7, r: 2.2, stroke: ACCENT_COLOUR, strokeWidth: 1.2 }),
        Plot.dot(panelRows, { y: getY, x: getX, r: 3, fill: 'currentColor' }),
        [false, true].map((isBold) =>
          Plot.text(
            panelRows.filter(({ isHighlighted = false }) => isHighlighted === isBold),
            {
              y: getY,
              fontWeight: isBold ? 700 : 400,
              text: getLabel,
              frameAnchor: 'right',
              dx: marginRight - 1,
              href: 'link',
              title: (row) => escapeUnprintable(`${row.name}: ${describeEstimate(row.result)}`),
            },
          ),
        ),
      ],
    }
  }
  const hasMultipleSeeds = rows.some(({ result }) => listSeedEstimates(result).length > 0)
  return drawPanels({
    width,
    minPanelWidth,
    titles: dedupeValues(rows.map((row) => row.panel)),
    legendEntries: hasMultipleSeeds ? legendEntries : [],
    getPanelOptions,
  })
}
