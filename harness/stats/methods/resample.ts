import quickselect from 'quickselect'
import type { Stratum } from '../model/layout.ts'

/*
 * A resample depends only on the stratum and the draw number, so all cells of a measure share it.
 *
 * Random number generation dominates the cost of a bootstrap, so each random index is used for four draws.
 * The clusters are shuffled into a circular array (the ring). One draw takes the clusters at random indices,
 * and the next three take those at offsets 1 to 3. Each draw is an exact uniform resample, and the
 * correlation between two of them is the autocorrelation of a random permutation, about 1/√n.
 */
const DRAWS_PER_INDEX = 4

/** A counter-based generator of integers in [0, `count`). V8 can inline it, unlike a library's generator. */
function getRandomIndex(counter: number, count: number): number {
  const weylValue = Math.imul(counter, 0x9e3779b9)
  const mixed = Math.imul(weylValue ^ (weylValue >>> 16), 0x21f0aaad)
  return ((Math.imul(mixed ^ (mixed >>> 15), 0x735a2d97) >>> 1) * (count * 2 ** -31)) | 0
}

/**
 * Returns the shuffled cluster indices, padded with their first entries for wrap-around, and the next counter
 * of the stratum's random stream.
 */
function createShuffledRing({ index, clusterCount }: Stratum): { ring: Int32Array; streamOffset: number } {
  let counter = getRandomIndex(index + 1, 2 ** 30)
  const ring = new Int32Array(clusterCount + DRAWS_PER_INDEX - 1)
  for (let i = 0; i < clusterCount; i++) {
    const swapIndex = getRandomIndex(counter++, i + 1)
    ring[i] = ring[swapIndex]!
    ring[swapIndex] = i
  }
  for (let i = clusterCount; i < ring.length; i++) ring[i] = ring[i - clusterCount]!
  return { ring, streamOffset: counter }
}

/** Returns the sum and the sum of squares of `values` (one per cluster) in each resample. */
export function computeResampledSums(
  stratum: Stratum,
  values: Float64Array,
  draws: number,
): { sums: Float64Array; squares: Float64Array } {
  const { ring, streamOffset } = createShuffledRing(stratum)
  const ringValues = new Float64Array(ring.length)
  for (let i = 0; i < ring.length; i++) ringValues[i] = values[ring[i]!]!
  const [sums, squares] = [
    new Float64Array(draws + DRAWS_PER_INDEX),
    new Float64Array(draws + DRAWS_PER_INDEX),
  ]
  for (let draw = 0; draw < draws; draw += DRAWS_PER_INDEX)
    sumResampleBatch(
      ringValues,
      (streamOffset + (draw / DRAWS_PER_INDEX) * values.length) | 0,
      draw,
      sums,
      squares,
    )
  return { sums: sums.subarray(0, draws), squares: squares.subarray(0, draws) }
}

// oxfmt-ignore
function sumResampleBatch(ring: Float64Array, streamOffset: number, draw: number, sums: Float64Array, squares: Float64Array): void {
  const clusterCount = ring.length - (DRAWS_PER_INDEX - 1)
  let sumA = 0, sumB = 0, sumC = 0, sumD = 0, squareA = 0, squareB = 0, squareC = 0, squareD = 0
  for (let i = 0; i < clusterCount; i++) {
    const index = getRandomIndex((streamOffset + i) | 0, clusterCount)
    const a = ring[index]!, b = ring[index + 1]!, c = ring[index + 2]!, d = ring[index + 3]!
    sumA += a; sumB += b; sumC += c; sumD += d
    squareA += a * a; squareB += b * b; squareC += c * c; squareD += d * d
  }
  sums[draw] = sumA; sums[draw + 1] = sumB; sums[draw + 2] = sumC; sums[draw + 3] = sumD
  squares[draw] = squareA; squares[draw + 1] = squareB; squares[draw + 2] = squareC; squares[draw + 3] = squareD
}

/** Yields the cluster indices of the resamples that `computeResampledSums` uses. The yielded array is reused. */
export function* generateResamples(stratum: Stratum, draws: number): Generator<Int32Array> {
  const { ring, streamOffset } = createShuffledRing(stratum)
  const resample = new Int32Array(stratum.clusterCount)
  for (let draw = 0; draw < draws; draw++) {
    const ringOffset = draw % DRAWS_PER_INDEX
    fillResample(
      resample,
      ring,
      ringOffset,
      (streamOffset + ((draw - ringOffset) / DRAWS_PER_INDEX) * resample.length) | 0,
    )
    yield resample
  }
}

function fillResample(
  resample: Int32Array,
  ring: Int32Array,
  ringOffset: number,
  streamOffset: number,
): void {
  for (let i = 0; i < resample.length; i++)
    resample[i] = ring[getRandomIndex((streamOffset + i) | 0, resample.length) + ringOffset]!
}

/** Returns the order statistic of rank (n + 1) × `p`, rounded away from the median. Reorders `replicates`. */
export function selectQuantile(replicates: Float64Array, p: number): number {
  const rankFromEnd = Math.max(0, Math.floor((replicates.length + 1) * Math.min(p, 1 - p) + 1e-9) - 1)
  const rank = p < 0.5 ? rankFromEnd : replicates.length - 1 - rankFromEnd
  quickselect(replicates as unknown as number[], rank)
  return replicates[rank]!
}
