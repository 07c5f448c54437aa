import { adviceSection } from './advice.ts'
import { baselineSection } from './baseline.ts'
import { correctVerdictsSection, wrongVerdictsSection } from './decisions.ts'
import { heldOutSection } from './held-out.ts'
import { intervalSections } from './intervals.ts'
import { pairedRatesSection } from './paired-rates.ts'
import { recordedCellsSection } from './recorded-cells.ts'
import { goldSection, samplesSection } from './scored-samples.ts'
import { earlyStoppingSection, stoppingSection } from './stopping.ts'

export const sections = [
  ...intervalSections,
  recordedCellsSection,
  heldOutSection,
  samplesSection,
  goldSection,
  wrongVerdictsSection,
  correctVerdictsSection,
  pairedRatesSection,
  stoppingSection,
  earlyStoppingSection,
  baselineSection,
  adviceSection,
]
