import { join } from 'node:path'
import { Ajv2020 } from 'ajv/dist/2020.js'
import { readJson } from '../../harness/util/files.ts'
import { packageRoot } from '../../harness/util/paths.ts'

const ajv = new Ajv2020({ strict: false, validateFormats: false })
const compiled = {}

/** Validates `value` against a published schema with Ajv, which is independent of zod, and returns the errors. */
export function findSchemaErrors(name, value) {
  const validate = (compiled[name] ??= ajv.compile(readJson(join(packageRoot, 'schemas', `${name}.json`))))
  return validate(value) ? [] : validate.errors
}
