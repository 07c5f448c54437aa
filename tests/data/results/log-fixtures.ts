// Minimal model-written logs. tests/e2e/peer reads logs from the real tools.
import { crc32, deflateRawSync, zstdCompressSync } from 'node:zlib'

const COMPRESSORS = {
  8: (data) => deflateRawSync(data),
  93: (data) =>
    Buffer.concat([data.subarray(0, 20), data.subarray(20)].map((part) => zstdCompressSync(part))),
}

/** Packs little-endian integers, given as pairs of byte count and value. */
const packIntegers = (...fields) =>
  Buffer.concat(fields.map(([size, value]) => Buffer.from(Uint32Array.of(value).buffer, 0, size)))

/** Returns a zip archive of JSON values. Method 93 writes two zstd frames. `declaredSize` replaces each entry's true size. */
export function createArchive(files, { method = 8, declaredSize = undefined } = {}) {
  const [bodies, directory] = [[], []]
  let offset = 0
  for (const [name, value] of Object.entries(files)) {
    const data = Buffer.from(JSON.stringify(value))
    const compressed = COMPRESSORS[method](data)
    const sizes = [
      [4, compressed.length],
      [4, declaredSize ?? data.length],
      [2, name.length],
      [2, 0],
    ]
    const header = packIntegers([2, 20], [2, 0], [2, method], [4, 0], [4, crc32(data)], ...sizes)
    bodies.push(Buffer.concat([packIntegers([4, 0x04034b50]), header, Buffer.from(name), compressed]))
    directory.push(
      packIntegers([4, 0x02014b50], [2, 20]),
      header,
      Buffer.alloc(10),
      packIntegers([4, offset]),
      Buffer.from(name),
    )
    offset += bodies.at(-1).length
  }
  const [directoryBytes, count] = [Buffer.concat(directory), bodies.length]
  const end = packIntegers(
    [4, 0x06054b50],
    [4, 0],
    [2, count],
    [2, count],
    [4, directoryBytes.length],
    [4, offset],
    [2, 0],
  )
  return Buffer.concat([...bodies, directoryBytes, end])
}

/** `grades` has one string per sample, with one letter per epoch. */
export function createInspectLog(grades) {
  const samples = grades.flatMap((letters, index) =>
    Array.from(letters, (value, epoch) => ({
      id: index + 1,
      epoch: epoch + 1,
      input: `Question ${index}`,
      metadata: { topic: index % 2 ? 'odd' : 'even' },
      scores: { match: { value }, rubric: { value: { polite: value === 'C' } } },
    })),
  )
  return {
    version: 2,
    status: 'success',
    eval: {
      model: 'mock',
      dataset: { sample_ids: grades.map((_, index) => index + 1) },
      config: { epochs: grades[0].length },
    },
    results: { total_samples: samples.length, completed_samples: samples.length },
    samples,
  }
}

export const toInspectArchive = ({ samples, ...header }, options) =>
  createArchive({ 'summaries.json': samples, 'header.json': header }, options)

export const createLmEvalRows = (scores, filter = 'none') =>
  scores.map((acc, index) => ({
    doc_id: index,
    doc: { level: index % 2 },
    doc_hash: `hash${index}`,
    filter,
    acc,
  }))

/** `passes` has one list of booleans per test, with one item per repeat. */
export function createPromptfooOutput(passesByProvider) {
  const results = Object.entries(passesByProvider).flatMap(([id, passes], promptIdx) =>
    passes
      .flatMap((repeats, test) =>
        repeats.map((success) => ({ success, testCase: { vars: { topic: `t${test}` } } })),
      )
      .map(({ success, testCase }, testIdx) => ({
        testIdx,
        promptIdx,
        provider: { id },
        testCase,
        success,
        score: Number(success),
        failureReason: success ? 0 : 1,
        error: success ? undefined : 'Expected output to contain "yes"',
        gradingResult: {},
      })),
  )
  const successes = results.filter(({ success }) => success).length
  return {
    results: { version: 3, results, stats: { successes, failures: results.length - successes, errors: 0 } },
  }
}
