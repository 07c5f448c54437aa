import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { createServer, type IncomingMessage } from 'node:http'
import type { AddressInfo } from 'node:net'
import { pipeline } from 'node:stream/promises'
import type { CellRequest, Digested } from '../schema/cell-request.ts'
import type { TextRates } from '../evaluation/baseline.ts'
import { getErrorCode, getErrorMessage } from '../util/errors.ts'
import { toJsonLine, readJsonLines } from './json-lines.ts'
import type { Run } from './run.ts'

export type RpcRoute = '/cells' | '/baseline-cells' | '/text-rates'

export interface RpcServer {
  address: { port: number; token: string }
  close(): void
}

/** Starts a loopback server through which spec files in any thread or process share one executor. */
export async function startRpcServer(
  getRun: () => Pick<Run, 'resolveCells' | 'resolveBaselineCells' | 'addTextRates'>,
): Promise<RpcServer> {
  const token = randomUUID()
  const definitions = new Map<string, Digested<unknown>>()
  const restoreValue = <Value>(definition: Digested<Value>): Digested<Value> =>
    definitions.getOrInsertComputed(definition.digest, () => definition) as Digested<Value>

  const readRequests = (body: IncomingMessage): Promise<CellRequest[]> =>
    Array.fromAsync(readJsonLines<CellRequest>(body), (request) => ({
      ...request,
      arm: restoreValue(request.arm),
      probes: restoreValue(request.probes),
    }))
  const handlers: Record<RpcRoute, (body: IncomingMessage) => Promise<object[]>> = {
    '/cells': async (body) => getRun().resolveCells(await readRequests(body)),
    '/baseline-cells': async (body) => getRun().resolveBaselineCells((await readRequests(body))[0]!),
    async '/text-rates'(body) {
      for await (const rates of readJsonLines<TextRates>(body)) getRun().addTextRates(rates)
      return []
    },
  }

  async function* streamResponse(body: IncomingMessage): AsyncGenerator<string> {
    try {
      for (const item of await handlers[body.url as RpcRoute](body)) yield toJsonLine(item)
    } catch (error) {
      yield toJsonLine({ error: getErrorMessage(error), code: getErrorCode(error) })
    }
  }
  const server = createServer((request, response) => {
    if (request.headers.authorization !== token) response.writeHead(401).end()
    // The pipeline fails only if the client has disconnected, which needs no handling.
    else pipeline(streamResponse(request), response).catch(() => {})
  })
  await once(server.listen(0, '127.0.0.1').unref(), 'listening')
  return {
    address: { port: (server.address() as AddressInfo).port, token },
    close: () => server.close().closeAllConnections(),
  }
}
