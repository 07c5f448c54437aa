import { listCells, type Expression, countProbes, evaluateExpression } from './model/expression.ts'
import { findMinInteger } from './math.ts'
import { type PowerFunction, createPowerFunction } from './power.ts'
import { isInRegion } from './region.ts'
import type { ResolvedStatsOptions } from './options.ts'
import type { SampleSizeAdvice, Region } from './types.ts'

/** The power at the advised sample size, if the true value equals the estimate. */
const TARGET_POWER = 0.8
const MAX_PROBE_COUNT = 10_000_000
const CANDIDATE_SEED_COUNTS = [3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 70, 100]

/**
 * Returns the cheapest design with `TARGET_POWER`. It increases both probes and seeds only if that costs less
 * than half as much as increasing either.
 */
export function computeSampleSizeAdvice(
  expression: Expression,
  region: Region,
  options: ResolvedStatsOptions,
): SampleSizeAdvice {
  const computePower = createPowerFunction(expression, region, options)
  const probeCount = countProbes(expression)
  const seedCount = Math.min(
    ...listCells(expression).map((cell) => (cell.seeds.length > 1 ? cell.seeds.length : Infinity)),
  )
  const designs = [computeProbeAdvice(computePower, probeCount)]
  for (const count of CANDIDATE_SEED_COUNTS.filter((count) => count > seedCount)) {
    if (computePower(1, count) >= TARGET_POWER) {
      designs.push({ seeds: count })
      break
    }
    const probeAdvice = computeProbeAdvice((scaleFactor) => computePower(scaleFactor, count), probeCount)
    if (probeAdvice.probes) designs.push({ ...probeAdvice, seeds: count })
  }
  const computeRelativeCost = (design: SampleSizeAdvice): number =>
    ((design.probes ?? probeCount) / probeCount) *
    (design.seeds ? design.seeds / seedCount : 1) *
    Object.keys(design).length
  return (
    designs
      .filter((design) => design.probes ?? design.seeds)
      .sort((a, b) => computeRelativeCost(a) - computeRelativeCost(b))[0] ?? {}
  )
}

/** Returns the probe count for a per-seed claim, which is decided if every seed holds or one seed is refuted. */
export function computePerSeedAdvice(
  seedExpressions: readonly Expression[],
  region: Region,
  options: ResolvedStatsOptions,
  correctedOptions: ResolvedStatsOptions,
): SampleSizeAdvice {
  const failingExpressions = seedExpressions.filter(
    (seedExpression) => !isInRegion(region, evaluateExpression(seedExpression)),
  )
  const powerFunctions =
    failingExpressions.length > 0
      ? failingExpressions.map((seedExpression) =>
          createPowerFunction(seedExpression, region, correctedOptions),
        )
      : seedExpressions.map((seedExpression) => createPowerFunction(seedExpression, region, options))
  return computeProbeAdvice((scaleFactor) => {
    const seedPowers = powerFunctions.map((computePower) => computePower(scaleFactor))
    return failingExpressions.length > 0
      ? Math.max(...seedPowers)
      : seedPowers.reduce((product, seedPower) => product * seedPower)
  }, countProbes(seedExpressions[0]!))
}

/**
 * Returns the smallest probe count above `currentCount` whose ratio to `currentCount` satisfies
 * `isSufficient`.
 */
export const findMinProbeCount = (
  isSufficient: (scaleFactor: number) => boolean,
  currentCount: number,
): number | undefined =>
  findMinInteger(
    (probeCount) => isSufficient(probeCount / currentCount),
    currentCount + 1,
    Math.max(MAX_PROBE_COUNT, 100 * currentCount),
  )

function computeProbeAdvice(computePower: PowerFunction, currentCount: number): SampleSizeAdvice {
  const minCount = findMinProbeCount((scaleFactor) => computePower(scaleFactor) >= TARGET_POWER, currentCount)
  if (minCount === undefined) return {}
  // Round up to two significant figures, because the count depends on an estimate.
  const roundingUnit = 10 ** Math.max(0, String(minCount).length - 2)
  return { probes: Math.ceil(minCount / roundingUnit) * roundingUnit }
}
