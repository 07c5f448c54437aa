import { hash } from 'node:crypto'
import { buffer } from 'node:stream/consumers'
import { startHttpServer } from './fake-hub.ts'

export const WRITE_TOKEN = 'hf_fakeWriteToken'

/**
 * Starts a Hub on the loopback interface that implements repository creation, LFS uploads and commits.
 * A repository is `{ private, files }`. `override` can return the `[status, body]` of a request.
 */
export async function startWritableHub(repositories = {}) {
  const hub = { repositories, writes: [], storageAuthorizations: [], override: () => undefined }
  const lfsObjects = new Map()
  const getSha = ({ files }) => hash('sha1', JSON.stringify(files))

  function applyCommit(repository, body) {
    const [header, ...operations] = body.toString().split('\n').map(JSON.parse)
    if (header.value.parentCommit !== getSha(repository))
      return [412, { error: 'A commit has happened since' }]
    for (const { key, value } of operations) {
      if (key === 'deletedFile') delete repository.files[value.path]
      else
        repository.files[value.path] =
          key === 'lfsFile' ? lfsObjects.get(value.oid) : Buffer.from(value.content, 'base64')
    }
    return [200, { commitOid: getSha(repository), commitUrl: url }]
  }

  function handleRequest({ url: requestUrl, method, headers }, body) {
    const { pathname } = new URL(requestUrl, url)
    if (method !== 'GET') hub.writes.push(pathname)
    const overridden = hub.override(pathname, body)
    if (overridden) return overridden
    if (method === 'PUT') {
      hub.storageAuthorizations.push(headers.authorization)
      lfsObjects.set(hash('sha256', body), body)
      return [200, {}]
    }
    if (headers.authorization !== `Bearer ${WRITE_TOKEN}`)
      return [401, { error: `Invalid credentials in ${headers.authorization}` }]
    if (pathname === '/api/repos/create') {
      const { organization, name, visibility } = JSON.parse(body)
      repositories[`${organization}/${name}`] = {
        private: visibility === 'private',
        files: { '.gitattributes': '' },
      }
      return [200, { url: `${url}/${organization}/${name}` }]
    }
    if (pathname.endsWith('/info/lfs/objects/batch')) {
      const objects = JSON.parse(body).objects.map((object) => ({
        ...object,
        actions: { upload: { href: `${url}/storage/${object.oid}?signature=fakeSignature` } },
      }))
      return [200, { transfer: 'basic', objects }]
    }
    const [, id, action] = /^\/api\/models\/([^/]+\/[^/]+)\/(\w+)/.exec(pathname)
    const repository = repositories[id]
    if (!repository) return [404, { error: 'Repository not found' }]
    if (action === 'commit') return applyCommit(repository, body)
    if (action === 'preupload') {
      const getMode = (path) => (path.endsWith('.safetensors') ? 'lfs' : 'regular')
      return [200, { files: JSON.parse(body).files.map(({ path }) => ({ path, uploadMode: getMode(path) })) }]
    }
    const siblings = Object.keys(repository.files).map((rfilename) => ({ rfilename }))
    return [200, { id, private: repository.private, sha: getSha(repository), siblings }]
  }

  const { url } = await startHttpServer(async (request, response) => {
    const [status, body] = handleRequest(request, await buffer(request))
    response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body))
  })
  const env = {
    HF_ENDPOINT: url,
    HF_TOKEN: WRITE_TOKEN,
    HF_HUB_OFFLINE: '0',
    HF_HUB_DISABLE_IMPLICIT_TOKEN: '0',
    no_proxy: '127.0.0.1',
  }
  return Object.assign(hub, { url, env })
}
