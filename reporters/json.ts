import { omitKind } from '../harness/schema/observation.ts'
import type { Example, RunResult } from '../harness/schema/result.ts'

const serializeExamples = (examples: Example[]): object[] =>
  examples.map((example) => ({ ...example, observation: omitKind(example.observation) }))

/** Returns the text that `--json` writes and `readResult` reads. */
export function renderJson(run: RunResult): string {
  const claims = run.claims.map((claim) => ({
    ...claim,
    counterexamples: serializeExamples(claim.counterexamples),
    samples: serializeExamples(claim.samples),
  }))
  const cells = run.cells.map((cell) => ({ ...cell, observations: cell.observations.map(omitKind) }))
  return `${JSON.stringify({ ...run, claims, cells })}\n`
}
