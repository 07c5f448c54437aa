import * as Plot from '@observablehq/plot'
import { escapeMarkup, truncateMiddle, escapeUnprintable } from '../../../harness/util/text.ts'

// Figures use `currentColor` and mid-tone colours, so they are legible on light pages, on dark pages and in print.
export const ACCENT_COLOUR = '#3d7fd1'
export const CONTRAST_COLOUR = '#d0700f'
const COLOURS = [ACCENT_COLOUR, CONTRAST_COLOUR, '#2a9d78', '#b565c4', '#d1495b', '#8a8f98', '#a38b12']
const SYMBOLS = ['circle', 'square', 'triangle', 'diamond', 'star', 'wye', 'cross'] as const

/** Returns the colour and symbol of series `index`. The combinations remain distinct after the colours repeat. */
export const getSeriesStyle = (index: number): { colour: string; symbol: Plot.SymbolName } => ({
  colour: COLOURS[index % COLOURS.length]!,
  symbol: SYMBOLS[(index + Math.floor(index / COLOURS.length)) % SYMBOLS.length]!,
})

const FONT = 'Inter, system-ui, sans-serif'
const PANEL_GAP = 36
const canvasContext = document.createElement('canvas').getContext('2d')!
canvasContext.font = `12px ${FONT}`

export const measureTextWidth = (...texts: string[]): number =>
  Math.ceil(Math.max(0, ...texts.map((text) => canvasContext.measureText(text).width)))

/** Returns `text` on one line, truncated in the middle to fit `width` pixels. */
export function truncateToWidth(text: string, width: number): string {
  const singleLine = escapeUnprintable(text).replace(/\s/g, ' ')
  let length = Math.min(singleLine.length, 200)
  while (length > 5 && measureTextWidth(truncateMiddle(singleLine, length)) > width) length--
  return truncateMiddle(singleLine, length)
}

/** Returns options for a categorical y axis whose labels are at most `maxLabelWidth` pixels wide. */
export function createCategoryAxis(names: string[], maxLabelWidth: number): Plot.PlotOptions {
  const marginLeft = Math.min(maxLabelWidth, measureTextWidth(...names.map(escapeUnprintable))) + 10
  const tickFormat = (name: string): string => truncateToWidth(name, marginLeft - 10)
  return { marginLeft, y: { type: 'band', domain: names, label: null, tickSize: 0, tickFormat } }
}

export const createAxis = (label: string, overrides: Plot.ScaleOptions = {}): Plot.ScaleOptions => ({
  label,
  labelAnchor: 'center',
  labelArrow: 'none',
  tickSize: 3,
  grid: true,
  nice: true,
  ticks: 4,
  ...overrides,
})

export const computeExtent = (values: number[]): [number, number] => [
  values.reduce((a, b) => Math.min(a, b), Infinity),
  values.reduce((a, b) => Math.max(a, b), -Infinity),
]

export interface LegendEntry {
  label: string
  colour: string
  symbol: Plot.SymbolName
  isHollow?: boolean
}

interface Layout {
  width: number
  /** The minimum width of a panel, in pixels. */
  minPanelWidth: number
  titles: string[]
  legendEntries?: LegendEntry[]
  getPanelOptions(title: string, width: number): Plot.PlotOptions
}

export function setAttributes(element: Element, attributes: object): void {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value))
}

export function createSvg(width: number, height: number): SVGSVGElement {
  const svg = document.createElementNS('http://www.w3.org/2000/svg', 'svg')
  setAttributes(svg, {
    width,
    height,
    fill: 'currentColor',
    'font-family': FONT,
    'font-size': 12,
    'text-anchor': 'middle',
  })
  return svg
}

function appendPlot(parent: SVGElement, options: Plot.PlotOptions, x: number, y: number): void {
  const plot = Plot.plot({ marginTop: 4, marginRight: 12, marginBottom: 38, ...options })
  plot.querySelector('style')?.remove()
  const group = document.createElementNS(parent.namespaceURI, 'g')
  group.setAttribute('transform', `translate(${x} ${y})`)
  group.append(...plot.childNodes)
  parent.append(group)
}

function drawLegend(svg: SVGElement, legendEntries: LegendEntry[], width: number): number {
  let [x, y] = [0, 0]
  for (const { label, colour, symbol, isHollow } of legendEntries) {
    const text = truncateToWidth(label, width - 40)
    const entryWidth = measureTextWidth(text) + 36
    if (x + entryWidth > width) [x, y] = [0, y + 20]
    const marks = [
      Plot.dot([0], {
        frameAnchor: 'left',
        dx: 6,
        r: 3.5,
        symbol,
        stroke: colour,
        fill: isHollow ? 'none' : colour,
      }),
      Plot.text([text], { frameAnchor: 'left', dx: 17 }),
    ]
    appendPlot(
      svg,
      { width: entryWidth, height: 16, marginTop: 0, marginBottom: 0, marginLeft: 0, marks },
      x,
      y,
    )
    x += entryWidth
  }
  return legendEntries.length === 0 ? 0 : y + 28
}

/**
 * Draws small multiples that wrap at `width`. Panels and legend are in one SVG, so that it can be saved as one
 * file.
 */
export function drawPanels({
  width,
  minPanelWidth,
  titles,
  legendEntries = [],
  getPanelOptions,
}: Layout): SVGSVGElement {
  const svg = createSvg(width, 0)
  const maxColumnCount = Math.max(1, Math.floor((width + PANEL_GAP) / (minPanelWidth + PANEL_GAP)))
  const columnCount = Math.ceil(titles.length / Math.ceil(titles.length / maxColumnCount))
  const panelWidth = Math.min(Math.floor((width + PANEL_GAP) / columnCount) - PANEL_GAP, 2 * minPanelWidth)
  let top = drawLegend(svg, legendEntries, width)
  let bottom = top
  titles.forEach((title, index) => {
    const x = (index % columnCount) * (panelWidth + PANEL_GAP)
    if (x === 0 && index > 0) top = bottom + 16
    const options = getPanelOptions(title, panelWidth)
    const heading = `<text x="${x}" y="${top + 12}" text-anchor="start" font-weight="600">${escapeMarkup(truncateToWidth(title, panelWidth * 0.92))}</text>`
    if (title) svg.insertAdjacentHTML('beforeend', heading)
    const y = top + (title ? 20 : 0)
    appendPlot(svg, { width: panelWidth, ...options }, x, y)
    bottom = Math.max(bottom, y + options.height! + 3)
  })
  setAttributes(svg, { height: bottom, viewBox: `0 0 ${width} ${bottom}` })
  return svg
}
