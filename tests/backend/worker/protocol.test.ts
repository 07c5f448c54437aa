import { execFileSync } from 'node:child_process'
import { join } from 'node:path'
import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { resolveWorkerPython } from '../../../harness/backend/worker/environment.ts'
import { openApiDocument } from '../../../harness/backend/worker/openapi.ts'
import { jobSchema, PROTOCOL_VERSION } from '../../../harness/backend/worker/protocol.ts'
import { packageRoot } from '../../../harness/util/paths.ts'
import { jobs } from './arbitraries.ts'

test('the published protocol is current (update it with vitest -u)', async () => {
  await expect(`${JSON.stringify(openApiDocument, null, 2)}\n`).toMatchFileSnapshot(
    '../../../schemas/openapi.json',
  )
})

test('a job is unchanged by a round trip through JSON and its schema', async () => {
  const expectRoundTrip = (job) => void expect(jobSchema.parse(JSON.parse(JSON.stringify(job)))).toEqual(job)
  await fc.assert(fc.property(jobs, expectRoundTrip), { seed: 1, numRuns: 200 })
})

/** Inlines references and drops annotations, in which zod and pydantic differ. */
function normalizeSchema(schema, definitions) {
  if (typeof schema !== 'object' || schema === null) return schema
  if (Array.isArray(schema)) return schema.map((item) => normalizeSchema(item, definitions))
  if (schema.$ref) return normalizeSchema(definitions[schema.$ref.split('/').at(-1)], definitions)
  const { title: _title, discriminator: _discriminator, $defs: _definitions, ...keywords } = schema
  // `maxItems` already excludes further items.
  if (keywords.prefixItems && keywords.items === false) delete keywords.items
  return Object.fromEntries(
    Object.entries(keywords).map(([key, value]) => [key, normalizeSchema(value, definitions)]),
  )
}

test('protocol.py and protocol.ts define the same version and the same jobs', async () => {
  const script =
    'import json; from claimcheck_worker.protocol import JOB_VALIDATOR, PROTOCOL_VERSION; ' +
    'print(json.dumps([PROTOCOL_VERSION, JOB_VALIDATOR.json_schema()]))'
  const output = execFileSync(await resolveWorkerPython(), ['-c', script], {
    cwd: join(packageRoot, 'worker'),
  })
  const [version, schema] = JSON.parse(output.toString())
  expect(version).toBe(PROTOCOL_VERSION)
  expect(normalizeSchema(schema, schema.$defs)).toEqual(
    normalizeSchema(openApiDocument.components.schemas.Job, {}),
  )
})
