import { hash } from 'node:crypto'
import * as fc from 'fast-check'
import { marked } from 'marked'
import { SaxesParser } from 'saxes'
import { describe, expect, test } from 'vitest'
import { formatClaimCaption, renderClaimFigure } from '../../reporters/claim-figure.ts'
import { renderGitHubAnnotations } from '../../reporters/github.ts'
import { renderHtmlReport } from '../../reporters/html/index.ts'
import { renderJunitReport } from '../../reporters/junit.ts'
import { renderMarkdownReport } from '../../reporters/markdown.ts'
import { HOSTILE_TEXTS, createRunWithText } from './hostile-text.ts'
import { createCell, createClaim, createErrorClaim, createRun, createStudyRun } from './result-fixtures.ts'

/** Returns every element of `xml`. Throws unless it is well-formed XML 1.0. */
function parseElements(xml) {
  const elements = []
  const parser = new SaxesParser()
  parser.on('opentag', ({ name, attributes }) => elements.push({ tag: name, ...attributes }))
  parser.write(xml).close()
  return elements
}

const listTags = (page) => page.match(/<\/?[a-z!][\w-]*/gi)
const failingRun = createStudyRun({ probes: 2, seeds: [1, 2], steps: [] })

describe('JUnit', () => {
  test('counts failures and errors, including a spec that failed to load', () => {
    const elements = parseElements(renderJunitReport(failingRun))
    expect(elements[0]).toMatchObject({ tag: 'testsuites', tests: '8', failures: '2', errors: '2' })
    expect(elements.filter(({ tag }) => tag === 'failure').map(({ type }) => type)).toEqual([
      'inconclusive',
      'refuted',
    ])
  })

  test('has unrounded numbers as properties, including zero', () => {
    const claim = createClaim({ estimate: 0, count: 0, interval: [0, 0.07112173646] })
    const properties = parseElements(renderJunitReport(createRun({ claims: [claim] }))).filter(
      ({ tag }) => tag === 'property',
    )
    expect(Object.fromEntries(properties.map(({ name, value }) => [name, value]))).toMatchObject({
      verdict: 'holds',
      estimate: '0',
      low: '0',
      high: '0.07112173646',
      probes: '50',
      seeds: '42',
    })
  })

  test('reports a failed run even if no test case failed', () => {
    expect(parseElements(renderJunitReport(createRun({ outcome: 'error' })))[0]).toMatchObject({
      errors: '1',
    })
    const movedRun = createRun({ outcome: 'refuted', claims: [createClaim()], baseline: failingRun.baseline })
    expect(parseElements(renderJunitReport(movedRun))[0]).toMatchObject({ tests: '2', failures: '1' })
  })
})

test('Markdown has a row for each claim, worst first, then the failures in full', () => {
  const tokens = marked.lexer(renderMarkdownReport(failingRun))
  const { rows } = tokens.find(({ type }) => type === 'table')
  expect(rows.map(([verdict]) => verdict.text)).toEqual([
    '**! error**',
    '**✗ refuted**',
    '**? inconclusive**',
    ...Array(3).fill('✓ holds'),
    '○ refuted, as expected',
  ])
  const blocks = tokens.filter(({ type }) => type === 'code').map(({ text }) => text)
  expect(blocks).toEqual(
    ['module names', 'Mwahaha', '230 probes', 'ReferenceError', 'claimcheck run specs'].map((part) =>
      expect.stringContaining(part),
    ),
  )
})

test('an annotation points to the claim’s line, and a passing run has none', () => {
  const claim = createClaim({ name: 'a, b: 5%', verdict: 'refuted' })
  expect(renderGitHubAnnotations(createRun({ claims: [claim] }))).toMatch(
    /^::error file=specs\/gating.spec.ts,line=7,title=refuted%3A a%2C b%3A 5%25::refuted: a, b: 5%25%0A.*26%25 \[15, 40].*\n$/,
  )
  expect(renderGitHubAnnotations(createRun({ claims: [createClaim()] }))).toBe('')
})

describe('a claim’s figure', () => {
  test('draws the estimate and the accepted region to scale', () => {
    const svg = renderClaimFigure(createClaim({ estimate: 0.25, accepts: [null, 0.5] }))
    const elements = parseElements(svg)
    const region = elements.findLast(({ tag }) => tag === 'rect')
    expect(Number(elements.find(({ tag }) => tag === 'circle').cx)).toBe(Number(region.x) + region.width / 2)
    expect(svg).toContain('25% [15, 40]')
  })

  test('has a single-line caption', () => {
    const claim = createClaim({ warnings: [{ kind: 'near-tie', message: 'q1\nis close' }] })
    expect(formatClaimCaption(claim)).toBe('holds: 26% [15, 40]; q1 is close')
  })

  test.each([
    createErrorClaim('no numbers'),
    createClaim({ unit: 'ratio', estimate: null, interval: [null, null], accepts: [null, null] }),
    createClaim({ unit: 'nats', estimate: 0, interval: [0, 0], accepts: [0, 0] }),
  ])('has no NaN for a missing, unbounded or zero-width interval: %#', (claim) => {
    expect(JSON.stringify(parseElements(renderClaimFigure(claim)))).not.toMatch(/NaN|Infinity/)
  })
})

