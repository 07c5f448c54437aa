import { ClaimcheckError } from '../../util/errors.ts'
import type { Backend } from '../../schema/backend.ts'
import { Endpoint } from '../http.ts'
import { createWorkerClient } from './client.ts'

/** Creates a client of a `claimcheck serve` worker. A fully cached run makes no request, and so needs no token. */
export function createRemoteWorker(
  url: string,
  token: string | undefined,
  tokenVariable = 'CLAIMCHECK_TOKEN',
): Backend {
  const worker = new Endpoint({ name: 'The worker', url, token })
  return createWorkerClient({
    async runWithEndpoint(operation) {
      if (!token)
        throw new ClaimcheckError(
          'INVALID_AUTH_TOKEN',
          `${worker.label} requires a token. Set ${tokenVariable} to the value that the worker was started with.`,
        )
      return operation(worker)
    },
    close: () => worker.close(),
  })
}
