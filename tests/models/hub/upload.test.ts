import { randomBytes } from 'node:crypto'
import { dirname, join } from 'node:path'
import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { prepareUpload } from '../../../harness/models/hub/upload.ts'
import { createTempFileWriter } from '../../data/files.ts'
import { matchError } from '../../support/match-error.ts'
import { startWritableHub } from './writable-hub.ts'

const FILES = { 'README.md': Buffer.from('# ※'), 'adapter_model.safetensors': randomBytes(300_000) }
const writeFile = createTempFileWriter()
const [directory] = Object.entries(FILES).map(([name, content]) => dirname(writeFile(name, content)))
const contents = { directory, files: Object.keys(FILES), title: 'Export' }

let hub
beforeEach(async () => {
  hub = await startWritableHub()
  for (const [name, value] of Object.entries(hub.env)) vi.stubEnv(name, value)
  vi.stubEnv('HUGGING_FACE_HUB_TOKEN', '')
  vi.stubEnv('HF_TOKEN_PATH', join(directory, 'absent-token'))
})
afterEach(() => vi.unstubAllEnvs())

const prepare = (target) =>
  prepareUpload({ repository: 'lab/tuned', isPublic: false, update: false, ...target })
const push = async (target) => (await prepare(target))(contents)

test.each([false, true])('creates a repository with isPublic %s and uploads each byte', async (isPublic) => {
  writeFile('notes.txt', 'not part of the export')
  expect(await push({ isPublic })).toBe(`${hub.url}/lab/tuned`)
  const { private: isPrivate, files } = hub.repositories['lab/tuned']
  expect([isPrivate, Object.keys(files)]).toEqual([!isPublic, ['.gitattributes', ...contents.files]])
  for (const [name, content] of Object.entries(FILES)) expect(content.equals(files[name]), name).toBe(true)
  expect(hub.storageAuthorizations).toEqual([undefined])
})

test.each([
  ['REPOSITORY_VISIBILITY_MISMATCH', 'is public', { private: false, files: {} }, { update: true }],
  ['REPOSITORY_VISIBILITY_MISMATCH', 'is private', { private: true, files: {} }, { isPublic: true }],
  ['REPOSITORY_NOT_EMPTY', 'README.md', { private: true, files: { 'README.md': 'mine' } }, {}],
  ['INVALID_OPTION', '"tuned"', undefined, { repository: 'tuned' }],
  ['INVALID_OPTION', 'a/b/c', undefined, { repository: 'a/b/c' }],
])('%s (%s) is detected before any write', async (code, text, repository, target) => {
  hub.repositories['lab/tuned'] = repository
  await expect(prepare(target)).rejects.toThrow(matchError(code, text))
  expect(hub.writes).toEqual([])
})

test('uploads nothing to a repository that became public after validation', async () => {
  const upload = await prepare()
  hub.repositories['lab/tuned'] = { private: false, files: {} }
  await expect(upload(contents)).rejects.toThrow(matchError('REPOSITORY_VISIBILITY_MISMATCH'))
  expect(hub.writes).toEqual([])
})

test('uploads nothing if the server creates the repository as public', async () => {
  hub.override = (path) => {
    if (path !== '/api/repos/create') return undefined
    hub.repositories['lab/tuned'] = { private: false, files: {} }
    return [200, {}]
  }
  await expect(push()).rejects.toThrow(matchError('REPOSITORY_VISIBILITY_MISMATCH'))
  expect(hub.writes).toEqual(['/api/repos/create'])
})

test('an update removes a stale chat template and keeps unrelated files', async () => {
  const files = { 'README.md': 'old', 'chat_template.jinja': 'old', LICENSE: 'MIT' }
  hub.repositories['lab/tuned'] = { private: true, files }
  await push({ update: true })
  expect(Object.keys(files).sort()).toEqual(['LICENSE', 'README.md', 'adapter_model.safetensors'])
  expect(String(files['README.md'])).toBe('# ※')
})

test.each([
  ['MISSING_HUB_TOKEN', () => ['HF_TOKEN', '']],
  ['HUB_OFFLINE', () => ['HF_HUB_OFFLINE', '1']],
  ['INVALID_HUB_ENDPOINT', () => ['HF_ENDPOINT', hub.url.replace('//', '//user:secret@')]],
  ['HUB_UPLOAD_FAILED', () => ['HF_TOKEN', 'hf_secret']],
])('%s has no credential in its message', async (code, getVariable) => {
  vi.stubEnv(...getVariable())
  await expect(prepare()).rejects.toThrow(matchError(code, /^(?![^]*secret)/))
})

test('a failed upload commits nothing, and its error omits the signed query', async () => {
  hub.override = (path) => path.startsWith('/storage/') && [500, { error: 'Storage is full' }]
  await expect(push()).rejects.toThrow(
    matchError('HUB_UPLOAD_FAILED', /^(?![^]*fakeSignature).*Storage is full/),
  )
  expect(Object.keys(hub.repositories['lab/tuned'].files)).toEqual(['.gitattributes'])
})
