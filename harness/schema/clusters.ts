import { getLastQuestion } from './replies.ts'
import { normalizeQuestion } from '../util/normalize-text.ts'
import type { DefinedProbe } from './cell-request.ts'

const clustersByProbes = new WeakMap<readonly DefinedProbe[], string[]>()

/**
 * Returns each probe's cluster. The default cluster, the last question, is normalised here and not in the probe's
 * definition, because recordings store a digest of that definition.
 */
export const listClusters = (probes: readonly DefinedProbe[]): string[] =>
  clustersByProbes.getOrInsertComputed(probes, () =>
    probes.map(({ cluster, messages }) =>
      cluster === getLastQuestion(messages) ? normalizeQuestion(cluster) : cluster,
    ),
  )
