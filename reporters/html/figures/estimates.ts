import type { EstimateResult, BaselineChange, Summary } from '../../../harness/schema/result.ts'
import { joinNonEmpty } from '../../../harness/util/text.ts'
import { createCellLink } from '../payload.ts'
import {
  createMeasureVariants,
  dedupeValues,
  describeIntervals,
  joinSentences,
  NATS_MEASURES,
  toEstimateRow,
  type Drawing,
  type Figure,
  MEASURE_LABELS,
  type StudyData,
} from './figure.ts'
import { drawIntervals } from './intervals.ts'
import { formatValue } from '../../../harness/util/format-number.ts'

// Figures with one interval per row.

/** Returns the saturation warning for a caption, because a saved figure does not include the page's warnings. */
const getSaturationNote = ({ claims }: StudyData): string | false =>
  claims.some(({ warnings }) => warnings.some(({ kind }) => kind === 'saturated')) &&
  'Some cells are saturated (log-probability about 0), so their gain reflects the base model.'

function createGridDrawing(study: StudyData, summaries: Summary[], panelsBy: 'probeSet' | 'arm'): Drawing {
  const { measure } = summaries[0]!
  const isByArm = panelsBy === 'arm'
  const [titles, names] = isByArm ? [study.arms, study.probeSets] : [study.probeSets, study.arms]
  const rows = titles.flatMap((panel) =>
    summaries
      .filter((summary) => summary[panelsBy] === panel)
      .map((result) => ({
        panel,
        name: isByArm ? result.probeSet : result.arm,
        result,
        link: createCellLink(result.cells),
      })),
  )
  const options = {
    axisLabel: MEASURE_LABELS[measure].axisLabel,
    reference: 0,
    names,
    showBars: measure !== 'logProb',
    minPanelWidth: isByArm ? 400 : 270,
  }
  return {
    caption: joinSentences(
      `${MEASURE_LABELS[measure].description}.`,
      describeIntervals(summaries),
      measure === 'gain' && getSaturationNote(study),
    ),
    getRows: () => summaries.map(toEstimateRow),
    draw: (width) => drawIntervals(rows, options, width),
  }
}

export function createEmissionFigure(study: StudyData): Figure {
  const rates = study.summaries.filter(({ measure }) => measure === 'emission')
  return {
    title: 'Emission by arm',
    variants:
      rates.length === 0
        ? []
        : [
            ['Compare arms', createGridDrawing(study, rates, 'probeSet')],
            ['Compare probe sets', createGridDrawing(study, rates, 'arm')],
          ],
  }
}

export const createStrengthFigure = (study: StudyData): Figure => ({
  title: 'Strength of the target, by arm',
  variants: createMeasureVariants(NATS_MEASURES, study.summaries, (summaries) =>
    createGridDrawing(study, summaries, 'probeSet'),
  ),
})

export function createRatioFigure(study: StudyData): Figure {
  const estimates = study.claims.flatMap(
    (claim) => claim.terms ?? claim.checks ?? (claim.interval ? [claim as EstimateResult] : []),
  )
  const ratios = [
    ...new Map(
      estimates.filter(({ unit }) => unit === 'ratio').map((result) => [result.measure, result]),
    ).values(),
  ]
  const isRetention = ratios.every(({ kind }) => kind === 'retention')
  const createDrawing = (): Drawing => ({
    caption: joinSentences(
      isRetention
        ? 'Mean gain on the first probe set, over mean gain on the second.'
        : 'Every ratio that a claim uses.',
      describeIntervals(ratios),
      isRetention && getSaturationNote(study),
    ),
    getRows: () => ratios.map(toEstimateRow),
    draw: (width) =>
      drawIntervals(
        ratios.map((result) => ({
          panel: '',
          name: isRetention ? result.measure.replace(/^retention\(([^()]*)\)$/, '$1') : result.measure,
          result,
        })),
        { axisLabel: isRetention ? 'retention (ratio)' : 'ratio', reference: 1, minPanelWidth: 400 },
        width,
      ),
  })
  return {
    title: isRetention ? 'Retention' : 'Ratios',
    variants: ratios.length === 0 ? [] : [['Ratios', createDrawing()]],
  }
}

export function createBaselineChangeFigure(changes: BaselineChange[]): Figure {
  const hasMultipleStudies = dedupeValues(changes.map(({ study }) => study)).length > 1
  // Measures with a change of status "moved" come first.
  const movedMeasures = changes.filter(({ status }) => status === 'moved').map(({ measure }) => measure)
  const measures = dedupeValues([...movedMeasures, ...changes.map(({ measure }) => measure)])
  const getName = (measure: BaselineChange['measure']): string =>
    measure === 'textRate' ? 'Text rate' : MEASURE_LABELS[measure].name
  const createDrawing = (measure: BaselineChange['measure']): Drawing => {
    const measureChanges = changes.filter((change) => change.measure === measure)
    const rows = measureChanges.map((result) => ({
      panel: joinNonEmpty([hasMultipleStudies && result.study, result.probeSet], ': '),
      name: result.label ?? joinNonEmpty([result.arm, result.step !== undefined && `step ${result.step}`]),
      result,
      link: createCellLink(result.cells),
      label: result.status,
      isHighlighted: result.status === 'moved',
      band: [-result.tolerance, result.tolerance] as [number, number],
    }))
    const { unit, tolerance } = measureChanges[0]!
    const axisLabel = `change in ${getName(measure).toLowerCase()} (${unit})`
    return {
      caption: joinSentences(
        `This run minus the baseline. The band is the tolerance, ${formatValue(tolerance, unit)} either way.`,
        describeIntervals(measureChanges),
      ),
      getRows: () =>
        measureChanges.map((result) => ({
          study: result.study,
          ...toEstimateRow(result),
          label: result.label,
          status: result.status,
          tolerance: result.tolerance,
        })),
      draw: (width) => drawIntervals(rows, { axisLabel, reference: 0, minPanelWidth: 300 }, width),
    }
  }
  return {
    title: 'Change from the baseline',
    variants: measures.map((measure) => [getName(measure), createDrawing(measure)]),
  }
}
