import { setTimeout as sleep } from 'node:timers/promises'
import * as fc from 'fast-check'
import { afterAll, beforeAll, expect, test, vi } from 'vitest'
import { loadConfig } from '../../harness/schema/config.ts'
import { resolveQuery } from '../../harness/executor/inference.ts'
import { BackendPool } from '../../harness/executor/backend-pool.ts'
import { createFakeProject } from '../support/fake-worker.ts'

let project, pool, connection
let scopeCount = 0
beforeAll(async () => {
  vi.stubEnv('CLAIMCHECK_TOKEN', 'fake-token')
  project = await createFakeProject({})
  pool = new BackendPool(loadConfig(project.root), () => {})
  connection = pool.getConnection({})
})
afterAll(async () => {
  vi.unstubAllEnvs()
  await pool.close()
  project.remove()
})

const createQuery = (runInference) => ({
  namespace: 'scores',
  scope: `weights-${scopeCount++}`,
  label: 'a test',
  countTokens: () => 1,
  getItemKey: String,
  isValidResult: () => true,
  runInference,
})

test('an item is computed once, regardless of when claims request it', async () => {
  const requestsArbitrary = fc.array(
    fc.record({ items: fc.subarray([0, 1, 2, 3, 4]), delayMs: fc.nat(20) }),
    {
      maxLength: 6,
    },
  )
  const property = fc.property(requestsArbitrary, async (requests) => {
    const computed = []
    const query = createQuery((items) => (computed.push(...items), sleep(10, items.map(String))))
    const responses = await Promise.all(
      requests.map(({ items, delayMs }) => sleep(delayMs).then(() => resolveQuery(connection, query, items))),
    )
    expect(responses.map(({ results }) => results)).toEqual(requests.map(({ items }) => items.map(String)))
    expect(computed.sort()).toEqual([...new Set(requests.flatMap(({ items }) => items))].sort())
  })
  await fc.assert(property, { seed: 1, numRuns: 25 })
})

test('a job that waits for its group does not count towards the concurrency limit, and runs after a failed job', async () => {
  let second, independentResult
  const query = createQuery(async (items) => {
    if (second) return items
    second = resolveQuery(connection, query, [1, 2])
    await sleep(20)
    const independentQuery = createQuery(async (otherItems) => otherItems)
    independentResult = await resolveQuery(connection, independentQuery, [3])
    throw new Error('Inference failed.')
  })
  expect(await resolveQuery(connection, query, [1])).toEqual({
    results: [undefined],
    failure: { code: 'MEASUREMENT_FAILED', message: 'Inference failed.' },
  })
  expect([independentResult.results, (await second).results]).toEqual([[3], [1, 2]])
})
