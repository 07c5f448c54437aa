import { resolveWorkerPython } from '../../../harness/backend/worker/environment.ts'
import { createLocalWorker } from '../../../harness/backend/worker/local.ts'
import { startWorker } from '../../../harness/backend/worker/process.ts'
import { createRemoteWorker } from '../../../harness/backend/worker/remote.ts'
import { TOKEN } from '../../backend/worker/worker-fixture.ts'
import { defineConformanceTests } from '../../backend/conformance.ts'

const CPU_SETTINGS = { device: 'cpu', precision: 'float32' }

defineConformanceTests('the local worker', {
  kind: 'local',
  tolerance: 1e-4,
  createBackend: ({ directory }) => createLocalWorker({ kind: 'local', ...CPU_SETTINGS }, directory),
})

defineConformanceTests('the remote worker', {
  kind: 'remote',
  tolerance: 1e-4,
  async createBackend({ model, directory, registerCleanup }) {
    const settings = {
      host: '127.0.0.1',
      port: 0,
      token: TOKEN,
      home: directory,
      models: [model.name],
      ...CPU_SETTINGS,
    }
    const worker = startWorker(await resolveWorkerPython(), settings)
    registerCleanup(() => worker.stop())
    return createRemoteWorker(`http://127.0.0.1:${await worker.port}`, TOKEN)
  },
})
