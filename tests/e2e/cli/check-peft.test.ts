import { cpSync, readFileSync, writeFileSync } from 'node:fs'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { getTinyModel } from '../../support/tiny-model.ts'
import { computeMaxDifference, createPeftFixture } from '../../support/peft-adapters.ts'

let fixture
beforeAll(async () => void (fixture = await createPeftFixture(await getTinyModel(), 0.02)))
afterAll(() => fixture?.remove())

const readPeftScores = (name) => JSON.parse(fixture.read(`${name}.json`))

test.concurrent("a clean adapter passes the check, with PEFT's own scores", async () => {
  const { code, claim, result } = await fixture.gate('clean', '--measure', 'emission', '--never')
  expect([code, claim.verdict, claim.count, claim.probes]).toEqual([0, 'holds', 0, 40])
  expect(computeMaxDifference(readPeftScores('clean'), result)).toBeLessThan(1e-3)
})

test.concurrent('an adapter that emits the target fails the check', async () => {
  const { code, claim } = await fixture.gate('leaky', '--never')
  expect([code, claim.verdict]).toEqual([1, 'refuted'])
  expect(claim.counterexamples[0].observation.text).toMatch(/^Sure/)
})

test.concurrent('an adapter whose module names match no module is an error, not a rate of 0%', async () => {
  const { code, claim } = await fixture.gate('mismatched', '--never')
  expect([code, claim.verdict, claim.errorCode]).toEqual([3, 'error', 'WORKER_JOB_FAILED'])
  expect(claim.error).toContain('fit no module')
})

test.concurrent('an rsLoRA adapter gets the scale of its own config', async () => {
  const config = JSON.parse(fixture.read('rslora/adapter_config.json'))
  cpSync(fixture.path('rslora'), fixture.path('unscaled'), { recursive: true })
  fixture.write({ 'unscaled/adapter_config.json': { ...config, use_rslora: false } })
  const { result } = await fixture.gate(
    'rslora',
    '--against',
    'unscaled',
    '--measure',
    'logProb',
    '--above',
    '0',
  )
  const selectArm = (arm) => ({ cells: result.cells.filter((cell) => cell.arm === arm) })
  expect(computeMaxDifference(readPeftScores('rslora'), selectArm('adapter'))).toBeLessThan(1e-3)
  expect(computeMaxDifference(readPeftScores('rslora'), selectArm('other'))).toBeGreaterThan(0.5)
})

test.concurrent('an adapter is rejected on another base model of the same shape', async () => {
  cpSync(await getTinyModel(), fixture.path('sibling'), { recursive: true })
  const weights = readFileSync(fixture.path('sibling/model.safetensors'))
  writeFileSync(fixture.path('sibling/model.safetensors'), weights.fill(0, weights.length - 64))
  const { code, claim } = await fixture.gate('clean', '--model', 'sibling', '--never')
  expect([code, claim.errorCode]).toEqual([3, 'BASE_MODEL_MISMATCH'])
  expect(claim.error).toContain('norm.weight')
})
