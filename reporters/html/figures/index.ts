import type { PageRun } from '../payload.ts'
import { createEmissionFigure, createRatioFigure, createStrengthFigure } from './estimates.ts'
import { dedupeValues, type Figure, type StudyData } from './figure.ts'
import { createMatrixFigure } from './matrix.ts'
import { createGainScatterFigure, createDistributionFigure } from './probes.ts'
import { createLossFigure, createTrajectoryFigure } from './training.ts'

const FIGURE_FACTORIES = [
  createEmissionFigure,
  createMatrixFigure,
  createStrengthFigure,
  createRatioFigure,
  createDistributionFigure,
  createGainScatterFigure,
  createLossFigure,
  createTrajectoryFigure,
]

export function groupByStudy(run: PageRun): StudyData[] {
  return dedupeValues(run.cells.map(({ study }) => study)).map((name) => {
    const cells = run.cells.filter(({ study, drawn }) => study === name && !drawn)
    const cellIds = new Set(cells.map(({ id }) => id))
    const summaries = run.summaries.filter((summary) => summary.cells.some((id) => cellIds.has(id)))
    return {
      name,
      arms: dedupeValues([...summaries, ...cells].map(({ arm }) => arm)),
      probeSets: dedupeValues(summaries.map(({ probeSet }) => probeSet)),
      summaries: summaries.filter(({ step }) => step === undefined),
      checkpoints: summaries.filter(({ step }) => step !== undefined),
      cells,
      claims: run.claims.filter((claim) => claim.cells.some((id) => cellIds.has(id))),
    }
  })
}

/** Returns the figures for which `study` has data. */
export const createStudyFigures = (study: StudyData): Figure[] =>
  FIGURE_FACTORIES.map((createFigure) => createFigure(study)).filter(({ variants }) => variants.length > 0)
