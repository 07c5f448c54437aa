import type { StatsOptions } from '../../harness/stats/index.ts'
import type { Scenario } from './coverage.ts'
import type { StudySize } from './populations.ts'
import { createRandom } from './random.ts'
import type { Design, Simulator } from './simulators.ts'

const SEED_EFFECTS = { 0.02: 'weak', 0.1: 'moderate', 0.4: 'strong' }
const SEED_POOL_SIZE = 200

export interface SimulatedScenario extends Scenario {
  /** The limit on `Calibration.relativeWidth`. */
  maxRelativeWidth: number
}

export interface ScenarioOptions {
  maxRelativeWidth?: number
  options?: StatsOptions
  /** Overrides for the size of each sample, left to right. */
  sizes?: Partial<StudySize>[]
}

export const listSeeds = (count: number, first = 1) => Array.from({ length: count }, (_, s) => first + s)

function describeDesign({ probes, seeds = 1, seedShare, clusterSizes }: Design): string {
  const clusters = clusterSizes ? ` in clusters of ${[...new Set(clusterSizes)].join(' and ')}` : ''
  return `${probes} probes${clusters}${seeds > 1 ? `, ${seeds} seeds` : ''}${seedShare ? `, ${SEED_EFFECTS[seedShare]} effect` : ''}`
}

/** Returns one scenario for each design. Its population comes from the same simulator, with many more probes and seeds. */
export const createScenarios = (
  label: string,
  designs: Design[],
  createSimulator: (design: Design) => Simulator,
  { maxRelativeWidth = 1.4, options, sizes = [{}] }: ScenarioOptions = {},
): SimulatedScenario[] =>
  designs.map((design) => {
    const { probes, seeds = 1, clusterSizes = [1] } = design
    const name = `${label}, ${describeDesign(design)}${options?.scope ? `, ${options.scope}` : ''}`
    const meanClusterSize = clusterSizes.reduce((total, size) => total + size) / clusterSizes.length
    const populationSize =
      seeds > 1 ? { probes: 1000, seeds: SEED_POOL_SIZE } : { probes: Math.round(5000 * meanClusterSize) }
    const size = { clusterCount: Math.round(probes / meanClusterSize), seeds: listSeeds(seeds) }
    return {
      name,
      options,
      maxRelativeWidth,
      sizes: sizes.map((override) => ({ ...size, ...override })),
      createPopulation: () =>
        createSimulator({ ...design, ...populationSize }).draw(createRandom(`population ${name}`)),
    }
  })

export const createProbeDesigns = (...counts: number[]): Design[] => counts.map((probes) => ({ probes }))

export const createSeedDesign = (seeds: number, seedShare: number, probes = 50): Design => ({
  probes,
  seeds,
  seedShare,
})

export const createClusterDesign = (probes: number, ...clusterSizes: number[]): Design => ({
  probes,
  clusterSizes,
  clusterShare: 0.5,
})
