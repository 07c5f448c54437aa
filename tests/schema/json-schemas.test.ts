import { globSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import * as z from 'zod'
import { configFileSchema } from '../../harness/schema/config.ts'
import { runResultSchema } from '../../harness/schema/result.ts'
import { recordingSchema } from '../../harness/store/recording.ts'
import { readJson } from '../../harness/util/files.ts'
import { packageRoot } from '../../harness/util/paths.ts'
import starter from '../../templates/claimcheck.config.json' with { type: 'json' }
import { findSchemaErrors } from '../support/json-schema.ts'

/** Files omit the tag that parsing adds to an observation. */
function removeObservationKind({ jsonSchema }) {
  if (!jsonSchema.properties?.probe || !jsonSchema.properties.kind) return
  delete jsonSchema.properties.kind
  jsonSchema.required = jsonSchema.required.filter((field) => field !== 'kind')
}

// After a change to a zod schema: npm test -- tests/schema/json-schemas --update
test.each([
  ['result', runResultSchema, 'output'],
  ['config', configFileSchema, 'input'],
  ['recording', recordingSchema, 'input'],
])('schemas/%s.json is current', async (name, schema, io) => {
  const published = {
    title: `claimcheck ${name}`,
    ...z.toJSONSchema(schema, { io, override: removeObservationKind }),
  }
  await expect(`${JSON.stringify(published, undefined, 2)}\n`).toMatchFileSnapshot(
    `../../schemas/${name}.json`,
  )
})

test("the config schema accepts init's config, and rejects what the command line rejects", () => {
  expect(findSchemaErrors('config', starter)).toEqual([])
  for (const config of [{ spec: [] }, { tolerance: { rate: 10 } }, { backend: { kind: 'remote' } }]) {
    expect(configFileSchema.safeParse(config).success).toBe(false)
    expect(findSchemaErrors('config', config)).not.toEqual([])
  }
})

test("the project's recordings validate against the recording schema", () => {
  const paths = globSync(['fixtures/recordings/*.json', 'tests/store/formats/**/recording.json'], {
    cwd: packageRoot,
  })
  expect(paths.length).toBeGreaterThanOrEqual(5)
  for (const path of paths)
    expect(findSchemaErrors('recording', readJson(join(packageRoot, path))), path).toEqual([])
})

test.each([
  ['another version', (recording) => (recording.version = 2)],
  ['a missing seed', ({ cells }) => delete cells[0].seed],
  ['an unknown reading', ({ cells }) => (cells[0].reading.kind = 'logits')],
  ['a score that is text', ({ cells }) => (cells[0].observations[0].logProb = '-1')],
])('the recording schema and the reader both reject %s', (_, corrupt) => {
  const recording = readJson(join(packageRoot, 'fixtures/recordings/published.json'))
  corrupt(recording)
  expect(recordingSchema.safeParse(recording).success).toBe(false)
  expect(findSchemaErrors('recording', recording)).not.toEqual([])
})
