import { expect, test } from 'vitest'
import { sections } from './sections.ts'

const rows = sections.flatMap(({ rows }) => rows)

test.each([
  ['rate 26%, 50 probes', 0.5],
  ['exponential, 20 probes', 0.5],
  ['probability near 1, 10 probes', 0.5],
  ['normal, 50 probes in clusters of 5', 0.25],
  ['ratio of rates, 50 probes', 0.25],
  ['log-probability 0 with 7% at -20, 50 probes', 0.25],
  ['two saturated arms, one drops 10 nats on 3%, 50 probes', 0.25],
  ['rate 10%, but 90% in rare large clusters, 100 probes in clusters of 1 and 51', 0.25],
  ['rate 95% in 9 seeds of 10, else 5%, 50 probes, 5 seeds', 0.25],
  ['normal, 50 probes, 3 seeds, moderate effect, recipe', 0.1],
  ['published: logProb', 0.2],
  ['a true list of 10 rates at its boundary is refuted', 0.1],
  ['an arm is above another of the same recipe, 2 seeds', 0.1],
  ['2 seeds: a saturated log-probability is above -2', 0.1],
  ['rare questions keep 10 times as many samples, 40 × 10', 0.1],
  ['errors by question, 10 × 30, 60 gold', 0.1],
  ['10 pairs', 1],
  ['rate and threshold 10%', 0.2],
  ['rate 26%, threshold 50%, planned margin 10 points', 0.1],
  ['3 seeds, then 3 others, moderate effect', 0.1],
])('%s meets its target', (name, scale) => {
  expect(rows.find((row) => row.name === name).run(scale).failures).toEqual([])
})
