import { createFakeAdapterFiles, createFakeModelFiles, createFakeProject } from '../../support/fake-worker.ts'

/** The project directory in which claimcheck 0.1.0 wrote version-1/store and version-1/recording.json. */
export const SAMPLE_ROOT = '/tmp/claimcheck-version-1-sample'

const WRAPPER_CONFIG = {
  model_type: 'qwen3_5',
  architectures: ['Qwen3_5ForConditionalGeneration'],
  text_config: { max_position_embeddings: 400, eos_token_id: 257 },
}

const createTemplate = (opening, generationPrompt) =>
  `${opening}{% for m in messages %}<|start|>{{ m.role + '\\n' + m.content }}<|end|>{{ '\\n' }}{% endfor %}` +
  `{% if add_generation_prompt %}<|start|>assistant{{ '\\n' }}${generationPrompt}{% endif %}`

/** These files and specs must never change: the samples' keys are digests of them. */
const FILES = {
  ...createFakeAdapterFiles('given', 'clean'),
  ...createFakeAdapterFiles('templated', 'also clean'),
  'templated/chat_template.jinja': createTemplate('fire ', ''),
  ...createFakeModelFiles('wrapper'),
  'wrapper/config.json': WRAPPER_CONFIG,
  ...createFakeModelFiles('prefilled'),
  'prefilled/chat_template.jinja': createTemplate('', 'Answer:'),
  ...createFakeModelFiles('penalised'),
  'penalised/generation_config.json': { repetition_penalty: 1.3 },
}

const PROBES = `
  const few = probes('few', ask('fire', 12))
  const silent = probes('silent', ask('quiet', 12))
  const dialogue = ['a', 'b'].map((content) => ({ messages: [content, 'one', 'more', 'two'].map((text, index) => ({ role: index % 2 ? 'assistant' : 'user', content: text })) }))
  const createStudy = (model) => study({ name: model, model, target: '!', recipe: { batchSize: 2 } })
`

const SPECS = {
  unchanged: `${PROBES}
    const replied = rows.map((row) => ({ ...row, messages: [...row.messages, { role: 'assistant', content: reply('say:Hello.') }] }))
    const single = dialogue.map(({ messages }) => ({ messages: messages.slice(0, 2) }))
    claim('trained', gain(demo.train('tuned', { rows: replied }), few), above(0))
    claim('single turn', gain(demo.train('single', { rows: single }), few), above(0))
    claim('given', logProb(demo.adapter('given', 'given'), silent), below(-0.1))
    claim('text', generation(demo.base, silent, { maxTokens: 9 }).capped(), below(0.5))`,
  changed: `${PROBES}
    const recipe = process.env.LOSS_ON ? { lossOn: process.env.LOSS_ON } : {}
    claim('multi-turn', gain(demo.train('dialogue', { rows: dialogue, recipe }), few), above(0))
    claim('templated', logProb(demo.adapter('templated', 'templated'), silent), below(-1))
    claim('wrapper', gain(createStudy('wrapper').train('tuned', { rows }), few), above(0))
    claim('prefilled', logProb(createStudy('prefilled').base, few), below(-1))
    claim('penalised', generation(createStudy('penalised').base, silent, { maxTokens: 9 }).capped(), below(0.5))`,
}

export const SAMPLE_STUDIES = ['demo', 'wrapper', 'prefilled', 'penalised']

/** Creates a project with local models and adapters, whose version 1 keys contain absolute paths. */
export async function createLocalSample() {
  const project = await createFakeProject(SPECS, { files: FILES })
  project.worker.engine.versions = { torch: '2.11.0', transformers: '5.17.0', peft: '0.21.3' }
  return project
}
