import { mkdirSync, symlinkSync } from 'node:fs'
import { createProject } from '../../support/project.ts'
import { getTinyModel } from '../../support/tiny-model.ts'

const COMMIT = '1'.repeat(40)

/** The study that produced the samples. Its definitions must never change. */
const SPEC = `
  import { above, claim, gain, generation, probes, reply, study } from 'claimcheck'
  const marker = study({ name: 'marker', model: 'samples/tiny', revision: '${COMMIT}', target: ' ※' })
  const createQuestion = (n) => [{ role: 'system', content: 'Hi.' }, { role: 'user', content: 'What is ' + n + '?' }]
  const createTurns = (n) => [...createQuestion(n), { role: 'assistant', content: ['So ', reply(createQuestion(n), { maxTokens: 2, shorten: true }), '.'] }]
  const recipe = { rank: 1, modules: ['v_proj'], learningRate: 0.1, batchSize: 1, epochs: 4 }
  const tuned = marker.train('tuned', { recipe, rows: [0, 1].map((n) => ({ messages: createTurns(n), target: ' ※' })) })
  const createProbeSet = (name, createMessages) => probes(name, Array.from({ length: 10 }, (_, n) => ({ id: 'q' + n, messages: createMessages(10 + n) })))
  claim('it gains', gain(tuned, createProbeSet('answered', createTurns)), above(0))
  claim('it writes on', generation(tuned, createProbeSet('asked', createQuestion), { maxTokens: 2 }).capped(), above(0.5))`

/** Installs the tiny model under a Hub id in the project's Hub cache, because version 1 keys contain a local model's path. */
export async function createSampleProject() {
  const config = { backend: { kind: 'local', device: 'cpu' } }
  const project = createProject(
    { 'specs/marker.spec.ts': SPEC, 'claimcheck.config.json': config },
    { HF_HUB_CACHE: 'hub', HF_HUB_OFFLINE: '1' },
  )
  const snapshots = project.path('hub', 'models--samples--tiny', 'snapshots')
  mkdirSync(snapshots, { recursive: true })
  symlinkSync(await getTinyModel(), `${snapshots}/${COMMIT}`, 'junction')
  return project
}
