import { ClaimcheckError } from '../util/errors.ts'
import { INTERVAL_METHODS } from './interval-methods.ts'
import type { Method, StatsOptions, Population, SeedScope } from './types.ts'

export interface ResolvedStatsOptions {
  level: number
  /** The one-sided error rate, (1 − `level`) / 2. */
  tailProbability: number
  method: Method
  draws: number
  /** Undefined selects the default, which differs from an explicit `each`: see `StatsOptions.scope`. */
  scope?: SeedScope
  population: Population
  unseenSeedBound?: number
}

export function getTailProbability(level: number): number {
  if (!(level >= 0.5 && level < 1))
    throw new ClaimcheckError(
      'INVALID_CONFIDENCE_LEVEL',
      `level must be at least 0.5 and below 1, such as 0.95; got ${level}.`,
    )
  return (1 - level) / 2
}

export function resolveOptions(options: StatsOptions = {}): ResolvedStatsOptions {
  const { level = 0.95, method = 'auto', scope, population = 'sampled', unseenSeedBound } = options
  let { draws } = options
  const tailProbability = getTailProbability(level)
  if (!INTERVAL_METHODS.includes(method))
    throw new ClaimcheckError(
      'INVALID_STATS_OPTION',
      `method must be one of ${INTERVAL_METHODS.join(', ')}; got "${method}".`,
    )
  if (scope !== undefined && scope !== 'recipe' && scope !== 'each')
    throw new ClaimcheckError('INVALID_STATS_OPTION', `scope must be "recipe" or "each"; got "${scope}".`)
  if (population !== 'sampled' && population !== 'fixed')
    throw new ClaimcheckError(
      'INVALID_STATS_OPTION',
      `population must be "sampled" or "fixed"; got "${population}".`,
    )
  if (unseenSeedBound !== undefined && !(unseenSeedBound > 0 && unseenSeedBound < 1))
    throw new ClaimcheckError(
      'INVALID_STATS_OPTION',
      `unseenSeedBound must be between 0 and 1, such as 0.2; got ${unseenSeedBound}.`,
    )
  if (draws !== undefined && !(Number.isInteger(draws) && draws >= 100))
    throw new ClaimcheckError(
      'INVALID_STATS_OPTION',
      `draws must be an integer of at least 100; got ${draws}.`,
    )
  // An extreme quantile needs more draws, so that about 10 replicates lie beyond it.
  draws ??= Math.min(1e6, Math.max(10_000, Math.round(10 / tailProbability)))
  return { level, tailProbability, method, draws, scope, population, unseenSeedBound }
}