test('the HTML report has its claims and failures without running a script', async () => {
  const page = (await renderHtmlReport(failingRun)).replace(/<script.*?<\/script>/gs, '')
  for (const { name } of failingRun.claims) expect(page).toContain(name)
  expect(page.indexOf('ReferenceError')).toBeLessThan(page.indexOf('k=0 gains'))
  expect(page.indexOf('k=3 never emits')).toBeLessThan(page.indexOf('k=0 gains'))
})

test('the content security policy has the hash of the inline script', async () => {
  const report = await renderHtmlReport(createRun())
  const [, script] = /<script>(.*?)<\/script>/s.exec(report)
  expect(report.match(/sha256-[\w+/=]+/)[0]).toBe(`sha256-${hash('sha256', script, 'base64')}`)
})

test('the HTML report shows the quantity, near miss, decoding parameters and template variables', async () => {
  const cell = createCell({ arm: 'k1', probeSet: 'demoFree', probes: 1 })
  cell.provenance.template = { source: 'model', variables: { enable_thinking: false } }
  cell.provenance.decoding = { temperature: 0.7, topK: 20, stop: [] }
  const claim = createClaim({
    verdict: 'refuted',
    quantity: { statistic: 'mean', weighting: 'cluster', clipping: 'none' },
    counterexamples: [{ label: 'k1', observation: { ...cell.observations[0], nearMiss: 'SURE' } }],
  })
  const report = await renderHtmlReport(createRun({ claims: [claim], cells: [cell] }))
  const [claimsSection, provenanceSection] = report
    .replace(/<script.*?<\/script>/gs, '')
    .split('id="provenance"')
  expect(claimsSection).toContain('mean over clusters like these')
  expect(claimsSection).toMatch(/Near miss.*SURE/s)
  expect(provenanceSection).toContain('enable_thinking=false; temperature 0.7, top-k 20')
})

describe('escaping of user text', () => {
  const getOutputStructure = (run) => ({
    junit: parseElements(renderJunitReport(run)).map(({ tag }) => tag),
    figure: parseElements(renderClaimFigure(run.claims[0])).map(({ tag }) => tag),
    markdown: listTags(marked.parse(renderMarkdownReport(run))),
    commands: renderGitHubAnnotations(run)
      .match(/^\s*::\w+ file=[^:,]*,|^\s*::\w+|##\[/gm)
      .map((match) => match.split(' ')[0]),
  })
  const harmlessRun = createRunWithText('harmless')

  test.each(HOSTILE_TEXTS)('%j changes the structure of no output', async (text) => {
    const run = createRunWithText(text)
    expect(getOutputStructure(run)).toEqual(getOutputStructure(harmlessRun))
    expect(renderMarkdownReport(run) + renderJunitReport(run) + renderGitHubAnnotations(run)).not.toMatch(
      /(?!\n)\p{Cc}/u,
    )
    expect(renderMarkdownReport(run)).not.toMatch(/^\s*::|##\[/m)
    const renderFirstClaim = (fullRun) => renderHtmlReport({ ...fullRun, claims: fullRun.claims.slice(0, 1) })
    expect(listTags(await renderFirstClaim(run))).toEqual(listTags(await renderFirstClaim(harmlessRun)))
  })

  test('generated text changes the structure of no output', async () => {
    const fragments = [...'|\\`*_<>&"\'[]()#-+:\n\r\t \0\ud800\uffff\u2028', '1.', '::', 'a', '~~', 'www.a.b']
    const texts = fc.string({ unit: fc.constantFrom(...fragments), maxLength: 8 }).map((text) => `${text}x`)
    await fc.assert(
      fc.property(
        texts,
        (text) =>
          void expect(getOutputStructure(createRunWithText(text))).toEqual(getOutputStructure(harmlessRun)),
      ),
      { seed: 4, numRuns: 100 },
    )
  })

  test('escaped text parses back to the original', () => {
    const name = 'a | <b> & "c" *d*'
    const run = createRun({ claims: [createClaim({ name })] })
    expect(parseElements(renderJunitReport(run)).find(({ tag }) => tag === 'testcase').name).toBe(name)
    expect(marked.parse(renderMarkdownReport(run))).toContain(
      '<td>a | &lt;b&gt; &amp; &quot;c&quot; *d*</td>',
    )
  })
})
