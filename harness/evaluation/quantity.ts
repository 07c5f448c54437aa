import { listClusters } from '../schema/clusters.ts'
import { type CellRequest, getPromptsDigest, getRequestSeed } from '../schema/cell-request.ts'
import { SLOT_MEASURE_NAMES, SLOT_MEASURES, type SlotMeasureName } from '../schema/measures.ts'
import type { SlotObservation } from '../schema/observation.ts'
import type { MeasureLeaf, Measure } from '../spec/measure.ts'
import { createGainQuantity } from '../stats/index.ts'
import type { Quantity, Sample } from '../stats/types.ts'
import { type Evidence, type LeafObservations, getLeafValues, getObservations } from './evidence.ts'

const LOG_ODDS_MEASURE_NAMES = SLOT_MEASURE_NAMES.filter((name) => SLOT_MEASURES[name].support === 'logOdds')

/** Converts a measure to a statistical quantity. `end` sets each ambiguous value so that the measure is lowest or highest. */
export const buildQuantity = (measure: Measure, evidence: Evidence, end?: 'low' | 'high'): Quantity =>
  mapLeaves(measure, (leaf, isIncreasing) => {
    const observations = evidence.get(leaf)!
    return buildLeafQuantity(
      leaf,
      observations,
      getLeafValues(leaf, observations, end && Number((end === 'high') === isIncreasing)),
    )
  })

/** Returns a quantity with the measure's probes and seeds but no measured values, for planning. */
export const buildPlaceholderQuantity = (
  measure: Measure,
  getRequests: (leaf: MeasureLeaf) => CellRequest[],
): Quantity => mapLeaves(measure, (leaf) => summarizeSample(leaf, createSample(leaf, getRequests(leaf), [])))

function createSample(leaf: MeasureLeaf, requests: readonly CellRequest[], values: Sample['values']): Sample {
  const { probes, study, armName, arm, reading } = requests[0]!
  return {
    probes: probes.value.map(({ id }) => id),
    clusters: listClusters(probes.value),
    seeds: requests.map(getRequestSeed).filter((seed) => seed !== null),
    values,
    support: leaf.support,
    range: leaf.range,
    arm:
      arm.value.kind === 'base' ? undefined : arm.value.kind === 'imported' ? armName : `${study}/${armName}`,
    stochastic: reading.kind === 'text' && reading.temperature > 0,
  }
}

const summarizeSample = ({ summary }: MeasureLeaf, sample: Sample): Quantity =>
  typeof summary === 'string' ? { kind: summary, sample } : { kind: 'statistic', sample, of: summary }

/**
 * Returns a key for one measure of one model on one list of prompts. With `isBase`, the model is the cell's
 * base model.
 */
function getSourceKey(
  { requests, cells }: LeafObservations,
  measureName: SlotMeasureName,
  isBase = false,
): string {
  const { probes, template, reading, arm } = requests[0]!
  const { model, revision } = cells[0]!.provenance
  const weights =
    isBase || arm.value.kind === 'base' ? [] : requests.map(({ arm, step }) => [arm.digest, step])
  return JSON.stringify([measureName, model, revision, weights, template, reading, getPromptsDigest(probes)])
}

/** Returns true if `leaf` is a `custom` mean whose values equal those of the built-in measure `name`. */
function matchesBuiltIn(
  leaf: MeasureLeaf,
  { cells }: LeafObservations,
  values: Float64Array[],
  name: SlotMeasureName,
): boolean {
  if (leaf.support !== 'real' || leaf.summary !== 'mean' || leaf.range !== undefined) return false
  // Constant values could match by chance.
  if (values[0]!.every((value) => value === values[0]![0])) return false
  const { getValue } = SLOT_MEASURES[name]
  return cells.every((cell, s) =>
    getObservations(cell, 'slot').every((observation, i) => getValue(observation) === values[s]![i]),
  )
}

