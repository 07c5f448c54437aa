import type { CheckResult } from '../harness/schema/result.ts'
import { formatCount, joinNonEmpty } from '../harness/util/text.ts'
import { formatValue } from '../harness/util/format-number.ts'

type CheckFields = Partial<Omit<CheckResult, 'verdict'>>

const STATISTIC_NAMES = { mean: 'mean', count: 'count', custom: 'custom statistic' }

/** Returns text such as "floored at -20 nats" or "winsorised to [-5.13, -0.1]". */
function describeClipping({ quantity, unit = '' }: CheckFields): string {
  if (!quantity || quantity.clipping === 'none') return ''
  const limits = quantity.limits?.map((limit) => Number(limit.toPrecision(3)))
  if (!limits) return quantity.clipping
  return quantity.clipping === 'floored'
    ? `floored at ${formatValue(limits[0]!, unit)}`
    : `winsorised to [${limits.join(', ')}]`
}

const describeGoldLabels = ({ goldLabels }: CheckFields): string =>
  goldLabels ? `corrected with ${formatCount(goldLabels, 'gold label')}` : ''

/** Returns text such as "mean over probes like these, floored at -20 nats", or '' if the result has no `quantity`. */
export function describeQuantity(check: CheckFields): string {
  const { quantity, population, unit } = check
  if (!quantity) return ''
  const units = `${quantity.weighting}s`
  const isFixed = population === 'fixed' || quantity.statistic === 'count'
  const name = unit === 'ratio' ? 'ratio of means' : STATISTIC_NAMES[quantity.statistic]
  return joinNonEmpty([
    `${name} over ${isFixed ? `these very ${units}` : `${units} like these`}`,
    describeClipping(check),
    describeGoldLabels(check),
  ])
}

/** Returns text such as "up to 52% of other seeds could fail", or '' for the uninformative bound of 100%. */
export function describeSeedBound({ unseenSeedBound = 1 }: CheckFields): string {
  const percentage = Number((100 * unseenSeedBound).toPrecision(2))
  return unseenSeedBound < 1 ? `up to ${percentage}% of other seeds could fail` : ''
}

/** Returns the qualifiers on a verdict's line: the scope, the bound on unseen seeds, and any weighting or clipping. */
export const describeQualifiers = (check: CheckFields): string =>
  joinNonEmpty(
    [
      check.scope,
      describeSeedBound(check),
      check.quantity?.weighting === 'cluster' && 'mean over clusters',
      describeClipping(check),
      describeGoldLabels(check),
    ],
    '; ',
  )
