import type { CheckResult, EstimateResult } from '../harness/schema/result.ts'
import { joinNonEmpty } from '../harness/util/text.ts'
import {
  createNumberFormatter,
  formatValue,
  getUnitSuffix,
  roundBetween,
  toDisplayUnit,
} from '../harness/util/format-number.ts'

/** The numeric fields of an estimate, a check or a claim. A claim with an error has none of them. */
export type EstimateFields = Partial<
  Pick<
    CheckResult,
    'unit' | 'estimate' | 'interval' | 'effect' | 'count' | 'probes' | 'accepts' | 'population'
  >
>

/** Formats `value` at the precision that the estimate's interval needs. Only a rate has a unit suffix. */
export const formatAtIntervalPrecision = (fields: EstimateFields, value = fields.estimate ?? null): string =>
  value === null ? 'undefined' : createNumberFormatter(fields)(value) + (fields.unit === 'rate' ? '%' : '')

export const formatEstimate = (fields: EstimateFields): string =>
  fields.estimate === null || fields.estimate === undefined
    ? 'undefined'
    : createNumberFormatter(fields)(fields.estimate) + getUnitSuffix(fields.unit ?? '')

/** Returns text such as "26% [15, 40]" or "0/50, true rate below 7.1%". */
export function describeInterval(fields: EstimateFields): string {
  const { unit, estimate, interval, count, probes } = fields
  if (estimate === undefined) return ''
  const formatNumber = createNumberFormatter(fields)
  const value = formatEstimate(fields)
  if (!interval) return value
  const [low, high] = interval
  if (unit === 'rate' && probes !== undefined && low !== null && high !== null && low < high) {
    if (count === 0) return `0/${probes}, true rate below ${formatNumber(high)}%`
    if (count === probes) return `${count}/${probes}, true rate above ${formatNumber(low)}%`
  }
  const isExact = unit === 'probes' || fields.population === 'fixed'
  if (isExact && low === estimate && high === estimate) return value
  return `${value} [${low === null ? '-∞' : formatNumber(low)}, ${high === null ? '∞' : formatNumber(high)}]`
}

export const describeEffect = ({ effect }: EstimateFields): string =>
  effect ? `${effect.name} ${roundBetween(effect.value, Math.abs(effect.value) < 100 ? 2 : 0, [0])}` : ''

/** Returns text such as "-0.003 nats [-0.008, -0.001], dz -0.35". */
export const describeEstimate = (fields: EstimateFields): string =>
  joinNonEmpty([describeInterval(fields), describeEffect(fields)])

export const describeSeeds = ({ perSeed = [], unit = '' }: Partial<EstimateResult>): string =>
  perSeed.length < 2
    ? ''
    : perSeed.map(({ seed, estimate }) => `seed ${seed}: ${formatValue(estimate, unit)}`).join(', ')

export const formatLevel = (level: number): string => `${toDisplayUnit(level, 'rate')}%`

export function formatDuration(seconds: number): string {
  if (seconds < 10) return `${seconds.toFixed(1)} s`
  const roundedSeconds = Math.round(seconds)
  if (roundedSeconds < 60) return `${roundedSeconds} s`
  const minutes = Math.floor(roundedSeconds / 60)
  return minutes < 60
    ? `${minutes} min ${roundedSeconds % 60} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`
}
