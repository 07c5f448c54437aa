// These scenarios were written after the methods were fixed, and no method has been tuned on them.
import { computeNormalCdf } from '../../harness/stats/math.ts'
import { createSection } from './intervals.ts'
import {
  createScenarios,
  createClusterDesign,
  createProbeDesigns,
  createSeedDesign,
} from './scenario-builder.ts'
import {
  addOutliers,
  createBernoulli,
  createLogLogitNormal,
  createNormal,
  simulatePairedDifference,
  simulateRatio,
  createDistribution,
  simulateMean,
} from './simulators.ts'

const LONG_TAIL = { maxRelativeWidth: 4 }

const pareto = createDistribution('real', (z) => computeNormalCdf(-z) ** (-1 / 2.2))
const heavyTailed = createDistribution('real', (z) => Math.sinh(1.3 * z))
const zeroInflated = createDistribution('real', (z) => Math.max(0, z - 0.8) ** 2)
const likert = {
  ...createDistribution('real', (z) => Math.min(5, Math.max(1, Math.round(4.6 + z)))),
  range: [1, 5] as const,
}
/** About half of the probes are at 0, so a sample is saturated about half of the time. */
const bimodal = createDistribution('logProb', (z) => (z > 0 ? -0.01 * z : 3 * z - 9))
const belowFloor = addOutliers(createLogLogitNormal(7, 2), 0.03, -45)
const saturatedMargin = addOutliers(
  createDistribution('logOdds', (z) => 7 + 1.5 * z),
  0.04,
  -12,
)

export const heldOutSection = createSection('Held out', [
  ...createScenarios(
    'Pareto, shape 2.2',
    createProbeDesigns(15, 120),
    (design) => simulateMean(pareto, design),
    LONG_TAIL,
  ),
  ...createScenarios(
    'symmetric heavy tails',
    createProbeDesigns(6, 40),
    (design) => simulateMean(heavyTailed, design),
    LONG_TAIL,
  ),
  ...createScenarios(
    '0 on 79% of probes, else skewed',
    createProbeDesigns(40),
    (design) => simulateMean(zeroInflated, design),
    LONG_TAIL,
  ),
  ...createScenarios('1 to 5 scale near its top', createProbeDesigns(25), (design) =>
    simulateMean(likert, design),
  ),
  ...createScenarios('log-probability, half at 0 and half near -11', createProbeDesigns(30), (design) =>
    simulateMean(bimodal, design),
  ),
  ...createScenarios(
    'log-probability with median -0.5',
    createProbeDesigns(40),
    (design) => simulateMean(createLogLogitNormal(0.43, 2), design),
    LONG_TAIL,
  ),
  ...createScenarios(
    'saturated with 3% at -45',
    createProbeDesigns(60),
    (design) => simulateMean(belowFloor, design),
    LONG_TAIL,
  ),
  ...createScenarios(
    'saturated margin with 4% at -12',
    createProbeDesigns(36),
    (design) => simulateMean(saturatedMargin, design),
    LONG_TAIL,
  ),
  ...createScenarios(
    'saturated − bimodal',
    [createClusterDesign(90, 1, 2, 9)],
    (design) => simulatePairedDifference(belowFloor, bimodal, design),
    LONG_TAIL,
  ),
  ...createScenarios(
    'saturated − saturated',
    [createSeedDesign(3, 0.1, 36)],
    (design) => simulatePairedDifference(belowFloor, createLogLogitNormal(7, 2), design),
    LONG_TAIL,
  ),
  ...createScenarios(
    'rate 85%',
    [{ ...createClusterDesign(120, 1, 1, 2, 12), seeds: 4, seedShare: 0.1 }],
    (design) => simulateMean(createBernoulli(0.85), design),
  ),
  ...createScenarios('ratio of normals', [createSeedDesign(2, 0.1, 25)], (design) =>
    simulateRatio(createNormal(9, 3), createNormal(6, 2), design),
  ),
])
