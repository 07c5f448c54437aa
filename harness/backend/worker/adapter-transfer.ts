import { createWriteStream, openAsBlob } from 'node:fs'
import { mkdir, rm, rmdir } from 'node:fs/promises'
import { join } from 'node:path'
import { pipeline } from 'node:stream/promises'
import { FormData } from 'undici'
import { LARGE_FILE_STREAM_OPTIONS } from '../../util/digest.ts'
import { ClaimcheckError } from '../../util/errors.ts'
import { ADAPTER_FILES, computeAdapterDigest } from '../../util/adapter-digest.ts'
import type { AdapterRef } from '../../schema/backend.ts'
import type { Endpoint } from '../http.ts'

/** Uploads both of the adapter's files. The worker verifies them against the digest. */
export async function uploadAdapter(
  worker: Endpoint,
  adapter: AdapterRef,
  signal?: AbortSignal,
): Promise<void> {
  const body = new FormData()
  for (const file of ADAPTER_FILES) {
    const contents = await openAsBlob(join(adapter.directory, file)).catch(() => {
      throw new ClaimcheckError(
        'ADAPTER_TRANSFER_FAILED',
        `The adapter in ${adapter.directory} has no readable ${file}.`,
      )
    })
    body.append(file, contents, file)
  }
  const path = `/v1/adapters/${adapter.digest}`
  await worker.send({ method: 'PUT', path, body, signal }, (response) => response.dump())
}

/** Writes both of the adapter's files or neither. Other files in its directory are left as they are. */
export async function downloadAdapter(
  worker: Endpoint,
  adapter: AdapterRef,
  signal?: AbortSignal,
): Promise<void> {
  const { digest, directory } = adapter
  const createdDirectory = await mkdir(directory, { recursive: true })
  try {
    for (const file of ADAPTER_FILES) {
      await worker.send({ method: 'GET', path: `/v1/adapters/${digest}/${file}`, signal }, (body) =>
        pipeline(body, createWriteStream(join(directory, file), LARGE_FILE_STREAM_OPTIONS)).catch(
          (error: NodeJS.ErrnoException) => {
            if (error.code !== 'ENOSPC') throw error
            throw new ClaimcheckError(
              'DISK_FULL',
              `Cannot write ${file} to ${directory}: the disk is full. Free some space and run again; the worker keeps the adapter.`,
            )
          },
        ),
      )
    }
    if ((await computeAdapterDigest(directory)) !== digest) {
      throw new ClaimcheckError(
        'DOWNLOADED_ADAPTER_MISMATCH',
        `${worker.label} sent an adapter that does not match its digest, ${digest}.`,
      )
    }
  } catch (error) {
    for (const file of ADAPTER_FILES) await rm(join(directory, file), { force: true })
    if (createdDirectory) await rmdir(directory).catch(() => {})
    throw error
  }
}
