/** Returns the seeds common to all lists of two or more seeds, or undefined if fewer than two are common. */
export function findSharedSeeds(seedLists: readonly (readonly number[])[]): number[] | undefined {
  const [first = [], ...others] = seedLists.filter((seeds) => seeds.length > 1)
  const sharedSeeds = first.filter((seed) => others.every((seeds) => seeds.includes(seed)))
  return sharedSeeds.length > 1 ? sharedSeeds : undefined
}

/** Returns the length of the shortest list of several seeds or, if there is none, 1 (0 without any seed). */
export function countSeeds(seedLists: readonly (readonly number[])[]): number {
  const lengths = seedLists.map(({ length }) => length)
  return Math.max(...lengths) > 1 ? Math.min(...lengths.filter((length) => length > 1)) : Math.max(...lengths)
}
