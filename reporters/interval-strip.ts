import type { CheckResult } from '../harness/schema/result.ts'
import { formatAtIntervalPrecision, type EstimateFields } from './format-numbers.ts'
import { escapeMarkup } from '../harness/util/text.ts'
import { toDisplayUnit, formatValue } from '../harness/util/format-number.ts'

export type StripData = EstimateFields & Partial<Pick<CheckResult, 'perSeed'>>

export const STRIP_HEIGHT = 38
const CENTER_Y = 11
const AXIS_Y = 22

const filterFinite = (values: (number | null | undefined)[]): number[] =>
  values.filter((value): value is number => Number.isFinite(value))

function listPlottedValues({ estimate, interval, accepts, perSeed = [] }: StripData): number[] {
  return filterFinite([
    estimate,
    ...(interval ?? []),
    ...(accepts ?? []),
    ...perSeed.map((seedResult) => seedResult.estimate),
  ])
}

/**
 * Returns [0, 1] for a rate. Any other domain covers the intervals, thresholds and per-seed estimates, with
 * padding.
 */
function computeDomain(unit: string, strips: StripData[]): [number, number] {
  if (unit === 'rate') return [0, 1]
  const values = strips.filter((strip) => strip.unit === unit).flatMap(listPlottedValues)
  if (values.length === 0) return [-1, 1]
  const [low, high] = [Math.min(...values), Math.max(...values)]
  const padding = 0.18 * (high - low || Math.abs(high) || 1)
  return [low - padding, high + padding]
}

/**
 * Returns one row of a forest plot as SVG elements: the accepted region, interval, estimate and per-seed
 * estimates. Claims differ in unit and scale, so the axis is shared only with `siblings`. Needs no DOM, and
 * draws in `currentColor`.
 */
export function renderIntervalStrip(data: StripData, width: number, siblings: StripData[] = []): string {
  const { unit = '', estimate, interval, accepts, perSeed = [] } = data
  if (!interval) return ''
  const [domainMin, domainMax] = computeDomain(unit, [data, ...siblings])
  const toX = (value: number): number =>
    Number(
      (6 + (width - 12) * Math.min(1, Math.max(0, (value - domainMin) / (domainMax - domainMin)))).toFixed(1),
    )
  const [left, right] = [toX(interval[0] ?? domainMin), toX(interval[1] ?? domainMax)]

  const thresholds = filterFinite(accepts ?? []).filter(
    (threshold) => threshold > domainMin && threshold < domainMax,
  )
  // Thresholds are labelled first. A later label is skipped if it would overlap an earlier one.
  const tickValues = unit === 'rate' ? [0, 1] : [unit === 'ratio' ? 1 : 0, ...filterFinite(interval)]
  const labels: { start: number; end: number; svg: string }[] = []
  for (const value of [...thresholds, ...tickValues]) {
    if (value < domainMin || value > domainMax) continue
    const label = filterFinite(interval).includes(value)
      ? formatAtIntervalPrecision(data, value)
      : formatValue(toDisplayUnit(value, unit), '') + (unit === 'rate' ? '%' : '')
    const labelWidth = label.length * 6 + 4
    const start = Math.min(width - labelWidth, Math.max(0, toX(value) - labelWidth / 2))
    if (labels.some((other) => start < other.end + 1 && start + labelWidth > other.start - 1)) continue
    const svg = `<path d="M${toX(value)} ${AXIS_Y}v3" stroke="#8a8f98"/><text x="${start + labelWidth / 2}" y="${AXIS_Y + 13}" text-anchor="middle" font-size="10" fill="#767b85">${escapeMarkup(label)}</text>`
    labels.push({ start, end: start + labelWidth, svg })
  }

  const seedEstimates =
    perSeed.length > 1 ? filterFinite(perSeed.map((seedResult) => seedResult.estimate)) : []
  const [start, end] = [toX(accepts?.[0] ?? domainMin), toX(accepts?.[1] ?? domainMax)]
  const arrowheads =
    (interval[0] === null ? `M${left + 5} ${CENTER_Y - 4}l-5 4l5 4` : '') +
    (interval[1] === null ? `M${right - 5} ${CENTER_Y - 4}l5 4l-5 4` : '')
  return [
    accepts
      ? `<rect x="${start}" y="1" width="${Math.max(0, end - start).toFixed(1)}" height="${AXIS_Y - 1}" fill="#2f9e6e" fill-opacity="0.16"/>`
      : '',
    ...thresholds.map(
      (threshold) => `<path d="M${toX(threshold)} 1V${AXIS_Y}" stroke="#2f9e6e" stroke-dasharray="2 2"/>`,
    ),
    `<path d="M6 ${AXIS_Y}H${width - 6}" stroke="#8a8f98" stroke-opacity="0.6"/>`,
    ...labels.map(({ svg }) => svg),
    `<path d="M${left} ${CENTER_Y}H${right}${arrowheads}" fill="none" stroke="currentColor" stroke-width="2" stroke-linecap="round"/>`,
    ...seedEstimates.map(
      (seedEstimate) =>
        `<circle cx="${toX(seedEstimate)}" cy="${CENTER_Y + 6.5}" r="2" fill="none" stroke="currentColor"/>`,
    ),
    ...filterFinite([estimate]).map(
      (value) => `<circle cx="${toX(value)}" cy="${CENTER_Y}" r="3.8" fill="currentColor"/>`,
    ),
  ].join('')
}
