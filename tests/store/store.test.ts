import {
  existsSync,
  mkdirSync,
  readFileSync,
  renameSync,
  rmSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from 'node:fs'
import { dirname, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import * as fc from 'fast-check'
import { expect, onTestFinished, test } from 'vitest'
import { listStoreEntries, pruneStore } from '../../harness/store/contents.ts'
import { Store } from '../../harness/store/store.ts'
import { createProject } from '../support/project.ts'
import { createAdapter, createTempDirectory } from '../backend/worker/worker-fixture.ts'
import { listFiles } from '../faults/disk.ts'

const [KEY_A, KEY_B] = ['a', 'b'].map((letter) => letter.repeat(64))
const DAY_MS = 86_400_000

function writeTestFile(directory, name, text = 'x') {
  mkdirSync(dirname(join(directory, name)), { recursive: true })
  writeFileSync(join(directory, name), text)
}

/** Creates a store whose entries were last used ten days ago. */
async function createOldStore(directory = createTempDirectory()) {
  const store = new Store(directory)
  const adapter = await store.importAdapter(await createAdapter('weights'))
  await store.write('trainings', `${KEY_A}-4`, { digest: adapter.digest })
  await store.write('cells', KEY_A, 'one')
  await store.write('cells', KEY_B, 'two')
  await (await store.openTable('scores', KEY_A)).add([['item', 1]])
  for (const name of [
    `worker/training/${KEY_A}/state.safetensors`,
    `cells/${KEY_A}.123`,
    `scratch/${KEY_A}.x1/step-4/adapter_config.json`,
  ])
    writeTestFile(directory, name)
  rmSync(join(directory, 'runs'), { recursive: true })
  const lastUsedAt = new Date(Date.now() - 10 * DAY_MS)
  for (const name of listFiles(directory))
    for (let path = name; path !== '.'; path = dirname(path))
      utimesSync(join(directory, path), lastUsedAt, lastUsedAt)
  return { directory, adapter, store: new Store(directory) }
}

const listEntryKinds = async (store) => (await listStoreEntries(store)).map(({ kind }) => kind).sort()

test('an entry with any byte changed, or truncated, reads as absent', async () => {
  const store = new Store(createTempDirectory())
  const path = join(store.directory, 'cells', KEY_A)
  await store.write('cells', KEY_A, { logProb: -1.25, text: ' ※' })
  const content = readFileSync(path)
  // The newline after the checksum is not validated.
  const indexArbitrary = fc.nat(content.length - 1).filter((byteIndex) => byteIndex !== 64)
  await fc.assert(
    fc.property(indexArbitrary, fc.nat(255), async (byteIndex, bitMask) => {
      writeFileSync(
        path,
        bitMask
          ? content.map((byte, index) => (index === byteIndex ? byte ^ bitMask : byte))
          : content.subarray(0, byteIndex),
      )
      expect(await store.read('cells', KEY_A)).toBeUndefined()
    }),
    { seed: 1 },
  )
})

test('two runs hold the lock on a key sequentially, each with its own temporary directory', async () => {
  const directory = createTempDirectory()
  const log = []
  const runTask = async (path) => {
    log.push('start')
    await sleep(50)
    log.push(existsSync(path) ? 'end' : 'directory removed')
  }
  await Promise.all([
    new Store(directory).runWithLock(KEY_A, runTask),
    new Store(directory).runWithLock(KEY_A, runTask),
  ])
  expect(log).toEqual(['start', 'end', 'start', 'end'])
})

test('an unwritable store fails immediately, and recovers when it becomes writable', async () => {
  const directory = join(createTempDirectory(), 'store')
  const store = new Store(directory)
  writeFileSync(directory, 'not a directory')
  await expect(store.runWithLock(KEY_A, async () => {})).rejects.toMatchObject({
    code: 'STORE_WRITE_FAILED',
    message: expect.stringContaining(directory),
  })
  rmSync(directory)
  await store.write('cells', KEY_A, 1)
  expect(await store.read('cells', KEY_A)).toBe(1)
})

test('pruning by age uses the time of last use, and keeps the adapter of a training that is in use', async () => {
  const { store, adapter } = await createOldStore()
  expect((await pruneStore(store, Date.now() - 11 * DAY_MS)).removed.map(({ kind }) => kind)).toEqual([
    'leftovers',
    'leftovers',
  ])
  await store.read('cells', KEY_B)
  await store.read('trainings', `${KEY_A}-4`)
  await pruneStore(store, Date.now() - 9 * DAY_MS)
  expect(await listEntryKinds(store)).toEqual(['adapters', 'cells', 'trainings'])
  expect([await store.read('cells', KEY_B), await store.findAdapter(adapter.digest)]).toEqual([
    'two',
    adapter,
  ])
})

test('during a run, pruning keeps the entries that the run has used and its working directories', async () => {
  const { directory, store: activeStore } = await createOldStore()
  await activeStore.openTable('scores', KEY_A)
  await activeStore.write('backends', KEY_A, {})
  expect((await pruneStore(new Store(directory), Date.now())).runs).toBe(1)
  expect(new Set(await listEntryKinds(activeStore))).toEqual(
    new Set(['backends', 'checkpoints', 'leftovers', 'scores']),
  )
})

test('pruning removes only files that belong to the store', async () => {
  const [{ directory, store }, externalDirectory] = [await createOldStore(), createTempDirectory()]
  const userFiles = [
    'report.html',
    'adapters/my-adapter/adapter_config.json',
    'scores/notes.txt',
    'worker/mine',
  ]
  for (const name of userFiles) writeTestFile(directory, name)
  writeTestFile(externalDirectory, `${KEY_A}/kept`)
  symlinkSync(externalDirectory, join(directory, 'completions'))
  symlinkSync(join(externalDirectory, KEY_A), join(directory, 'adapters', KEY_A))
  renameSync(join(directory, 'format.json'), join(externalDirectory, 'format.json'))
  expect((await pruneStore(store, Infinity)).removed).toEqual([])

  renameSync(join(externalDirectory, 'format.json'), join(directory, 'format.json'))
  await sleep(10)
  await pruneStore(store, Infinity)
  expect(await listEntryKinds(store)).toEqual([])
  expect(
    [...userFiles.map((name) => join(directory, name)), join(externalDirectory, KEY_A, 'kept')].filter(
      (path) => !existsSync(path),
    ),
  ).toEqual([])
})

test('an existing .gitignore is not overwritten', async () => {
  const directory = createTempDirectory()
  writeTestFile(directory, '.gitignore', 'mine\n')
  await new Store(directory).write('cells', KEY_A, 1)
  expect(readFileSync(join(directory, '.gitignore'), 'utf8')).toBe('mine\n')
})

test('claimcheck cache shows sizes by kind, and prunes according to --older-than', async () => {
  const project = createProject({ 'other.json': { store: 'kept' } })
  onTestFinished(project.remove)
  const { store } = await createOldStore(project.path('kept'))
  const runCacheCommand = (...args) => project.cli(['cache', ...args, '--config', 'other.json'])
  const sizes = JSON.parse((await runCacheCommand('--json')).stdout)
  expect(sizes).toContainEqual({ kind: 'cells', entries: 2, bytes: 2 * (65 + '"one"'.length) })
  expect(await runCacheCommand('prune', '--older-than', '30')).toMatchObject({
    code: 3,
    stderr: expect.stringContaining('30d'),
  })
  expect((await runCacheCommand('prune')).stdout).toMatch(/leftovers +2 .*\n +total +2 /)
  await runCacheCommand('prune', '--older-than', '1w')
  expect(await listEntryKinds(store)).toEqual([])
})
