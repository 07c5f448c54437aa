import { PassThrough } from 'node:stream'
import { stripVTControlCharacters } from 'node:util'
import { afterEach, expect, test, vi } from 'vitest'
import { TerminalReporter } from '../../reporters/terminal.ts'
import { HOSTILE_TEXTS, createRunWithText } from './hostile-text.ts'
import { createClaim, createErrorClaim, createRun, createStudyRun } from './result-fixtures.ts'

afterEach(() => {
  vi.unstubAllEnvs()
  vi.useRealTimers()
})

function captureOutput(report, streamProperties = {}) {
  let text = ''
  const write = (chunk) => Boolean((text += chunk))
  report(new TerminalReporter(Object.assign(new PassThrough(), { write }, streamProperties)))
  return text
}

const printClaims = (...results) =>
  captureOutput((reporter) => results.forEach((claim) => reporter.onClaim(claim)))
const createTrainingStatus = (done, subject = 'k3, seed 42') => ({
  activities: [{ phase: 'training', subject, done, total: 95, loss: 0.5, secondsLeft: 130 }],
  jobs: { done: 1, total: 4 },
})

test('each status has a distinct mark and label, without colour', () => {
  const text = printClaims(
    createClaim({ name: 'a' }),
    createClaim({
      name: 'b',
      verdict: 'refuted',
      counterexamples: [{ label: 'k3', observation: { probe: 'q2', emitted: true, logProb: 0 } }],
    }),
    createClaim({ name: 'c', verdict: 'inconclusive', advice: 'about 230 probes would decide' }),
    createClaim({ name: 'd', verdict: 'refuted', expected: 'refuted' }),
    createClaim({ name: 'e', expected: 'refuted' }),
    createErrorClaim('no adapter\nmore detail', { name: 'f' }),
  )
  expect(text.replace(/ {2,}/g, '|').trim().split('\n')).toEqual([
    'specs/gating.spec.ts',
    '|✓ a|26% [15, 40]|seed 42 only',
    '|✗ b|26% [15, 40]|refuted|seed 42 only',
    '|counterexample: probe q2, k3',
    '|? c|26% [15, 40]|inconclusive|seed 42 only',
    '|about 230 probes would decide',
    '|○ d|26% [15, 40]|refuted, as expected|seed 42 only',
    '|≠ e|26% [15, 40]|holds, but expected to be refuted|seed 42 only',
    '|! f|error',
    '|no adapter',
  ])
})

test('file and suite headings are printed whenever they change', () => {
  const text = printClaims(
    createClaim({ suite: ['gain'] }),
    createClaim({ suite: ['gain'] }),
    createClaim({ file: 'b.ts', suite: ['gain'] }),
  )
  expect(text.split('\n').filter((line) => line && !line.includes('✓'))).toEqual([
    'specs/gating.spec.ts',
    '  gain',
    'b.ts',
    '  gain',
  ])
})

test('a warning’s message is printed once per kind, and its kind every time', () => {
  const claim = createClaim({ warnings: [{ kind: 'saturated', message: 'it reflects the base model' }] })
  const text = printClaims(claim, claim, claim)
  expect(text.match(/warning: /g)).toHaveLength(3)
  expect(text.match(/reflects the base model/g)).toHaveLength(1)
})

test('per-seed estimates are printed for several seeds', () => {
  const perSeed = [0, 0.5].map((estimate, seed) => ({ seed, estimate, interval: [0, 1] }))
  expect(printClaims(createClaim({ perSeed }))).toContain('seed 0: 0%, seed 1: 50%')
})

test('onFinish prints every failure, the warnings, the baseline, the source and the totals', () => {
  const text = captureOutput((reporter) => reporter.onFinish(createStudyRun({ probes: 2 })))
  for (const part of [
    '✗ refuted: k=3 never emits',
    'Mwahaha?',
    'at specs/gating.spec.ts:7',
    'ReferenceError: k9 is not defined',
    'warning: For k0, newDemos is the same prompts',
    'emission(k1, demoFree) moved: 30 points [16, 44]',
    'Measured: example/tiny@abcdef0, float32, cpu',
    'Error. 7 claims: 1 error, 1 refuted, 1 inconclusive, 3 hold, 1 refuted as expected; 1 other failure (1 min 23 s)',
  ]) {
    expect(text).toContain(part)
  }
})

test('an error that several claims share is printed once', () => {
  const run = createRun({ claims: ['down', 'NaN', 'down', 'down'].map((cause) => createErrorClaim(cause)) })
  const text = captureOutput((reporter) => reporter.onFinish(run))
  expect(text.match(/down|NaN|occurred.*/g)).toEqual(['down', 'occurred in 2 other claims.', 'NaN'])
})

test('in a log, progress is printed every 15 s', () => {
  vi.useFakeTimers()
  const text = captureOutput((reporter) => {
    for (let step = 1; step <= 40; step++) {
      reporter.onStatus(createTrainingStatus(step))
      vi.advanceTimersByTime(1000)
    }
  })
  expect(text.trimEnd().split('\n')).toEqual(
    [1, 16, 31].map(
      (step) => `  … training k3, seed 42: step ${step}/95, loss 0.5, 2 min 10 s left (1 of 4 jobs done)`,
    ),
  )
})

test('in a log, a waiting activity is printed only after 15 s of inactivity', () => {
  vi.useFakeTimers()
  const waitingStatus = { activities: [{ phase: 'waiting', subject: 'k3' }], jobs: { done: 0, total: 1 } }
  const captureAfterDelay = (delayMs) =>
    captureOutput((reporter) => {
      vi.advanceTimersByTime(delayMs)
      reporter.onStatus(waitingStatus)
    })
  expect([captureAfterDelay(1000), captureAfterDelay(20_000)]).toEqual([
    '',
    '  … waiting k3 (0 of 1 jobs done)\n',
  ])
})

test('on a terminal, progress is erased for a verdict and drawn again below it', () => {
  vi.stubEnv('TERM', 'xterm')
  const text = captureOutput(
    (reporter) => {
      reporter.onStatus(createTrainingStatus(7))
      reporter.onClaim(createClaim())
    },
    { isTTY: true, columns: 120, rows: 30 },
  )
  const [before, after] = text.split('✓')
  expect(before.split('step 7/95')[1]).toContain('\u001b[2K')
  expect(after).toContain('step 7/95')
})

test.each([
  ['', true],
  ['1', false],
])('with NO_COLOR=%j, colour is %s', (noColor, hasColour) => {
  vi.stubEnv('TERM', 'xterm')
  vi.stubEnv('NO_COLOR', noColor)
  const text = captureOutput((reporter) => reporter.onClaim(createClaim()), { isTTY: true, columns: 80 })
  expect(text.includes('\u001b[32m')).toBe(hasColour)
  expect(
    Math.max(
      ...stripVTControlCharacters(text)
        .split('\n')
        .map((line) => line.length),
    ),
  ).toBeLessThanOrEqual(80)
})

test.each(HOSTILE_TEXTS)('%j is escaped for a terminal and a CI log', (hostileText) => {
  const run = createRunWithText(hostileText)
  const text = captureOutput((reporter) => {
    reporter.onNotice(hostileText)
    reporter.onStatus(createTrainingStatus(1, hostileText))
    for (const claim of run.claims) reporter.onClaim(claim)
    reporter.onFinish(run)
  })
  expect(text).not.toMatch(/(?!\n)\p{Cc}|^\s*::|##\[/mu)
  for (const word of hostileText.match(/[a-z]{3,}/g) ?? []) expect(text).toContain(word)
})
