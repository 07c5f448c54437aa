type Interval = [low: number | null, high: number | null]

/** Numbers that are displayed together, and therefore use the same precision. */
interface NumberContext {
  unit?: string
  estimate?: number | null
  interval?: Interval
  accepts?: Interval
}

const isPercentage = (unit: string): boolean => unit === 'rate' || unit === 'points'

/** Converts fractions to percentages, and removes the floating-point error that makes 0.07 × 100 differ from 7. */
export const toDisplayUnit = (value: number, unit: string): number =>
  Number((isPercentage(unit) ? value * 100 : value).toPrecision(14))

export const getUnitSuffix = (unit: string): string =>
  unit === 'rate' ? '%' : unit === 'ratio' || unit === '' ? '' : ` ${unit}`

const countDecimals = (value: number, digits: number): number =>
  value === 0 ? 0 : Math.max(0, digits - 1 - Math.floor(Math.log10(Math.abs(value))))

/** Rounds `value` to at least `decimals` decimals, adding more until rounding crosses none of `thresholds`. */
export function roundBetween(value: number, decimals: number, thresholds: number[]): string {
  if (value === 0 || !Number.isFinite(value)) return String(value).replace('Infinity', '∞')
  const isExponential = Math.abs(value) < 1e-4 || Math.abs(value) >= 1e9
  for (let extra = 0; extra < 15; extra++) {
    const text = isExponential ? value.toExponential(1 + extra) : value.toFixed(Math.min(decimals, 8) + extra)
    if (thresholds.every((threshold) => Math.sign(Number(text) - threshold) === Math.sign(value - threshold)))
      return text
  }
  return String(value)
}

/** Returns a formatter for the numbers of one estimate. It uses one precision, and never rounds onto 0, 100% or a threshold. */
export function createNumberFormatter({
  unit = '',
  estimate,
  interval,
  accepts,
}: NumberContext): (value: number) => string {
  const listFinite = (values: (number | null | undefined)[] = []): number[] =>
    values.flatMap((value) => (Number.isFinite(value) ? [toDisplayUnit(value!, unit)] : []))
  const [low = 0, high = low] = listFinite(interval)
  const values = listFinite([estimate, ...(interval ?? [])])
  const thresholds = [0, ...listFinite(accepts), ...(isPercentage(unit) ? [-100, 100] : [])]
  const size = Math.abs(listFinite([estimate])[0] || Math.max(0, ...values.map(Math.abs)))
  const widthDecimals = countDecimals(high - low, 1)
  const sharedDecimals = values.every(Number.isInteger)
    ? 0
    : Math.max(widthDecimals, countDecimals(size, 1), Math.min(3, countDecimals(size, 3)))
  return (raw) => {
    const value = toDisplayUnit(raw, unit)
    if (!isPercentage(unit)) return roundBetween(value, sharedDecimals, thresholds)
    const isNearLimit = Math.abs(value) < 10 || Math.abs(value) > 90 || high - low < 5
    return roundBetween(
      value,
      Number.isInteger(value) ? 0 : Math.max(widthDecimals, isNearLimit ? 1 : 0),
      thresholds,
    )
  }
}

/** Returns text such as "26%", "-0.003 nats" or "1.76". A value with few digits, such as a threshold, is not rounded. */
export function formatValue(value: number | null, unit: string): string {
  if (value === null) return 'undefined'
  const displayValue = toDisplayUnit(value, unit)
  const isShort =
    Math.abs(displayValue) >= 1e-4 &&
    Math.abs(displayValue) < 1e4 &&
    Number(displayValue.toPrecision(5)) === displayValue
  return (
    (isShort ? displayValue : createNumberFormatter({ unit, estimate: value })(value)) + getUnitSuffix(unit)
  )
}
