import { gzipSync } from 'node:zlib'
import type { Observation } from '../../harness/schema/observation.ts'
import type { RunResult } from '../../harness/schema/result.ts'
import { computeDigest } from '../../harness/util/digest.ts'
import type { PageCell, PageRun, Point } from './payload.ts'

function toPoints(observation: Observation): Point[] {
  switch (observation.kind) {
    case 'slot': {
      const { probe, emitted, logProb, base, margin } = observation
      return [[probe, emitted ? 1 : 0, logProb, base?.logProb ?? null, margin ?? null]]
    }
    case 'text':
    case 'score':
      return []
  }
}

/** Returns the run's data as non-executable script elements. Identical conversation lists are embedded once. */
export function embedRunData(run: RunResult): string {
  const elements = new Map<string, string>()
  function embedCompressed(value: unknown): string {
    const id = `gzip-${computeDigest(value).slice(0, 16)}`
    if (!elements.has(id)) {
      const data = gzipSync(JSON.stringify(value)).toString('base64')
      elements.set(id, `<script type="application/gzip" id="${id}">${data}</script>`)
    }
    return id
  }
  const cells = run.cells.map(({ observations, conversations, ...cell }): PageCell => ({
    ...cell,
    points: observations.flatMap(toPoints),
    elementIds: {
      observations: embedCompressed(observations),
      conversations: conversations && embedCompressed(conversations),
    },
  }))
  // Escaping "<" prevents any text from closing the script element.
  const json = JSON.stringify({ ...run, cells } satisfies PageRun).replaceAll('<', '\\u003c')
  return [`<script type="application/json" id="run">${json}</script>`, ...elements.values()].join('\n')
}
