import { hash } from 'node:crypto'
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { onTestFinished, vi } from 'vitest'

export const getCommitHash = (label) => hash('sha1', label)

export async function startHttpServer(handleRequest) {
  const server = createServer(handleRequest)
  await new Promise((resolve) => server.listen(0, '127.0.0.1', resolve))
  const close = () => new Promise((resolve) => server.close(resolve).closeAllConnections())
  onTestFinished(close)
  return { server, close, url: `http://127.0.0.1:${server.address().port}` }
}

export function writeFiles(directory, files) {
  for (const [file, text] of Object.entries(files)) {
    mkdirSync(dirname(join(directory, file)), { recursive: true })
    writeFileSync(join(directory, file), text)
  }
  return directory
}

/**
 * Starts a fake Hub that serves weights from a second server, and resets the Hub's environment variables to use it.
 * A repository is `{ refs: { main: label }, [label]: files, token? }`.
 * Each of `failures`, a status or `[status, headers]`, is the response to one request.
 */
export async function startFakeHub(repositories = {}) {
  const root = mkdtempSync(join(tmpdir(), 'claimcheck-hub-'))
  const hub = { root, requests: [], storage: [], failures: [], corruptSuffix: '' }
  const largeFilesBySha256 = new Map()
  const storage = await startHttpServer((request, response) => {
    hub.storage.push(request)
    const content = Buffer.concat([
      Buffer.from(largeFilesBySha256.get(request.url.slice(1))),
      Buffer.from(hub.corruptSuffix),
    ])
    const [first, last] = request.headers.range?.match(/\d+/g).map(Number) ?? []
    if (first === undefined) return response.end(content)
    const headers = { 'content-range': `bytes ${first}-${last}/${content.length}` }
    response.writeHead(206, headers).end(content.subarray(first, last + 1))
  })
  const { url, close } = await startHttpServer((request, response) => {
    hub.requests.push(request)
    const respond = (status, headers, body) => response.writeHead(status, headers).end(body)
    if (hub.failures.length > 0) return respond(...[hub.failures.shift()].flat())
    const [, name, revision, file] = /^\/(.+)\/resolve\/([^/]+)\/(.+)$/
      .exec(request.url)
      .map(decodeURIComponent)
    const repository = repositories[name]
    if (!repository) return respond(401, { 'x-error-code': 'RepoNotFound' })
    if (repository.movedTo) return respond(307, { location: request.url.replace(name, repository.movedTo) })
    if (repository.token && request.headers.authorization !== `Bearer ${repository.token}`) {
      return respond(401, { 'x-error-code': 'GatedRepo' })
    }
    const label =
      repository.refs[revision] ?? Object.keys(repository).find((key) => getCommitHash(key) === revision)
    if (!label) return respond(404, { 'x-error-code': 'RevisionNotFound' })
    const [text, commit] = [repository[label][file], { 'x-repo-commit': getCommitHash(label) }]
    if (text === undefined) return respond(404, { ...commit, 'x-error-code': 'EntryNotFound' })
    if (!/\.(safetensors|bin)$/.test(file))
      return respond(200, { ...commit, etag: `"${hash('sha1', text)}"` }, text)
    const sha256 = hash('sha256', text)
    largeFilesBySha256.set(sha256, text)
    respond(302, { ...commit, 'x-linked-etag': `"${sha256}"`, location: `${storage.url}/${sha256}` })
  })

  for (const name of Object.keys(process.env)) {
    if (/^(HF_|HUGGING|TRANSFORMERS_)|_proxy$/i.test(name)) vi.stubEnv(name, undefined)
  }
  vi.stubEnv('HF_ENDPOINT', `${url}/`)
  vi.stubEnv('XDG_CACHE_HOME', join(root, 'cache'))
  onTestFinished(() => {
    vi.unstubAllEnvs()
    rmSync(root, { recursive: true })
  })
  return Object.assign(hub, { url, close, cache: join(root, 'cache', 'huggingface', 'hub') })
}

export const createRepository = (files, extraFields = {}) => ({
  refs: { main: 'first' },
  first: files,
  ...extraFields,
})
