import { expect, test } from 'vitest'
import { above, below, between, decreasing, highest, never, within } from '../../harness/spec/criteria.ts'
import { probes } from '../../harness/spec/probes.ts'
import { custom, emission, endMargin, gain, rate } from '../../harness/spec/slot-measures.ts'
import { generation } from '../../harness/spec/text-measures.ts'
import { base, createProbeSet, createTrainedArm, evaluateInMemory } from './evaluation-fixture.ts'

const tuned = createTrainedArm('tuned')
const questions = createProbeSet('questions')
const emissionRate = emission(tuned, questions)
const completions = generation(tuned, questions)
const GLOBAL_PATTERN = /Okay/g

// Each row has the code, text that the message must contain, and a function that returns the claim's arguments.
test.each([
  ['INVALID_MEASURE', 'number', () => [0.5, never()]],
  ['INVALID_CRITERION', 'function', () => [emissionRate, never]],
  ['INVALID_ARGUMENT', 'between(0.6, 0.4)', () => [emissionRate, between(0.6, 0.4)]],
  ['INVALID_ARGUMENT', '"base"', () => [[emissionRate], highest(base)]],
  ['TOO_MANY_ARGUMENTS', 'emission()', () => [emission(tuned, questions, {}), never()]],
  ['TOO_FEW_MEASURES', 'empty', () => [[], never()]],
  ['TOO_FEW_MEASURES', 'received 1', () => [emissionRate, decreasing()]],
  ['TOO_FEW_SEEDS', "'recipe'", () => [emissionRate, never(), { scope: 'recipe' }]],
  ['UNIT_MISMATCH', '(nats)', () => [emissionRate.minus(gain(tuned, questions)), above(0)]],
  ['BINARY_MEASURE_REQUIRED', 'gain(tuned, questions)', () => [gain(tuned, questions), never()]],
  ['THRESHOLD_OUT_OF_RANGE', 'write 0.35', () => [emissionRate, below(35)]],
  ['VACUOUS_CRITERION', 'write 0.01', () => [emissionRate, below(1)]],
  [
    'SELF_COMPARISON',
    'emission(tuned, questions)',
    () => [emissionRate.minus(emission(tuned, questions)), within(0.1)],
  ],
  ['BASE_SELF_COMPARISON', '"demo"', () => [gain(base, questions), within(0.1)]],
  [
    'BASE_SELF_COMPARISON',
    'baseEmitted',
    () => [rate(base, questions, (score) => score.baseEmitted), never()],
  ],
  ['NON_FINITE_MEASURE', 'p0', () => [custom(tuned, questions, () => Number.NaN), above(0)]],
  ['DUPLICATE_PROBE', '"hi"', () => [emission(tuned, probes('twice', ['hi', 'hi'])), never()]],
  ['FIELD_NOT_RECORDED', 'endMargin', () => [endMargin(tuned, questions), above(0)]],
  [
    'UNKNOWN_PROBE_FIELD',
    '"logprob"',
    () => [rate(tuned, questions, (score) => score.logprob > -5), never()],
  ],
  [
    'UNKNOWN_PROBE_FIELD',
    '"tagret"',
    () => [completions.satisfies((text, probe) => text === probe.tagret), never()],
  ],
  ['NON_BOOLEAN_CONDITION', 'undefined', () => [rate(tuned, questions, () => undefined), never()]],
  [
    'STATEFUL_CONDITION',
    'lastIndex',
    () => [completions.satisfies((text) => GLOBAL_PATTERN.test(text)), below(0.9)],
  ],
  ['STICKY_PATTERN', '/kay/y', () => [completions.matches(/kay/y), never()]],
  ['STOP_TOKEN_SEARCH', 'contains "<|end|>"', () => [completions.contains('<|end|>'), never()]],
  ['STOP_TOKEN_SEARCH', 'token <|end|>', () => [completions.matches(/<\|end\|>/), never()]],
  [
    'NO_REASONING_BLOCK',
    '"tuned"',
    () => [generation(tuned, questions, { part: 'reasoning' }).contains('Okay'), never()],
  ],
])('%s, with %j in the message', async (code, expectedText, createArguments) => {
  const evaluate = async () => {
    const [measures, criterion, options] = createArguments()
    return evaluateInMemory(measures, criterion, () => ({ text: 'Okay' }), options)
  }
  await expect(evaluate()).rejects.toMatchObject({ code, message: expect.stringContaining(expectedText) })
})
