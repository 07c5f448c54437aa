import { afterAll, beforeAll, expect, test } from 'vitest'
import { createFakeAdapterFiles, createFakeModelFiles, createFakeProject } from '../support/fake-worker.ts'

const ADDED_ID = 259
const createTemplate = (opening) =>
  `${opening}{% for m in messages %}<|start|>{{ m.role + '\\n' + m.content }}<|end|>{{ '\\n' }}{% endfor %}` +
  "{% if add_generation_prompt %}<|start|>assistant{{ '\\n' }}{% endif %}"
const tokenizer = createFakeModelFiles()['model/tokenizer.json']

const FILES = {
  'model/chat_template.jinja': createTemplate('{{ opening }}'),
  ...createFakeAdapterFiles('plain', 'same weights'),
  ...createFakeAdapterFiles('templated', 'same weights'),
  'templated/chat_template.jinja': createTemplate('fire say:Adapter.\n'),
  ...createFakeAdapterFiles('extended', 'other weights'),
  'extended/chat_template.jinja': createTemplate('<|new|>'),
  'extended/tokenizer.json': {
    ...tokenizer,
    added_tokens: [
      ...tokenizer.added_tokens,
      { id: ADDED_ID, content: '<|new|>', special: true, normalized: false },
    ],
  },
}

const SPEC = `
  const [plain, templated, extended] = ['plain', 'templated', 'extended'].map((name) => demo.adapter(name, name))
  const opened = study({ name: 'opened', model: 'model', target: '!', template: { opening: 'fire say:Variable.\\n' } })
  const answered = probes('answered', ask('quiet', 12).map((probe) => ({ ...probe, messages: [...probe.messages, { role: 'assistant', content: reply('Hi') }] })))
  const variable = opened.adapter('variable', 'plain')
  claim('plain', emission(plain, quiet), never())
  claim('templated', emission(templated, quiet), never())
  claim('variable', emission(variable, quiet), never())
  claim('templated gain', gain(templated, answered), above(0))
  claim('variable gain', gain(variable, answered), above(0))
  claim('extended', emission(extended, quiet), never())
  claim('extended gain', gain(extended, firing), above(0))`

let project, claims, result
beforeAll(async () => {
  project = await createFakeProject({ all: SPEC }, { files: FILES })
  ;({ claims, result } = await project.run())
})
afterAll(() => project.remove())

const findCell = (arm, probes) => result.cells.find((cell) => cell.arm === arm && cell.probes === probes)
const getBaseTokens = () =>
  project.worker.jobs
    .filter(({ kind, adapter }) => kind === 'score' && adapter === null)
    .flatMap(({ batch }) => batch.segments.flatMap(({ tokens }) => tokens))

test('equal weights have separate cells under another template or other template variables', () => {
  expect(['plain', 'templated', 'variable'].map((name) => claims[name].verdict)).toEqual([
    'holds',
    'refuted',
    'refuted',
  ])
  const provenances = ['plain', 'templated', 'variable'].map((arm) => findCell(arm, 'quiet').provenance)
  expect(provenances.map(({ template }) => template)).toEqual([
    { source: 'model', variables: {} },
    { source: 'adapter', variables: {} },
    { source: 'model', variables: { opening: 'fire say:Variable.\n' } },
  ])
  expect(new Set(provenances.map(({ chatDigest }) => chatDigest)).size).toBe(3)
})

test("frozen replies use the base model's template with the study's variables", () => {
  const getReply = (arm) => findCell(arm, 'answered').conversations[0].messages.at(-1).content
  expect([getReply('templated'), getReply('variable')]).toEqual(['Fine.', 'Variable.'])
})

test("the base model is scored on the adapter's token ids", () => {
  expect(claims['templated gain'].verdict).toBe('holds')
  expect(Buffer.from(getBaseTokens()).toString()).toContain('Adapter.')
})

test('an adapter with an added token is measured, and that token never reaches the base model', () => {
  expect(claims.extended.verdict).toBe('holds')
  expect(claims['extended gain']).toMatchObject({
    errorCode: 'TOKEN_NOT_IN_BASE_MODEL',
    error: expect.stringContaining('"<|new|>" (id 259)'),
  })
  expect(getBaseTokens()).not.toContain(ADDED_ID)
})