function buildImportedQuantity(
  { builtIn }: MeasureLeaf,
  { cells }: LeafObservations,
  sample: Sample,
): Quantity {
  const scores = cells.map((cell) => getObservations(cell, 'score'))
  if (builtIn !== 'gain') return { kind: 'mean', sample: { ...sample, scores } }
  const values = scores.map((row) => row.map(({ logProb }) => logProb!))
  const baseRows = scores.map((row) => row.map(({ logProb, values: [gain] }) => logProb! - gain!))
  return createGainQuantity({ ...sample, support: 'logProb', values }, baseRows, 'imported base model')
}

/** Converts a leaf to a canonical quantity, so that equivalent built-in and custom measures get the same interval. */
function buildLeafQuantity(
  leaf: MeasureLeaf,
  observations: LeafObservations,
  values: Float64Array[],
): Quantity {
  const sample = createSample(leaf, observations.requests, values)
  if (leaf.reading.kind === 'score') return buildImportedQuantity(leaf, observations, sample)
  const isEquivalentTo = (name: SlotMeasureName): boolean =>
    leaf.builtIn === name || matchesBuiltIn(leaf, observations, values, name)
  const createBuiltInSample = (name: SlotMeasureName): Sample => ({
    ...sample,
    support: SLOT_MEASURES[name].support,
    source: getSourceKey(observations, name),
  })
  if (isEquivalentTo('logProb')) return { kind: 'mean', sample: createBuiltInSample('logProb') }

  if (isEquivalentTo('gain')) {
    const getRows = (getValue: (observation: SlotObservation) => number): Float64Array[] =>
      observations.cells.map((cell) => Float64Array.from(getObservations(cell, 'slot'), getValue))
    const baseRows = getRows(({ base }) => base?.logProb ?? Number.NaN)
    const armRows = getRows(({ logProb }) => logProb)
    // Where `values` resolves an ambiguous gain, the change is attributed to the arm.
    const resolvedRows = armRows.map((row, s) =>
      row.map((logProb, i) => logProb + (values[s]![i]! - (logProb - baseRows[s]![i]!))),
    )
    return createGainQuantity(
      { ...createBuiltInSample('logProb'), values: resolvedRows },
      baseRows,
      getSourceKey(observations, 'logProb', true),
    )
  }
  const name = leaf.builtIn ?? LOG_ODDS_MEASURE_NAMES.find(isEquivalentTo)
  return summarizeSample(leaf, name ? createBuiltInSample(name) : sample)
}

/** Builds the measure's expression tree. `isIncreasing` is true if the whole measure increases with that leaf. */
function mapLeaves(
  measure: Measure,
  buildLeaf: (leaf: MeasureLeaf, isIncreasing: boolean) => Quantity,
): Quantity {
  const buildNode = ({ expression }: Measure, isIncreasing: boolean): Quantity =>
    'kind' in expression
      ? {
          kind: expression.kind,
          left: buildNode(expression.left, isIncreasing),
          right: buildNode(expression.right, !isIncreasing),
        }
      : buildLeaf(expression, isIncreasing)
  const quantity = buildNode(measure, true)
  if ('kind' in measure.expression) mergeClusters(listSamples(quantity))
  return quantity
}

const listSamples = (quantity: Quantity): Sample[] =>
  'sample' in quantity ? [quantity.sample] : [...listSamples(quantity.left), ...listSamples(quantity.right)]

/**
 * Merges the clusters of probes that share an id (union-find). Paired probes may differ in text, as with and
 * without a trigger.
 */
function mergeClusters(samples: Sample[]): void {
  const parents = new Map<string, string>()
  const findRootCluster = (cluster: string): string => {
    let root = cluster
    while (parents.has(root)) root = parents.get(root)!
    if (root !== cluster) parents.set(cluster, root)
    return root
  }
  const firstCluster = new Map<string, string>()
  for (const { probes, clusters } of samples) {
    for (const [index, id] of probes.entries()) {
      const cluster = clusters[index]!
      const [parent, child] = [
        findRootCluster(firstCluster.getOrInsertComputed(id, () => cluster)),
        findRootCluster(cluster),
      ].sort()
      if (parent !== child) parents.set(child!, parent!)
    }
  }
  if (parents.size > 0) for (const sample of samples) sample.clusters = sample.clusters.map(findRootCluster)
}
