import { once } from 'node:events'
import { createServer, request as httpRequest } from 'node:http'
import { buffer } from 'node:stream/consumers'

/** Starts a loopback proxy for the worker. While `interceptor` is set, it handles each request. */
export async function startProxy(onRequest) {
  const proxy = {
    url: '',
    port: 0,
    interceptor: undefined,
    close: () => void server.close().closeAllConnections(),
  }
  const server = createServer(async (request, response) => {
    const { method, url: path, headers } = request
    const dropConnection = () => void request.socket.destroy()
    try {
      const body = await buffer(request)
      const fetchUpstream = async () => {
        const [upstream] = await once(
          httpRequest({ host: '127.0.0.1', port: proxy.port, method, path, headers, agent: false }).end(body),
          'response',
        )
        return {
          status: upstream.statusCode,
          headers: { ...upstream.headers, connection: 'keep-alive' },
          body: await buffer(upstream),
        }
      }
      const forwardRequest = () =>
        fetchUpstream().then((upstream) =>
          response.writeHead(upstream.status, upstream.headers).end(upstream.body),
        )
      onRequest()
      await (proxy.interceptor
        ? proxy.interceptor({
            name: `${method} ${path}`,
            response,
            fetchUpstream,
            forwardRequest,
            dropConnection,
          })
        : forwardRequest())
    } catch {
      dropConnection()
    }
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  proxy.url = `http://127.0.0.1:${server.address().port}`
  return proxy
}
