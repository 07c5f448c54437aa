import * as fc from 'fast-check'

const index = fc.nat(1000)
const tokens = fc.array(index, { minLength: 1, maxLength: 4 })
const positive = fc.double({ min: 1e-300, max: 1e300, noNaN: true })
const createShortArray = (item, minLength = 0) => fc.array(item, { minLength, maxLength: 3 })
const createRecord = (fields) => fc.record(fields, { noNullPrototype: true })

const model = fc.constant({ name: 'some/model', revision: 'a'.repeat(40) })
const batch = createRecord({
  segments: createShortArray(tokens).map((sequences) =>
    sequences.map((tokens, index) => ({ parent: index - 1, tokens })),
  ),
  reads: createShortArray(createRecord({ segment: index, offset: index, token: index })),
})
const createBaseModelFields = (kind) => ({ kind: fc.constant(kind), model, adapter: fc.constant(null) })

/** Jobs that are valid under the schema. */
export const jobs = fc.oneof(
  createRecord({ ...createBaseModelFields('score'), batch, endOfTurn: index, temperature: positive }),
  createRecord({
    ...createBaseModelFields('generate'),
    prompts: createShortArray(
      fc.record(
        {
          tokens,
          maxTokens: fc.integer({ min: 1, max: 9 }),
          minTokens: index,
          temperature: positive,
          seed: index,
          topP: fc.constantFrom(0.5, 1),
          topK: fc.integer({ min: 1, max: 50 }),
          repetitionPenalty: positive,
        },
        { noNullPrototype: true, requiredKeys: ['tokens', 'maxTokens', 'minTokens', 'temperature', 'seed'] },
      ),
    ),
    stop: createShortArray(index),
  }),
  createRecord({
    kind: fc.constant('train'),
    model,
    seed: fc.maxSafeNat(),
    lora: createRecord({
      rank: fc.integer({ min: 1, max: 64 }),
      alpha: positive,
      rsLora: fc.boolean(),
      dropout: fc.constantFrom(0, 0.5),
      modules: fc.oneof(fc.constant('all-linear'), createShortArray(fc.string(), 1)),
    }),
    adamW: createRecord({
      betas: fc.tuple(positive, positive),
      epsilon: positive,
      weightDecay: positive,
      maxGradNorm: positive,
    }),
    steps: createShortArray(
      createRecord({ learningRate: fc.constant(0), batch, weights: createShortArray(positive) }),
    ),
    saveAt: fc.constant([1]),
  }),
)

function listPaths(value, path = []) {
  if (typeof value !== 'object' || value === null) return []
  return Object.keys(value).flatMap((key) => [[...path, key], ...listPaths(value[key], [...path, key])])
}

const edgeCaseValues = fc.oneof(
  fc.constantFrom(
    undefined,
    null,
    true,
    -2,
    -1,
    0,
    0.5,
    1,
    2 ** 53,
    '',
    '1',
    [],
    {},
    [[]],
    `${'a'.repeat(64)}\n`,
  ),
  fc.jsonValue({ maxDepth: 1 }),
)

/** Jobs with one value removed, replaced or added. Most are invalid under the schema. */
export const alteredJobs = fc
  .tuple(jobs, fc.nat(), edgeCaseValues, fc.nat(5))
  .map(([job, pathIndex, value, mode]) => {
    const altered = structuredClone(job)
    const paths = listPaths(altered)
    const path = paths[pathIndex % paths.length]
    const parent = path.slice(0, -1).reduce((inner, key) => inner[key], altered)
    parent[mode === 0 ? (parent.length ?? 'extra') : path.at(-1)] = value
    return JSON.parse(JSON.stringify(altered))
  })
