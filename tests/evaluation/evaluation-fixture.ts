// An in-memory `resolveCells`, for evaluating claims with no subprocess, plugin or model.
import { evaluateClaim } from '../../harness/evaluation/evaluate-claim.ts'
import { getRequestSeed, type ResolveCells } from '../../harness/schema/cell-request.ts'
import { probes } from '../../harness/spec/probes.ts'
import { study } from '../../harness/spec/study.ts'

// Each arm gets its own study object, because test files share this module and a study rejects duplicate arm names.
const createStudy = () =>
  study({ name: 'demo', model: 'model', target: '!', recipe: { batchSize: 2, epochs: 5 } })

export const base = createStudy().base

/** Returns an arm that trains for 10 steps. Its rows contain `name`, so each arm has different weights. */
export const createTrainedArm = (name: string, seeds?: number[]) =>
  createStudy().train(name, {
    seeds,
    rows: [0, 1, 2, 3].map((index) => ({
      messages: [{ role: 'user', content: `${name} row ${index}` }],
      target: '!',
    })),
  })

/** Returns a probe set with the ids p0, p1 and so on. */
export const createProbeSet = (name: string, length = 40, options = {}) =>
  probes(
    name,
    Array.from({ length }, (_, index) => ({
      id: `p${index}`,
      messages: [{ role: 'user', content: `${name} ${index}` }],
    })),
    options,
  )

/** Returns the scores of a slot at which the target has log-odds `margin` against one other token. */
export const createSlot = (margin: number) => ({
  emitted: margin > 0,
  logProb: -Math.log1p(Math.exp(-margin)),
  margin,
})

/**
 * Returns a `resolveCells` that builds each observation from `getFields({ index, arm, probes, seed, step })`.
 * The fields override the defaults of the requested kind. A number is the margin of a slot.
 */
export function createResolver(getFields, precision = 'float32'): ResolveCells {
  return async (requests) =>
    requests.map((request) => {
      const { armName: arm, probesName, step, reading } = request
      const seed = getRequestSeed(request)
      const observations = request.probes.value.map(({ id }, index) => {
        const fields = getFields({ index, arm, probes: probesName, seed, step })
        const defaults = {
          slot: { ...createSlot(-2), base: createSlot(-8 - index / 100) },
          text: { text: '', capped: false },
        }[reading.kind]
        return {
          kind: reading.kind,
          probe: id,
          ...defaults,
          ...(typeof fields === 'number' ? createSlot(fields) : fields),
        }
      })
      return {
        id: JSON.stringify([arm, probesName, seed, step, reading]),
        source: 'measured',
        study: request.study,
        arm,
        probes: probesName,
        seed,
        step,
        reading,
        inputs: request.probes.digest,
        provenance: {
          model: 'model',
          backend: 'fake',
          precision,
          decoding: { temperature: 0, stop: ['<|end|>'] },
        },
        replies: {},
        observations,
      }
    })
}

/** Evaluates a claim on the observations that `getFields` defines. */
export const evaluateInMemory = (measures, criterion, getFields = () => ({}), options = {}) =>
  evaluateClaim([measures].flat(), criterion, options, createResolver(getFields))
