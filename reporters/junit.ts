import type { ClaimResult, OtherResult, SourceLocation, RunResult } from '../harness/schema/result.ts'
import { explainClaim } from './format-claim.ts'
import {
  describeBaselineChanges,
  formatHeadline,
  OUTCOME_LABELS,
  describeSources,
  getSourceFile,
  getClaimStatus,
  formatClaimTitle,
  formatRunTotals,
} from './claim-status.ts'
import { joinNonEmpty, escapeMarkup, escapeForLog } from '../harness/util/text.ts'

type Attributes = Record<string, string | number | null | undefined>

interface TestCase extends SourceLocation {
  name: string
  values?: Attributes
  details: string
  failure?: { tag: 'failure' | 'error'; type: string; message: string }
}

const toDefinedEntries = (values: Attributes): [string, string][] =>
  Object.entries(values).flatMap(([key, value]) =>
    value === undefined || value === null ? [] : [[key, `${value}`]],
  )

function renderElement(tag: string, attributes: Attributes, content = ''): string {
  const pairs = toDefinedEntries(attributes).map(
    ([key, value]) => ` ${key}="${escapeMarkup(value).replaceAll('\n', '&#10;')}"`,
  )
  return `<${tag}${pairs.join('')}${content ? `>${content}</${tag}>` : '/>'}`
}

const joinLines = (children: (string | undefined)[]): string => `\n${joinNonEmpty(children, '\n')}\n`

function renderProperties(values: Attributes): string {
  const children = toDefinedEntries(values).map(([name, value]) => renderElement('property', { name, value }))
  return children.length === 0 ? '' : renderElement('properties', {}, joinLines(children))
}

function createClaimTestCase(claim: ClaimResult): TestCase {
  const {
    file,
    declaredIn,
    line,
    verdict,
    expected,
    measure,
    criterion,
    unit,
    estimate,
    level,
    method,
    probes,
    scope,
  } = claim
  const [low, high] = claim.interval ?? []
  const message = joinNonEmpty([getClaimStatus(claim).label, claim.error ?? formatHeadline(claim)], ': ')
  const effect = { effectName: claim.effect?.name, effect: claim.effect?.value }
  const sampleProperties = {
    method,
    probes,
    count: claim.count,
    seeds: claim.seeds?.join(' '),
    scope,
    source: claim.source,
  }
  return {
    name: formatClaimTitle(claim),
    file,
    declaredIn,
    line,
    values: {
      verdict,
      expected,
      measure,
      criterion,
      unit,
      estimate,
      low,
      high,
      level,
      ...effect,
      ...sampleProperties,
    },
    details: explainClaim(claim),
    failure: claim.passed
      ? undefined
      : { tag: verdict === 'error' ? 'error' : 'failure', type: verdict, message },
  }
}

function createOtherTestCase({ passed, error = 'failed', ...fields }: OtherResult): TestCase {
  if (passed) return { ...fields, details: '' }
  return { ...fields, details: escapeForLog(error), failure: { tag: 'error', type: 'error', message: error } }
}

/**
 * Returns a test case for a run that fails although every test passes: no spec matched, or a measure differs
 * from the baseline.
 */
function createRunTestCase(run: RunResult): TestCase {
  const changes = run.baseline ? describeBaselineChanges(run.baseline) : []
  const message = `${OUTCOME_LABELS[run.outcome]}. ${formatRunTotals(run)}`
  return {
    name: 'the run as a whole',
    file: 'claimcheck',
    details: escapeForLog([message, ...changes].join('\n')),
    failure: { tag: run.outcome === 'error' ? 'error' : 'failure', type: run.outcome, message },
  }
}

function renderTestCase({ name, values = {}, details, failure, ...location }: TestCase): string {
  const body = failure
    ? renderElement(
        failure.tag,
        { type: failure.type, message: escapeForLog(failure.message) },
        escapeMarkup(details),
      )
    : details && renderElement('system-out', {}, escapeMarkup(details))
  return renderElement(
    'testcase',
    { name, classname: location.file, file: getSourceFile(location), line: location.line },
    joinLines([renderProperties(values), body]),
  )
}

const countResults = (cases: TestCase[]): Attributes => ({
  tests: cases.length,
  failures: cases.filter(({ failure }) => failure?.tag === 'failure').length,
  errors: cases.filter(({ failure }) => failure?.tag === 'error').length,
})

/** Returns JUnit XML with one test suite per spec file and each claim's numbers as properties. */
export function renderJunitReport(run: RunResult): string {
  const cases = [...run.claims.map(createClaimTestCase), ...run.others.map(createOtherTestCase)]
  if (run.outcome !== 'passed' && !cases.some(({ failure }) => failure)) cases.push(createRunTestCase(run))
  const runProperties = renderProperties({
    command: run.command,
    sources: describeSources(run).join('\n') || undefined,
  })
  const suites = [...new Set(cases.map(({ file }) => file))].map((file) => {
    const fileCases = cases.filter((testCase) => testCase.file === file)
    const attributes = { name: file, ...countResults(fileCases), timestamp: run.startedAt }
    return renderElement(
      'testsuite',
      attributes,
      joinLines([runProperties, ...fileCases.map(renderTestCase)]),
    )
  })
  const root = renderElement(
    'testsuites',
    { name: 'claimcheck', ...countResults(cases), time: run.seconds },
    joinLines(suites),
  )
  return `<?xml version="1.0" encoding="UTF-8"?>\n${root}\n`
}
