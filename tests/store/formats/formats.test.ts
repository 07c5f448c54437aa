import { cpSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { describe, expect, onTestFinished, test } from 'vitest'
import { PROTOCOL_VERSION } from '../../../harness/backend/worker/protocol.ts'
import { readResult } from '../../../harness/data/read-result.ts'
import { readRecording } from '../../../harness/store/recording.ts'
import { Store } from '../../../harness/store/store.ts'
import { listFiles } from '../../faults/disk.ts'
import { startHttpServer, createTempDirectory } from '../../backend/worker/worker-fixture.ts'
import { createSampleProject } from './sample-project.ts'

const SAMPLES = join(import.meta.dirname, 'samples')
const readJson = (path) => JSON.parse(readFileSync(path, 'utf8'))

/** Returns only the measurements, because a later release may evaluate them differently. */
const getMeasurements = ({ cells }) =>
  Object.fromEntries(
    cells.map(({ probes, provenance, losses, observations }) => [
      probes,
      { provenance, losses, observations },
    ]),
  )

describe.each(readdirSync(SAMPLES).filter((name) => !name.startsWith('.')))(
  'the files written by release %s',
  (name) => {
    const getSamplePath = (file) => join(SAMPLES, name, file)
    const result = readJson(getSamplePath('result.json'))

    test('its result and its recording parse with every field', () => {
      expect(readResult(getSamplePath('result.json'))).toMatchObject(result)
      expect(readRecording(getSamplePath('recording.json'))).toMatchObject(
        readJson(getSamplePath('recording.json')),
      )
    })

    test('its recording replays the study', async () => {
      const project = await createSampleProject()
      onTestFinished(project.remove)
      project.write({ 'claimcheck.config.json': { replay: { marker: getSamplePath('recording.json') } } })
      const replayed = await project.run()
      expect(replayed.code, replayed.output).toBe(0)
      expect(getMeasurements(replayed.result)).toEqual(
        getMeasurements(readJson(getSamplePath('recording.json'))),
      )
    })

    test('each entry of its store has a valid checksum', async () => {
      const store = new Store(getSamplePath('store'))
      const entries = listFiles(store.directory).filter((file) => !/^adapters|^format/.test(file))
      expect(entries.length).toBeGreaterThan(5)
      for (const file of entries) expect(await store.peek(file), file).toBeDefined()
    })

    test('its store resolves every cell of the study, and no stored job is run again', async () => {
      const project = await createSampleProject()
      onTestFinished(project.remove)
      cpSync(getSamplePath('store'), project.path('.claimcheck'), { recursive: true })
      const { device, precision, versions } = result.cells[0].provenance
      const engine = { device, precision, versions, numerics: 1 }
      const url = await startHttpServer(async (request, response) => {
        if (request.url === '/v1/identity')
          return response.end(JSON.stringify({ protocol: PROTOCOL_VERSION, engine, slots: 1 }))
        if (request.method === 'DELETE') return response.end('{}')
        const { kind, prompts } = JSON.parse(await text(request))
        // The sample's completions have 2 tokens. A longer one resolves a possible near miss, which 0.1.0 did not do.
        if (kind !== 'generate' || prompts.some(({ maxTokens }) => maxTokens <= 2))
          return response.writeHead(400).end('This job is in the store.')
        const completions = prompts.map(() => ({ tokens: [1000], capped: false }))
        response.end(JSON.stringify({ state: 'done', engine, result: { completions } }))
      })
      const run = await project.run(['--remote', url], { CLAIMCHECK_TOKEN: 'any' })
      expect(run.code, run.output).toBe(0)
      // Later releases add fields.
      expect(getMeasurements(run.result)).toMatchObject(getMeasurements(result))
    })

    test.each([
      ['result.json', readResult],
      ['recording.json', readRecording],
      ['store/format.json', (path) => new Store(join(path, '..'))],
    ])('%s from a newer release is rejected', (file, openFile) => {
      const path = join(createTempDirectory(), file.replace('store/', ''))
      writeFileSync(
        path,
        JSON.stringify({ ...readJson(getSamplePath(file)), version: 1000, cells: 'in a new shape' }),
      )
      expect(() => openFile(path)).toThrow(
        expect.objectContaining({
          code: 'UNSUPPORTED_FORMAT_VERSION',
          message: expect.stringContaining('version 1000'),
        }),
      )
    })
  },
)
