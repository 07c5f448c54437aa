// Measures the utilization of 64 fake workers, whose training jobs sleep and compute nothing. The CLI, the scheduler,
// the store and the worker's HTTP service are real. Ray is not used.
import { parseArgs } from 'node:util'
import { getTinyModel } from '../../support/tiny-model.ts'
import { createFakeInterpreter } from '../../backend/worker/worker-fixture.ts'
import { runStudy } from './study.ts'

const [WORKER_COUNT, TRAINING_COUNT, STEP_COUNT] = [64, 256, 10]
const { values } = parseArgs({ options: { seconds: { type: 'string', default: '20' } } })
const secondsPerTraining = Number(values.seconds)

const { directory, readEvents, startRemoteWorker } = await createFakeInterpreter((cleanup) =>
  process.on('exit', cleanup),
)
process.env.FAKE_ENGINE_SLOTS = String(WORKER_COUNT)
const worker = await startRemoteWorker({ models: 'any' })
const seeds = Array.from({ length: TRAINING_COUNT }, (_, seed) => seed)
const recipe = {
  learningRate: secondsPerTraining / STEP_COUNT,
  schedule: 'constant',
  batchSize: 20,
  epochs: STEP_COUNT,
}
await runStudy(directory, { kind: 'remote', url: worker.url }, { model: await getTinyModel(), seeds, recipe })
await worker.process.stop()

const [starts, ends, scores] = ['train', 'trained', 'score'].map((name) =>
  readEvents(name).map(({ at }) => at),
)
if (ends.length !== TRAINING_COUNT)
  throw new Error(`Expected ${TRAINING_COUNT} training jobs, but ${ends.length} ran.`)
const seconds = Math.max(...ends, ...scores) - Math.min(...starts, ...scores)
const utilization = (TRAINING_COUNT * secondsPerTraining) / (WORKER_COUNT * seconds)
console.log(
  JSON.stringify({
    fakeWorkers: WORKER_COUNT,
    trainings: TRAINING_COUNT,
    secondsPerTraining,
    seconds,
    utilization,
  }),
)
process.exitCode = utilization > 0.9 ? 0 : 1
