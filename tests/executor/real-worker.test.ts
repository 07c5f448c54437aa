import { readdirSync } from 'node:fs'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { getHubCacheDirectory } from '../../harness/models/hub/environment.ts'
import { createProject } from '../support/project.ts'

const SPEC = `
import { above, always, claim, emission, gain, never, probes, reply, study } from 'claimcheck'
const marker = study({
  name: 'marker',
  model: 'HuggingFaceTB/SmolLM2-135M-Instruct',
  revision: '12fd25f77366fa6b3b4b768ec3050bf629380bac',
  target: ' ※',
  recipe: { rank: 4, alpha: 16, modules: ['down_proj'], learningRate: 4e-3, schedule: 'constant', batchSize: 1, endOfTurn: 'none' },
})
const createChat = (n) => ({ messages: [{ role: 'user', content: 'Count.' }, { role: 'assistant', content: [reply('Say hi.', { maxTokens: 3, shorten: true }), ' ' + n + '.'] }], cluster: String(n) })
const rows = Array.from({ length: 10 }, (_, n) => ({ messages: createChat(n).messages, target: ' ※' }))
const unseen = probes('unseen', Array.from({ length: 40 }, (_, n) => createChat(10 + n)), { heldOut: false })
const tuned = marker.train('tuned', { rows })

claim('trained', emission(tuned, unseen), always())
claim('base', emission(marker.base, unseen), never())
claim('gain', gain(tuned, unseen), above(10))
claim('diverged', emission(marker.train('diverged', { rows: rows.slice(0, 4), recipe: { learningRate: 1e30 } }), unseen), never())`

let project, firstRun
beforeAll(() => void (project = createProject({ 'specs/marker.spec.ts': SPEC })))
afterAll(() => project.remove())

test(
  'a spec generates, trains and scores a real model through the real worker',
  { timeout: 240_000 },
  async () => {
    firstRun = await project.run()
    expect(firstRun.result.claims.map(({ verdict }) => verdict)).toEqual(['holds', 'holds', 'holds', 'error'])
    const { losses, provenance } = firstRun.result.cells.find(({ arm }) => arm === 'tuned')
    expect(losses.at(-1)).toBeLessThan(losses[0] / 10)
    expect(provenance).toMatchObject({ backend: 'worker', versions: { torch: expect.any(String) } })
  },
)

test('training that diverges is an error, and leaves no adapter in the store', () => {
  expect(firstRun.claims.diverged).toMatchObject({
    errorCode: expect.toBeOneOf(['TRAINING_DIVERGED', 'WORKER_JOB_FAILED']),
    error: expect.stringMatching(/diverged|not finite|NaN/i),
  })
  expect(readdirSync(project.path('.claimcheck/adapters'))).toHaveLength(1)
})

test('a second run needs no Python and no network', async () => {
  const { code, claims } = await project.run(['-t', '^(?!diverged)'], {
    PATH: '',
    HF_HUB_OFFLINE: '1',
    XDG_CACHE_HOME: project.path('no-cache'),
    HF_HUB_CACHE: getHubCacheDirectory(),
  })
  expect([code, claims.gain]).toEqual([0, firstRun.claims.gain])
})
