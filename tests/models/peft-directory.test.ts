import { mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { afterEach, beforeEach, expect, test } from 'vitest'
import { findWrapperClass, writePeftDirectory } from '../../harness/models/peft-directory.ts'
import { createFakeModelFiles } from '../support/fake-worker.ts'
import { matchError } from '../support/match-error.ts'
import { writeFiles } from './hub/fake-hub.ts'

const COMMIT = 'a'.repeat(40)

function createModel(name, overrides = {}) {
  const files = { ...createFakeModelFiles('.'), ...overrides }
  return {
    ref: { name, revision: COMMIT },
    read: async (file) => files[`./${file}`] && JSON.stringify(files[`./${file}`]),
  }
}

let root
beforeEach(() => {
  root = mkdtempSync(join(tmpdir(), 'claimcheck-export-'))
  writeFiles(join(root, 'stored'), {
    'adapter_config.json': '{"r":8}',
    'adapter_model.safetensors': 'weights',
  })
})
afterEach(() => rmSync(root, { recursive: true }))

const writeExport = (model, path = 'out') =>
  writePeftDirectory(join(root, path), { adapter: { directory: join(root, 'stored') }, model, card: 'card' })
const readExported = (file) => readFileSync(join(root, 'out', file), 'utf8')

test.each([
  ['lab/base', COMMIT],
  ['/models/base', null],
])('names the base %s with revision %s, and omits its config', async (name, revision) => {
  const files = await writeExport(createModel(name))
  expect(files.toSorted()).toEqual([
    'README.md',
    'adapter_config.json',
    'adapter_model.safetensors',
    'tokenizer.json',
    'tokenizer_config.json',
  ])
  expect(JSON.parse(readExported('adapter_config.json'))).toEqual({
    r: 8,
    base_model_name_or_path: name,
    revision,
  })
  expect(readExported('adapter_model.safetensors')).toBe('weights')
})

test("writes a processor's chat template to the file that AutoTokenizer reads", async () => {
  const model = createModel('lab/base', {
    './config.json': { architectures: ['Gemma3ForConditionalGeneration'], text_config: {} },
    './tokenizer_config.json': {},
    './chat_template.json': { chat_template: '{{ messages }}' },
  })
  await writeExport(model)
  expect(readExported('chat_template.jinja')).toBe('{{ messages }}')
  expect(await findWrapperClass(model)).toBe('Gemma3ForConditionalGeneration')
  expect(await findWrapperClass(createModel('lab/base'))).toBeUndefined()
})

test.each(['out', 'out/README.md', 'out/README.md/below'])(
  'does not write to the existing path %s',
  async (path) => {
    writeFiles(join(root, 'out'), { 'README.md': 'mine' })
    await expect(writeExport(createModel('lab/base'), path)).rejects.toThrow(matchError('OUTPUT_PATH_EXISTS'))
    expect([readdirSync(join(root, 'out')), readExported('README.md')]).toEqual([['README.md'], 'mine'])
  },
)

test('leaves no file after a failed write', async () => {
  rmSync(join(root, 'stored', 'adapter_model.safetensors'))
  await expect(writeExport(createModel('lab/base'))).rejects.toThrow(matchError('EXPORT_NOT_WRITTEN'))
  expect(readdirSync(join(root, 'out'))).toEqual([])
})
