import { randomUUID } from 'node:crypto'
import { expect } from 'vitest'
import { findSchemaErrors } from './json-schema.ts'

/** Returns a function that runs `claimcheck check` in `project` and validates the result against the published schema. */
export const createCheckRunner =
  (project, commonArgs = []) =>
  async (args, env) => {
    const file = `${randomUUID()}.json`
    const processResult = await project.cli(['check', ...args, ...commonArgs, '--json', file], env)
    const result = JSON.parse(project.read(file))
    expect(findSchemaErrors('result', result)).toEqual([])
    return { ...processResult, result, claim: result.claims[0] }
  }
