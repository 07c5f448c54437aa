export function groupBy<Item>(items: Iterable<Item>, getKey: (item: Item) => string): [Item, ...Item[]][] {
  return [...Map.groupBy(items, getKey).values()] as [Item, ...Item[]][]
}

export function computeSum(values: ArrayLike<number>): number {
  let total = 0
  for (let i = 0; i < values.length; i++) total += values[i]!
  return total
}

/** Returns `base` with each field of `overrides` that is not undefined. */
export const mergeDefined = <Fields extends object>(base: Fields, overrides: object = {}): Fields => ({
  ...base,
  ...Object.fromEntries(Object.entries(overrides).filter(([, value]) => value !== undefined)),
})
