import { createHash } from 'node:crypto'
import { uniformFloat64 } from 'pure-rand/distribution/uniformFloat64'
import { xoroshiro128plus } from 'pure-rand/generator/xoroshiro128plus'

export interface Random {
  uniform(): number
  normal(): number
  normals(count: number): Float64Array
}

/**
 * Returns a generator seeded by `name`, so that a scenario draws the same numbers regardless of which others
 * run.
 */
export function createRandom(name: string): Random {
  const generator = xoroshiro128plus(createHash('sha256').update(name).digest().readInt32LE())
  generator.jump()
  const uniform = () => uniformFloat64(generator)
  const normal = () => Math.sqrt(-2 * Math.log(1 - uniform())) * Math.cos(2 * Math.PI * uniform())
  return { uniform, normal, normals: (count) => new Float64Array(count).map(normal) }
}
