import { once } from 'node:events'
import { type IncomingMessage, request } from 'node:http'
import { join } from 'node:path'
import { inject } from 'vitest'
import type { CellRequest, Digested, ObservedCell } from '../schema/cell-request.ts'
import type { TextRates } from '../evaluation/baseline.ts'
import type { Cell } from '../schema/observation.ts'
import { ClaimcheckError } from '../util/errors.ts'
import type { RpcRoute } from './rpc-server.ts'
import type { RunOptions } from './run-options.ts'
import { recordInput } from './record-input.ts'
import { toJsonLine, readJsonLines } from './json-lines.ts'
import type { ErrorCode } from '../util/error-codes.ts'

/** The values that a session provides to every spec file. */
export interface RunContext extends Pick<RunOptions, 'seeds' | 'underTest' | 'standaloneSpec'> {
  /** Undefined in the planning pass, which runs no test. */
  rpcServer?: { port: number; token: string }
  /** Whether a vitest reporter can show each claim's figure. */
  showsFigures: boolean
  /** Whether the run is compared with a recording or with another adapter. */
  hasBaseline: boolean
  isWatching: boolean
}

declare module 'vitest' {
  interface ProvidedContext {
    claimcheck?: RunContext
  }
}

export function getRunContext(): RunContext {
  const context = inject('claimcheck')
  if (context) return context
  throw new ClaimcheckError(
    'PLUGIN_NOT_LOADED',
    "The claimcheck plugin is not loaded. Run this spec with `claimcheck run`, or add claimcheck() from 'claimcheck/vitest' to the plugins in vitest.config.ts.",
  )
}

/** Posts JSON lines to the RPC server. It uses node:http, which has no default timeout, because training can take hours. */
async function postLines<Item extends object>(path: RpcRoute, lines: Iterable<object>): Promise<Item[]> {
  const { port, token } = getRunContext().rpcServer!
  const headers = { authorization: token }
  const httpRequest = request({ host: '127.0.0.1', port, path, method: 'POST', headers, agent: false })
  for (const line of lines) httpRequest.write(toJsonLine(line))
  const [response] = (await once(httpRequest.end(), 'response')) as [IncomingMessage]
  const items: Item[] = []
  for await (const item of readJsonLines<Item | { error: string; code: ErrorCode }>(response)) {
    if ('error' in item) throw new ClaimcheckError(item.code, item.error)
    items.push(item)
  }
  return items
}

/** The digests of the definitions that the RPC server has received from this module. */
const deliveredDigests = new Set<string>()

async function postRequests<Item extends object>(
  path: RpcRoute,
  requests: readonly CellRequest[],
): Promise<Item[]> {
  const sentDigests = new Set(deliveredDigests)
  /** Sends only the digest of a definition that the server already has. */
  const omitSentValue = ({ digest, value }: Digested<unknown>): Partial<Digested<unknown>> => {
    const isNew = !sentDigests.has(digest)
    sentDigests.add(digest)
    return isNew ? { digest, value } : { digest }
  }
  const lines = requests.map((cell) => ({
    ...cell,
    arm: omitSentValue(cell.arm),
    probes: omitSentValue(cell.probes),
  }))
  const items = await postLines<Item>(path, lines)
  for (const digest of sentDigests) deliveredDigests.add(digest)
  return items
}

/** Requests cells from the RPC server, and returns one for each request. */
export async function requestCells(requests: readonly CellRequest[]): Promise<ObservedCell[]> {
  for (const { model, arm } of requests) {
    if (model) recordInput(model.name)
    if (arm.value.kind === 'adapter') recordInput(join(arm.value.source, arm.value.subfolder ?? ''))
  }
  const cells = await postRequests<ObservedCell>('/cells', requests)
  if (cells.length < requests.length)
    throw new ClaimcheckError(
      'RUN_INTERRUPTED',
      `The run ended after returning ${cells.length} of ${requests.length} requested cells.`,
    )
  return cells
}

/** Requests the baseline's cells that correspond to `cell`, one for each seed in the baseline. */
export const requestBaselineCells = (cell: CellRequest): Promise<Cell[]> =>
  postRequests('/baseline-cells', [cell])

export const sendTextRates = (rates: TextRates): Promise<unknown> => postLines('/text-rates', [rates])
