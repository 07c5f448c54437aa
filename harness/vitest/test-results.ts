import { matchesGlob, relative } from 'node:path'
import type { TestCase, TestModule, TestSuite } from 'vitest/node'
import type { ClaimResult, OtherResult, SourceLocation } from '../schema/result.ts'
import type { ErrorCode } from '../util/error-codes.ts'
import { getErrorCode } from '../util/errors.ts'

interface ErrorFields {
  error: string
  errorCode: ErrorCode
}

const UNFINISHED_ERROR: ErrorFields = { error: 'The test did not finish.', errorCode: 'RUN_INTERRUPTED' }
const NOT_AWAITED_ERROR: ErrorFields = {
  error: 'The test ended before its claim had a verdict. Await `toHold`.',
  errorCode: 'CLAIM_NOT_AWAITED',
}
const ONLY_ERROR: ErrorFields = {
  error: '`.only` would skip the other tests in the file. Remove it, and select claims with -t.',
  errorCode: 'ONLY_NOT_ALLOWED',
}

const getReportedFile = ({ project }: TestModule): string | undefined =>
  project.getProvidedContext().claimcheck?.standaloneSpec?.reportedFile

const toProjectPath = ({ project }: TestModule, path: string): string =>
  relative(project.config.root, path).replaceAll('\\', '/')

const getSpecFile = (module: TestModule): string =>
  getReportedFile(module) ?? toProjectPath(module, module.moduleId)

function getTestLocation(test: TestCase): SourceLocation {
  const file = getSpecFile(test.module)
  if (getReportedFile(test.module)) return { file }
  const caller = test.meta().claimcheckCaller
  if (test.location || !caller) return { file, line: test.location?.line }
  const declaredIn = toProjectPath(test.module, caller.path)
  return { file, line: caller.line, ...(declaredIn !== file && { declaredIn }) }
}

const listSuiteNames = ({ parent }: TestCase | TestSuite): string[] =>
  parent.type === 'module' ? [] : [...listSuiteNames(parent), parent.name]

/** vitest's `.only` error has no code, and its message suggests --allowOnly, which claimcheck does not have. */
const toErrorFields = (error: { message: string }): ErrorFields =>
  error.message.includes('Unexpected .only modifier')
    ? ONLY_ERROR
    : { error: error.message, errorCode: getErrorCode(error) }

/** Joins the distinct messages of `errors`, and takes the first one's code. */
function mergeErrors(errors: readonly { message: string }[] = []): ErrorFields | undefined {
  const fields = errors.map(toErrorFields)
  return fields[0] && { ...fields[0], error: [...new Set(fields.map(({ error }) => error))].join('\n') }
}

/** Returns the claims of a finished test, and an entry in `others` if they do not account for its state. */
export function getTestResults(test: TestCase): { claims: ClaimResult[]; others: OtherResult[] } {
  const { state, errors } = test.result()
  const location = { name: test.name, ...getTestLocation(test) }
  const claims = (test.meta().claimcheck ?? []).map((claim) => ({
    ...claim,
    ...location,
    suite: listSuiteNames(test),
    // A hand-written test may catch `holds` or `refuted`, but not an inconclusive verdict or an error.
    passed: claim.passed || (state === 'passed' && ['holds', 'refuted'].includes(claim.verdict)),
  }))
  // `test.fails` also inverts a timeout and a missing await.
  if (state === 'passed' && test.meta().claimcheckPendingCount)
    return { claims, others: [{ ...location, passed: false, ...NOT_AWAITED_ERROR }] }
  if (state === 'skipped') return { claims, others: [] }
  const isExplainedByClaims = state === 'passed' ? claims.length > 0 : claims.some(({ passed }) => !passed)
  if (isExplainedByClaims) return { claims, others: [] }
  const errorFields = state === 'pending' ? UNFINISHED_ERROR : mergeErrors(errors)
  return { claims, others: [{ ...location, passed: state === 'passed', ...errorFields }] }
}

/** A skipped `toHold` cannot be detected, so if every test is skipped, each test in a spec file counts as a claim. */
export function countSkippedClaims(tests: readonly TestCase[], specGlobs: readonly string[]): number {
  const skipped = tests.filter((test) => test.result().state === 'skipped')
  const isInSpec = ({ module }: TestCase): boolean =>
    specGlobs.some((glob) => matchesGlob(getSpecFile(module), glob))
  return skipped.filter(
    (test) => test.meta().claimcheck ?? (skipped.length === tests.length && isInSpec(test)),
  ).length
}

/** Returns the failures outside any test: a file that failed to load, or a hook that threw. */
export const getModuleFailures = (module: TestModule): OtherResult[] =>
  [module, ...module.children.allSuites()]
    .filter((suite) => suite.errors().length > 0)
    .map((suite) => ({
      name: suite.type === 'module' ? getSpecFile(module) : suite.fullName,
      file: getSpecFile(module),
      passed: false,
      ...mergeErrors(suite.errors()),
    }))
