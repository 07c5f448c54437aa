import { readdirSync, readFileSync } from 'node:fs'
import type { Cell } from '../../harness/schema/observation.ts'
import type { Interval, Quantity, Sample } from '../../harness/stats/index.ts'
import { createIds } from '../stats/samples.ts'
import type { Random } from './random.ts'

/** The size of the study that is drawn from one sample of a population. */
export interface StudySize {
  clusterCount: number
  seeds: number[]
}

export const listSamples = (quantity: Quantity): Sample[] =>
  'sample' in quantity ? [quantity.sample] : [...listSamples(quantity.left), ...listSamples(quantity.right)]

const computeMean = (values: Float64Array) =>
  values.reduce((total, value) => total + value, 0) / values.length

/**
 * A finite population: a quantity over many clusters and a pool of seeds. Studies are drawn from it with
 * replacement, so each true value is an exact sum, computed here without the harness.
 */
export class Population {
  readonly #quantity: Quantity
  readonly #sizes: Map<Sample, StudySize>
  /** The columns of each cluster. */
  readonly #clusters = new Map<Sample, number[][]>()
  readonly #clusterMeans = new Map<ArrayLike<number>, Float64Array>()
  readonly #leafValues = new Map<ArrayLike<number>, number>()
  readonly #ids = new Map<string, string[]>()
  /** The pool index of each seed in the last study. */
  #poolIndices = new Map<number, number>()

  constructor(quantity: Quantity, sizes: StudySize[]) {
    this.#quantity = quantity
    const samples = listSamples(quantity)
    this.#sizes = new Map(samples.map((sample, index) => [sample, sizes[index] ?? sizes[0]]))
    for (const sample of samples) {
      const clusters = [...Map.groupBy(sample.probes.keys(), (column) => sample.clusters[column]).values()]
      this.#clusters.set(sample, clusters)
      for (const row of sample.values)
        this.#clusterMeans.set(
          row,
          Float64Array.from(clusters, (columns) => computeMean(Float64Array.from(columns, (c) => row[c]))),
        )
    }
  }

  drawStudy(random: Random): Quantity {
    const drawIndex = (count: number) => Math.floor(random.uniform() * count)
    const layouts = new Map<string, { columns: number[]; probes: string[]; clusters: string[] }>()
    this.#poolIndices = new Map()
    const drawLayout = (sample: Sample, prefix: string) => {
      const pool = this.#clusters.get(sample)
      const drawn = Array.from(
        { length: this.#sizes.get(sample).clusterCount },
        () => pool[drawIndex(pool.length)],
      )
      const columns = drawn.flat()
      const probes = this.#ids.getOrInsertComputed(`${prefix} ${columns.length}`, () =>
        createIds(columns.length, prefix),
      )
      return { columns, probes, clusters: drawn.flatMap((cluster, c) => cluster.map(() => probes[c])) }
    }
    const drawNode = (node: Quantity): Quantity => {
      if (!('sample' in node)) return { ...node, left: drawNode(node.left), right: drawNode(node.right) }
      const { sample } = node
      const { seeds } = this.#sizes.get(sample)
      const prefix = sample.probes[0]
      const { columns, probes, clusters } = layouts.getOrInsertComputed(prefix, () =>
        drawLayout(sample, prefix),
      )
      if (sample.values.length > 1)
        for (const seed of seeds)
          this.#poolIndices.getOrInsertComputed(seed, () => drawIndex(sample.values.length))
      const values = this.#getRows(sample).map((row) => columns.map((column) => row[column]))
      return { ...node, sample: { ...sample, probes, clusters, seeds, values } }
    }
    return drawNode(this.#quantity)
  }

  #getRows(sample: Sample, seed?: number | 'pool'): readonly ArrayLike<number>[] {
    const { seeds } = this.#sizes.get(sample)
    if (sample.values.length === 1 || (seed === 'pool' && seeds.length > 1)) return sample.values
    return (seeds.includes(seed as number) ? [seed as number] : seeds).map(
      (rowSeed) => sample.values[this.#poolIndices.get(rowSeed)],
    )
  }

  /** The true value at one seed of the last study, or the mean over the pool of seeds. */
  getTrueValue(seed?: number | 'pool', limits?: Interval, operand?: 'left' | 'right'): number {
    const node: Quantity = operand ? this.#quantity[operand] : this.#quantity
    if (!limits) return this.#evaluate(node, seed)
    const values = this.#getClusterValues(node, seed)
    let total = 0
    for (let c = 0; c < values.length; c++) total += Math.min(limits[1], Math.max(limits[0], values[c]))
    return total / values.length
  }

  #evaluate(node: Quantity, seed?: number | 'pool'): number {
    if (!('sample' in node)) {
      const [left, right] = [this.#evaluate(node.left, seed), this.#evaluate(node.right, seed)]
      return node.kind === 'ratio' ? left / right : left - right
    }
    const evaluateRow = (row: ArrayLike<number>) =>
      node.kind === 'statistic' ? node.of(Float64Array.from(row)) : computeMean(this.#clusterMeans.get(row))
    return computeMean(
      Float64Array.from(this.#getRows(node.sample, seed), (row) =>
        this.#leafValues.getOrInsertComputed(row, evaluateRow),
      ),
    )
  }

  #getClusterValues(node: Quantity, seed?: number | 'pool'): Float64Array {
    if (!('sample' in node)) {
      const right = this.#getClusterValues(node.right, seed)
      return this.#getClusterValues(node.left, seed).map((value, c) => value - right[c])
    }
    const rows = this.#getRows(node.sample, seed).map((row) => this.#clusterMeans.get(row))
    if (rows.length === 1) return rows[0]
    const means = new Float64Array(rows[0].length)
    for (const row of rows) for (let c = 0; c < means.length; c++) means[c] += row[c] / rows.length
    return means
  }
}

const RECORDINGS = new URL('../../fixtures/recordings/', import.meta.url)

/** The cells of each recording, by its name. */
export const readRecordings = (): [name: string, cells: Cell[]][] =>
  readdirSync(RECORDINGS)
    .filter((file) => file.endsWith('.json'))
    .map((file) => [
      file.replace('.json', ''),
      JSON.parse(readFileSync(new URL(file, RECORDINGS), 'utf8')).cells,
    ])
