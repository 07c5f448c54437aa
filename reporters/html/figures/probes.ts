import * as Plot from '@observablehq/plot'
import { formatCount, escapeUnprintable } from '../../../harness/util/text.ts'
import { createCellLink, formatCellName, type PageCell } from '../payload.ts'
import {
  type Drawing,
  type Figure,
  MEASURE_LABELS,
  joinSentences,
  NATS_MEASURES,
  type NatsMeasure,
  type StudyData,
} from './figure.ts'
import {
  ACCENT_COLOUR,
  createAxis,
  CONTRAST_COLOUR,
  computeExtent,
  type LegendEntry,
  getSeriesStyle,
  createCategoryAxis,
  drawPanels,
} from './panels.ts'

// Figures with one mark per probe.

interface Dot extends Record<NatsMeasure, number | null> {
  cell: PageCell
  probe: string
  emitted: boolean
}

const MAX_DOTS = 3000

/** Returns a dot for each observation in the study's summaries that has all of `requiredMeasures`. */
function listDots({ cells, summaries }: StudyData, ...requiredMeasures: NatsMeasure[]): Dot[] {
  const ids = new Set(summaries.flatMap((summary) => summary.cells))
  return cells
    .filter(({ id }) => ids.has(id))
    .flatMap((cell) =>
      cell.points.map(([probe, emitted, logProb, baseLogProb, margin]) => {
        return {
          cell,
          probe,
          emitted: emitted === 1,
          logProb,
          margin,
          gain: baseLogProb === null ? null : logProb - baseLogProb,
        }
      }),
    )
    .filter((dot) => requiredMeasures.every((measure) => dot[measure] !== null))
}

/**
 * Above `MAX_DOTS`, keeps evenly spaced ranks for each cell and outcome, which preserves extremes and rare
 * outcomes.
 */
function downsampleDots(dots: Dot[], measure: NatsMeasure): Dot[] {
  if (dots.length <= MAX_DOTS) return dots
  const groups = new Map<PageCell, Dot[][]>()
  for (const dot of dots) {
    if (!groups.has(dot.cell)) groups.set(dot.cell, [[], []])
    groups.get(dot.cell)![Number(dot.emitted)]!.push(dot)
  }
  return [...groups.values()].flat().flatMap((group) => {
    const length = Math.min(group.length, Math.max(2, Math.floor((group.length * MAX_DOTS) / dots.length)))
    group.sort((a, b) => a[measure]! - b[measure]!)
    return Array.from(
      { length },
      (_, rank) => group[Math.round((rank * (group.length - 1)) / (length - 1 || 1))]!,
    )
  })
}

const LINKED_DOT_OPTIONS: Plot.DotOptions = {
  href: ({ cell, probe }: Dot) => createCellLink([cell.id], probe),
  title: ({ cell, probe }: Dot) => escapeUnprintable(`${probe}: ${formatCellName(cell)}`),
  className: 'probes',
  strokeWidth: 1,
}

function createDotDrawing(
  dots: Dot[],
  caption: string,
  measure: NatsMeasure,
  drawDots: (visibleDots: Dot[], width: number) => SVGSVGElement,
): Drawing {
  const downsamplingNote = `Of ${formatCount(dots.length, 'observation')}, evenly spaced ranks are drawn; the CSV has them all.`
  return {
    caption: joinSentences(caption, dots.length > MAX_DOTS && downsamplingNote),
    getRows: () =>
      dots.map(({ cell: { arm, probes, seed }, ...values }) => ({ arm, probeSet: probes, seed, ...values })),
    draw: (width) => drawDots(downsampleDots(dots, measure), width),
  }
}

const listProbeSets = ({ probeSets }: StudyData, dots: Dot[]): string[] =>
  probeSets.filter((name) => dots.some(({ cell }) => cell.probes === name))

const OUTCOME_LEGEND: LegendEntry[] = [
  { label: 'emitted', colour: ACCENT_COLOUR, symbol: 'circle' },
  { label: 'not emitted', colour: CONTRAST_COLOUR, symbol: 'times', isHollow: true },
]

