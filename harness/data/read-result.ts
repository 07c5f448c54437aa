import { parseWithSchema } from '../util/errors.ts'
import { readJson } from '../util/files.ts'
import { assertFormatVersion } from '../util/version.ts'
import { RESULT_VERSION, type RunResult, runResultSchema } from '../schema/result.ts'

/** Reads a result file that `--json` wrote, in this release or an earlier one. */
export function readResult(path: string): RunResult {
  const data = readJson(path)
  assertFormatVersion(data, runResultSchema.shape.format.value, RESULT_VERSION, path)
  return parseWithSchema(runResultSchema, data, path, 'INVALID_FILE_FORMAT')
}
