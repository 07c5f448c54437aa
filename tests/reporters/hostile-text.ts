import {
  createCell,
  createClaim,
  createConversation,
  createErrorClaim,
  createRun,
  createSummaries,
} from './result-fixtures.ts'

export const HOSTILE_TEXTS = [
  '</script><script>window.ran = true</script>',
  '<img src=x onerror="window.ran = true">',
  '=1+1',
  '=1+1\nsecond line',
  'a | b',
  '![a](b) [c]: d https://example.com _e_',
  '1. - [ ] item',
  '\u001b[2Jwiped',
  'start\u0001end',
  '::error::forged',
  'first\n  ::error::forged',
  'first\r::error::forged',
  'see ##[error]forged',
  '```\n# heading <!-- ]]> &amp; %0A',
]

/** Creates a failing run with `text` in every field that can contain user input. */
export function createRunWithText(text) {
  const cell = createCell({ study: text, arm: text, probeSet: text, probes: 2 })
  Object.assign(cell, {
    target: { text },
    conversations: [createConversation(0, text), createConversation(1, text)],
  })
  Object.assign(cell.provenance, {
    model: text,
    credit: text,
    device: text,
    template: { source: 'model', variables: { [text]: text } },
    recipe: { [text]: text },
  })
  Object.assign(cell.observations[0], { probe: text, nearMiss: text, rivals: [{ text, logProb: -1 }] })
  const textObservation = { kind: 'text', probe: text, text, capped: true }
  const nameFields = { name: text, suite: [text], file: text }
  const warnings = [{ kind: 'near-tie', message: text }]
  const summaries = createSummaries([cell])
  return createRun({
    command: text,
    claims: [
      createClaim({
        ...nameFields,
        measure: text,
        criterion: text,
        unit: text,
        scope: text,
        advice: text,
        warnings,
        verdict: 'refuted',
        cells: [cell.id],
        counterexamples: [
          { label: text, observation: cell.observations[0], target: text, ...cell.conversations[0] },
        ],
        samples: [{ label: text, observation: textObservation }],
      }),
      createErrorClaim(text, nameFields),
    ],
    others: [{ name: text, file: text, passed: false, error: text }],
    warnings,
    cells: [cell],
    summaries,
    baseline: {
      file: text,
      notInBaseline: [text],
      movements: [{ ...summaries[0], status: 'moved', tolerance: 0.1 }],
    },
  })
}
