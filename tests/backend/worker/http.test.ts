import { setTimeout as sleep } from 'node:timers/promises'
import { expect, test } from 'vitest'
import * as z from 'zod'
import { Endpoint, ConnectionError } from '../../../harness/backend/http.ts'
import { matchError } from '../../support/match-error.ts'
import { startHttpServer, TOKEN } from './worker-fixture.ts'

/** Starts a server that uses `handlers` in order, one per request, and then repeats the last. */
async function startScriptedServer(...handlers) {
  const requests = []
  const url = await startHttpServer((request, response) => {
    requests.push(request)
    handlers[Math.min(requests.length, handlers.length) - 1](response, request)
  })
  const fetchNumber = (options = {}, signal = undefined) =>
    new Endpoint({ name: 'The server', url, token: TOKEN, ...options }).requestJson(z.number(), {
      method: 'GET',
      path: '/x',
      signal,
    })
  return { url, requests, fetchNumber }
}
const respondWithSeven = (response) => response.end('7')
const createBusyHandler = (retryAfter) => (response) =>
  response.writeHead(503, { 'retry-after': retryAfter }).end('busy')

test('a dropped connection and a 503 response are retried', async () => {
  const { fetchNumber, requests } = await startScriptedServer(
    (response) => response.destroy(),
    createBusyHandler('0'),
    createBusyHandler(new Date(0).toUTCString()),
    respondWithSeven,
  )
  expect(await fetchNumber()).toBe(7)
  expect(requests).toHaveLength(4)
})

test('no retry is sent before the Retry-After time', async () => {
  const retryAfter = new Date(Date.now() + 2000).toUTCString()
  const { fetchNumber } = await startScriptedServer(createBusyHandler(retryAfter), (response) =>
    response.end(String(Date.now() + 50)),
  )
  expect(await fetchNumber()).toBeGreaterThanOrEqual(Date.parse(retryAfter))
})

test('Retry-After also delays other requests to the endpoint', async () => {
  const retryAfter = new Date(Date.now() + 2000).toUTCString()
  const { url, requests } = await startScriptedServer(createBusyHandler(retryAfter), (response) =>
    response.end(String(Date.now() + 50)),
  )
  const endpoint = new Endpoint({ name: 'The server', url })
  const fetchNumber = (path) => endpoint.requestJson(z.number(), { method: 'GET', path })
  const firstRequest = fetchNumber('/first')
  await expect.poll(() => requests.length).toBe(1)
  await sleep(400)
  expect(await fetchNumber('/second')).toBeGreaterThanOrEqual(Date.parse(retryAfter))
  await firstRequest
})

test.each([
  ['stays busy', createBusyHandler('0'), 6, 'HTTP_ERROR', '503: busy'],
  ['sets Retry-After to a day', createBusyHandler('86400'), 1, 'HTTP_ERROR', '503: busy'],
  ['rejects the request', (response) => response.writeHead(400).end('no'), 1, 'HTTP_ERROR', '400: no'],
  ['redirects', (response) => response.writeHead(302, { location: '/y' }).end(), 1, 'HTTP_ERROR', '302'],
  ['sends the wrong shape', (response) => response.end('"7"'), 1, 'INVALID_RESPONSE', 'expected number'],
  ['sends a web page', (response) => response.end('<html>'), 1, 'REQUEST_FAILED', 'GET /x'],
])('a server that %s gives an error that names it', async (_, handler, attemptCount, code, detail) => {
  const { fetchNumber, requests, url } = await startScriptedServer(handler)
  await expect(fetchNumber()).rejects.toEqual(
    matchError(code, new RegExp(`^The server at ${url}.*${detail}`)),
  )
  expect(requests).toHaveLength(attemptCount)
})

test.each([
  ['before its headers', () => {}],
  ['in its body', (response) => response.write('1')],
])('a request times out if the server hangs %s', async (_, hang) => {
  const { fetchNumber, url } = await startScriptedServer(hang)
  const error = await fetchNumber({ timeout: 0.1, maxAttempts: 1 }).catch((error) => error)
  expect(error).toBeInstanceOf(ConnectionError)
  expect(error).toEqual(matchError('CONNECTION_FAILED', url))
})

test('the token is sent, and is redacted from a response that echoes it', async () => {
  const { fetchNumber } = await startScriptedServer((response, { headers }) =>
    response.writeHead(401).end(`bad: ${headers.authorization}`),
  )
  await expect(fetchNumber()).rejects.toEqual(matchError('HTTP_ERROR', /bad: Bearer \[token\]$/))
})

test("a URL's path is kept, and its password is not shown", async () => {
  const { fetchNumber, url, requests } = await startScriptedServer((response) =>
    response.writeHead(400).end(),
  )
  await expect(fetchNumber({ url: `${url.replace('//', '//me:secret@')}/base/` })).rejects.toEqual(
    matchError('HTTP_ERROR', `at ${url}/base `),
  )
  expect(requests[0].url).toBe('/base/x')
})

test('aborting interrupts the delay between attempts', async () => {
  const controller = new AbortController()
  const { fetchNumber } = await startScriptedServer((response) => {
    createBusyHandler('119')(response)
    setTimeout(() => controller.abort(new Error('cancelled')), 50)
  })
  await expect(fetchNumber({}, controller.signal)).rejects.toThrow('cancelled')
})