function drawStripPlot(study: StudyData, dots: Dot[], measure: NatsMeasure, width: number): SVGSVGElement {
  const domain = computeExtent(dots.map((dot) => dot[measure]!))
  function getPanelOptions(title: string, panelWidth: number): Plot.PlotOptions {
    const panelDots = dots.filter(({ cell }) => cell.probes === title)
    const arms = study.arms.filter((arm) => panelDots.some(({ cell }) => cell.arm === arm))
    const { marginLeft, y } = createCategoryAxis(study.arms, panelWidth * 0.4)
    // A golden-ratio sequence gives evenly distributed, deterministic jitter within a row.
    const getJitteredY = ({ cell }: Dot, index: number): number =>
      arms.indexOf(cell.arm) + (((index * 0.618034) % 1) - 0.5) * 0.6
    const formatArm = y!.tickFormat as (arm: string) => string
    const createDotMark = (emitted: boolean, style: Plot.DotOptions): Plot.Dot =>
      Plot.dot(panelDots, {
        ...LINKED_DOT_OPTIONS,
        ...style,
        filter: (dot) => dot.emitted === emitted,
        x: measure,
        y: getJitteredY,
      })
    return {
      marginLeft,
      height: arms.length * 38 + 42,
      x: createAxis(MEASURE_LABELS[measure].axisLabel, { domain, inset: 4 }),
      y: {
        domain: [arms.length - 0.5, -0.5],
        ticks: [...arms.keys()],
        tickSize: 0,
        tickFormat: (index) => formatArm(arms[index]!),
      },
      marks: [
        createDotMark(true, { r: 2.3, fill: ACCENT_COLOUR, fillOpacity: 0.75 }),
        createDotMark(false, { r: 2.4, symbol: 'times', stroke: CONTRAST_COLOUR, strokeWidth: 1.2 }),
      ],
    }
  }
  return drawPanels({
    width,
    minPanelWidth: 270,
    titles: listProbeSets(study, dots),
    legendEntries: OUTCOME_LEGEND,
    getPanelOptions,
  })
}

export function createDistributionFigure(study: StudyData): Figure {
  const allDots = listDots(study)
  const variants = NATS_MEASURES.flatMap((measure): Figure['variants'] => {
    const dots = allDots.filter((dot) => dot[measure] !== null)
    const caption = `${MEASURE_LABELS[measure].description}, with a mark for each probe at each seed. A mark opens its probe.`
    const drawDots = (visibleDots: Dot[], width: number): SVGSVGElement =>
      drawStripPlot(study, visibleDots, measure, width)
    return dots.length === 0
      ? []
      : [[MEASURE_LABELS[measure].name, createDotDrawing(dots, caption, measure, drawDots)]]
  })
  return { title: 'Probe by probe', variants }
}

function drawScatterPlot(study: StudyData, dots: Dot[], measure: NatsMeasure, width: number): SVGSVGElement {
  const arms = study.arms.filter((arm) => dots.some(({ cell }) => cell.arm === arm))
  const legendEntries = arms.map((label): LegendEntry => ({
    label,
    ...getSeriesStyle(study.arms.indexOf(label)),
  }))
  const x = createAxis(MEASURE_LABELS.gain.axisLabel, {
    domain: computeExtent(dots.map(({ gain }) => gain!)),
    inset: 5,
  })
  const y = createAxis(MEASURE_LABELS[measure].axisLabel, {
    domain: computeExtent([0, ...dots.map((dot) => dot[measure]!)]),
    inset: 5,
  })
  const getPanelOptions = (title: string): Plot.PlotOptions => ({
    height: 220,
    marginLeft: 52,
    x,
    y,
    color: { type: 'identity' },
    marks: [
      measure === 'margin' ? Plot.ruleY([0], { strokeOpacity: 0.6 }) : null,
      legendEntries.map(({ label, colour, symbol }) =>
        Plot.dot(
          dots.filter(({ cell }) => cell.probes === title && cell.arm === label),
          {
            ...LINKED_DOT_OPTIONS,
            x: 'gain',
            y: measure,
            r: 2.6,
            symbol,
            stroke: colour,
            fill: ({ emitted }) => (emitted ? colour : 'transparent'),
            opacity: 0.85,
          },
        ),
      ),
    ],
  })
  const hollowEntry: LegendEntry = {
    label: 'hollow: not emitted',
    colour: 'currentColor',
    symbol: 'circle',
    isHollow: true,
  }
  return drawPanels({
    width,
    minPanelWidth: 270,
    titles: listProbeSets(study, dots),
    legendEntries: [...legendEntries, hollowEntry],
    getPanelOptions,
  })
}

export function createGainScatterFigure(study: StudyData): Figure {
  const dotsWithMargin = listDots(study, 'gain', 'margin')
  const measure = dotsWithMargin.length > 0 ? 'margin' : 'logProb'
  const dots = measure === 'margin' ? dotsWithMargin : listDots(study, 'gain')
  const caption =
    measure === 'margin'
      ? 'The target is emitted where its margin over the best rival is above 0. Probes near that line are near-ties, however large their gain.'
      : 'These measurements have no margins, so the target’s log-probability is plotted instead, and near-ties are not visible. A large gain can still leave the target unlikely.'
  const drawDots = (visibleDots: Dot[], width: number): SVGSVGElement =>
    drawScatterPlot(study, visibleDots, measure, width)
  const { name } = MEASURE_LABELS[measure]
  return {
    title: `${name} against gain`,
    variants: dots.length === 0 ? [] : [[name, createDotDrawing(dots, caption, measure, drawDots)]],
  }
}
