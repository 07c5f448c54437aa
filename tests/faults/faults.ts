import { listGroupProcesses, sendSignal } from './fault-fixture.ts'

/** The maximum number of attempts after an endpoint goes down: 8 for each of a worker's two concurrent jobs. */
const MAX_REQUESTS = 2 * 8

const createOutageFault = (intercept) => ({
  mayFailRun: true,
  env: { CLAIMCHECK_TIMEOUT: '3' },
  async inject({ fixture, run, assertInvariant }) {
    let requestCount = 0
    fixture.proxy.interceptor = (exchange) => (requestCount++, intercept(exchange))
    const { code } = await run.ended
    assertInvariant(
      code === 0 || (code === 3 && run.output.includes(fixture.proxy.url)),
      'the error does not name the endpoint',
    )
    assertInvariant(
      requestCount <= MAX_REQUESTS,
      `the client sent ${requestCount} requests to an endpoint that was down`,
    )
    return requestCount > 0
  },
})

const createInterruptFault = (signalProcess) => ({
  mayFailRun: true,
  async inject({ run, assertInvariant }) {
    signalProcess(run.pid)
    const finished = run.readResult() !== undefined
    assertInvariant(finished || (await run.ended).code !== 0, 'an interrupted run exited 0')
    return !finished
  },
})

/** Passes the next request to `intercept`. Resolves to false if the run ends without sending one. */
const interceptNextRequest = ({ fixture, run }, intercept) =>
  new Promise((resolve) => {
    void run.ended.then(() => resolve(false))
    fixture.proxy.interceptor = async (exchange) => {
      // DELETE is best effort and is never retried.
      if (exchange.name.startsWith('DELETE')) return exchange.forwardRequest()
      fixture.proxy.interceptor = undefined
      await intercept(exchange).finally(() => resolve(true))
    }
  })

/**
 * `inject` returns whether the fault occurred. The run may fail only after a fault with `mayFailRun`. No further fault
 * is injected into a run after one with `mayFailRun` or `isLastInRun`.
 */
export const FAULTS = {
  'Ctrl-C': createInterruptFault((pid) => sendSignal(-pid, 'SIGINT')),
  'kill -9 of the harness': createInterruptFault((pid) => sendSignal(pid, 'SIGKILL')),

  'kill -9 of the local worker': {
    isLastInRun: true,
    inject({ run, workTracker }) {
      const workers = listGroupProcesses(run.pid).filter((pid) => workTracker.workers.has(Number(pid)))
      for (const pid of workers) sendSignal(Number(pid), 'SIGKILL')
      return workers.length > 0
    },
  },

  'kill -9 of the served worker': {
    mayFailRun: true,
    async inject({ fixture, getRandomInt, assertInvariant }) {
      // Either `claimcheck serve` or its Python.
      const pids = listGroupProcesses(fixture.server.pid)
      sendSignal(Number(pids[getRandomInt(pids.length)]), 'SIGKILL')
      assertInvariant((await fixture.server.ended).leakedPids.length === 0, 'a server process leaked')
      await fixture.startServer()
      return true
    },
  },

  'a dropped connection': {
    inject: (context) =>
      interceptNextRequest(context, async ({ fetchUpstream, dropConnection, response }) => {
        const dropPoint = ['before the request', 'before the response', 'during the response'][
          context.getRandomInt(3)
        ]
        const upstream = dropPoint !== 'before the request' && (await fetchUpstream())
        if (dropPoint !== 'during the response' || upstream.body.length === 0) return dropConnection()
        response
          .writeHead(upstream.status, upstream.headers)
          .write(upstream.body.subarray(0, upstream.body.length >> 1), dropConnection)
      }),
  },

  'a busy endpoint': {
    async inject(context) {
      let rejectedAt, rejectedRequest, wasInFlight
      await interceptNextRequest(context, async ({ name, response }) => {
        rejectedAt = performance.now()
        rejectedRequest = name
        response.writeHead(503, { 'retry-after': '2' }).end('Busy.')
      })
      do {
        wasInFlight = false
        await interceptNextRequest(context, ({ name, forwardRequest }) => {
          const elapsedMs = performance.now() - rejectedAt
          // The other job's request may already have been in flight.
          wasInFlight = name !== rejectedRequest && elapsedMs < 300
          context.assertInvariant(wasInFlight || elapsedMs > 1900, 'the client did not wait for Retry-After')
          return forwardRequest()
        })
      } while (wasInFlight)
      return rejectedAt !== undefined
    },
  },

  'a dead endpoint': createOutageFault(({ dropConnection }) => dropConnection()),
  'a hung endpoint': createOutageFault(() => {}),

  'a full disk': {
    mayFailRun: true,
    async inject({ fixture, run, assertInvariant }) {
      fixture.disk.fill(listGroupProcesses(run.pid))
      const { code } = await run.ended
      fixture.disk.free()
      assertInvariant(
        code !== 3 || /no space|is full|too large/i.test(run.output),
        'the error does not name the disk',
      )
      return code !== 0
    },
  },

  'a second run on the store': {
    isLastInRun: true,
    async inject({ fixture, backendKind, verifyRun }) {
      await verifyRun(fixture.startRun(backendKind), { mayFail: false })
      return true
    },
  },

  'cache prune --all': {
    isLastInRun: true,
    async inject({ fixture, workTracker, assertInvariant }) {
      workTracker.recordPrune()
      const prune = fixture.spawnCli(['cache', 'prune', '--all'])
      assertInvariant((await prune.ended).code === 0, `cache prune failed: ${prune.output}`)
      return true
    },
  },
}

/** This fault is injected between two runs. */
export const CORRUPTION_FAULT = 'a corrupt store entry'
