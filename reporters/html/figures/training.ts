import * as Plot from '@observablehq/plot'
import type { Summary } from '../../../harness/schema/result.ts'
import {
  createMeasureVariants,
  dedupeValues,
  describeIntervals,
  type Drawing,
  FIGURE_MEASURES,
  joinSentences,
  toEstimateRow,
  type Figure,
  MEASURE_LABELS,
  type StudyData,
} from './figure.ts'
import { ACCENT_COLOUR, createAxis, computeExtent, getSeriesStyle, drawPanels } from './panels.ts'
import { toDisplayUnit } from '../../../harness/util/format-number.ts'

const createStepAxis = (steps: number[]): Plot.ScaleOptions =>
  createAxis('training step', {
    domain: computeExtent(steps),
    nice: false,
    inset: 5,
    tickFormat: (step) => (Number.isInteger(step) ? String(step) : ''),
  })

export function createLossFigure({ arms, cells }: StudyData): Figure {
  // Every cell of an adapter has its losses, but a checkpoint's list may be shorter, so the longest list is used.
  const trainedCells = cells
    .filter((cell) => cell.losses?.length)
    .sort((a, b) => a.losses!.length - b.losses!.length)
  const runs = new Map(trainedCells.map((cell) => [`${cell.seed} ${cell.arm}`, cell]))
  const rows = [...runs.values()].flatMap(({ arm, seed, losses = [] }) =>
    losses.map((loss, index) => ({ arm, seed, step: index + 1, loss })),
  )
  const domain = computeExtent(rows.map(({ loss }) => loss))
  const isLogScale = domain[0] > 0 && domain[1] / domain[0] > 100
  const getPanelOptions = (arm: string): Plot.PlotOptions => ({
    height: 170,
    marginLeft: 60,
    x: createStepAxis(rows.map(({ step }) => step)),
    y: createAxis(
      'loss (nats)',
      isLogScale ? { type: 'log', domain, tickFormat: '~g', ticks: 3 } : { domain, zero: true },
    ),
    marks: [
      Plot.line(
        rows.filter((row) => row.arm === arm),
        { x: 'step', y: 'loss', z: 'seed', stroke: ACCENT_COLOUR, strokeWidth: 1.3 },
      ),
    ],
  })
  const titles = arms.filter((arm) => trainedCells.some((cell) => cell.arm === arm))
  const drawing: Drawing = {
    caption: `The loss at each step${isLogScale ? ', on a log scale' : ''}, with a line for each seed.`,
    getRows: () => rows,
    draw: (width) => drawPanels({ width, minPanelWidth: 220, titles, getPanelOptions }),
  }
  return { title: 'Training loss', variants: rows.length === 0 ? [] : [['Loss', drawing]] }
}

/** Returns the final models' summaries at their last step, if that step is known and is after every checkpoint. */
function listFinalSummaries({ summaries, checkpoints, cells }: StudyData): Summary[] {
  return summaries.flatMap((summary) => {
    const step = cells.find(({ id }) => summary.cells.includes(id))?.losses?.length
    const series = checkpoints.filter(
      ({ arm, probeSet }) => arm === summary.arm && probeSet === summary.probeSet,
    )
    return step && series.length > 0 && series.every((point) => point.step! < step)
      ? [{ ...summary, step }]
      : []
  })
}

function drawTrajectories(study: StudyData, summaries: Summary[], width: number): SVGSVGElement {
  const { unit, measure } = summaries[0]!
  const toDisplayValue = (value: number | null): number => (value === null ? NaN : toDisplayUnit(value, unit))
  const points = summaries.map(({ arm, probeSet, step, estimate, interval }) => {
    return {
      arm,
      probeSet,
      step: step!,
      value: toDisplayValue(estimate),
      low: toDisplayValue(interval[0]),
      high: toDisplayValue(interval[1]),
    }
  })
  const values = points.flatMap(({ value, low, high }) => [value, low, high]).filter(Number.isFinite)
  const legendEntries = dedupeValues(points.map(({ arm }) => arm)).map((label) => ({
    label,
    ...getSeriesStyle(study.arms.indexOf(label)),
  }))
  const getPanelOptions = (title: string): Plot.PlotOptions => ({
    height: 200,
    marginLeft: 52,
    x: createStepAxis(points.map(({ step }) => step)),
    y: createAxis(MEASURE_LABELS[measure].axisLabel, {
      domain: unit === 'rate' ? [0, 100] : computeExtent(values),
      inset: 4,
    }),
    marks: legendEntries.map(({ label, colour, symbol }) => {
      const seriesPoints = points
        .filter(({ arm, probeSet }) => arm === label && probeSet === title)
        .sort((a, b) => a.step - b.step)
      return [
        Plot.areaY(seriesPoints, { x: 'step', y1: 'low', y2: 'high', fill: colour, fillOpacity: 0.13 }),
        Plot.line(seriesPoints, { x: 'step', y: 'value', stroke: colour }),
        Plot.dot(seriesPoints, { x: 'step', y: 'value', fill: colour, symbol, r: 3.2 }),
      ]
    }),
  })
  return drawPanels({
    width,
    minPanelWidth: 270,
    titles: dedupeValues(points.map(({ probeSet }) => probeSet)),
    legendEntries,
    getPanelOptions,
  })
}

export const createTrajectoryFigure = (study: StudyData): Figure => ({
  title: 'Through training',
  variants: createMeasureVariants(
    FIGURE_MEASURES,
    [...study.checkpoints, ...listFinalSummaries(study)],
    (summaries, measure) => ({
      caption: joinSentences(
        `${MEASURE_LABELS[measure].description}, at each checkpoint. Bands are`,
        describeIntervals(summaries),
      ),
      getRows: () => summaries.map(toEstimateRow),
      draw: (width) => drawTrajectories(study, summaries, width),
    }),
  ),
})
