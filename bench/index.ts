import { runTensorBenchmarks } from './tensor/index.ts'
import { type RandomModelShape, withModel } from './tensor/models.ts'
import { runStudyBenchmark } from './tensor/study.ts'
import { runThroughputBenchmarks } from './tensor/throughput.ts'

const runThroughput = (shape: RandomModelShape) =>
  withModel(shape, (model, temporaryDirectory) => runThroughputBenchmarks(shape, model, temporaryDirectory))

const suites: Record<string, () => Promise<Record<string, number> | void>> = {
  cpu: () =>
    withModel('small', async (model, temporaryDirectory) => ({
      ...(await runTensorBenchmarks('cpu', model, temporaryDirectory)),
      ...(await runThroughputBenchmarks('cpu', model, temporaryDirectory)),
    })),
  gpu: async () => {
    const smallModelRatios = Object.entries(await runThroughput('0.5b')).map(([name, ratio]) => [
      name.replace('sample.', 'sampleSmallModel.'),
      ratio,
    ])
    return withModel('7b', async (model, temporaryDirectory) => {
      const ratios = {
        ...(await runThroughputBenchmarks('7b', model, temporaryDirectory)),
        ...(await runTensorBenchmarks('gpu', model, temporaryDirectory)),
      }
      runStudyBenchmark(model, temporaryDirectory)
      return { ...Object.fromEntries(smallModelRatios), ...ratios }
    })
  },
  'gpu-7b': () => runThroughput('7b'),
  'gpu-1b': () => runThroughput('1b'),
  'gpu-0.5b': () => runThroughput('0.5b'),
  study: () =>
    withModel('7b', async (model, temporaryDirectory) => runStudyBenchmark(model, temporaryDirectory)),
  // Imported lazily, because only this suite needs playwright-core.
  harness: async () => (await import('./harness/index.ts')).runHarnessBenchmarks(),
}

const suiteName = process.argv[2] ?? ''
if (Object.hasOwn(suites, suiteName)) {
  console.log(JSON.stringify({ ratios: (await suites[suiteName]!()) ?? {} }))
} else {
  console.error(`Usage: npm run bench -- ${Object.keys(suites).join('|')}`)
  process.exitCode = 2
}
