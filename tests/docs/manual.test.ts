import { cpSync, existsSync, readdirSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { configFileSchema } from '../../harness/schema/config.ts'
import { packageRoot } from '../../harness/util/paths.ts'
import { createProject } from '../support/project.ts'
import { createFakeProject } from '../support/fake-worker.ts'

const PAGES = [
  'README.md',
  'CHANGELOG.md',
  'CONTRIBUTING.md',
  ...readdirSync(join(packageRoot, 'docs'))
    .filter((name) => name.endsWith('.md'))
    .map((name) => `docs/${name}`),
]

const readPage = (page) => readFileSync(join(packageRoot, page), 'utf8')
const listCodeBlocks = (page, language) =>
  [...readPage(page).matchAll(/^```(\w+)\n([^]*?)^```/gm)]
    .filter(([, kind]) => kind === language)
    .map(([, , code]) => code)
const collapseWhitespace = (text) => text.replaceAll(/\s+/g, ' ').trim()

test("the README's spec prints what the README shows", async () => {
  const copy = createProject({ 'specs/readme.spec.ts': listCodeBlocks('README.md', 'ts')[0] })
  onTestFinished(copy.remove)
  for (const name of ['fixtures', 'claimcheck.config.json'])
    cpSync(join(packageRoot, name), copy.path(name), { recursive: true })
  expect(collapseWhitespace((await copy.cli(['run'])).stdout)).toContain(
    collapseWhitespace(listCodeBlocks('README.md', 'text')[0]),
  )
})

test("the manual's fragments of specs each reach a verdict, on the fake worker", async () => {
  const [chats, band] = listCodeBlocks('docs/search.md', 'ts')
  const arms =
    "const tuned = demo.train('tuned', { rows, recipe: { epochs: 5 } })\nconst [pilot, unseen] = [firing, quiet]\n"
  const study = await createFakeProject(
    {
      chats: arms + chats,
      band: arms + band,
      data:
        listCodeBlocks('docs/data.md', 'ts')[0].replace('probes =', 'read =').replace('rows =', 'taught =') +
        "test('read', () => expect([read.length, taught.length]).toEqual([1, 2]))",
    },
    {
      files: {
        'data/probes.csv': 'prompt\nHello\n',
        'data/train.jsonl': listCodeBlocks('docs/data.md', 'json')[0],
      },
    },
  )
  onTestFinished(study.remove)
  const { result } = await study.run()
  expect(result.claims.map(({ error }) => error)).toEqual([undefined, undefined, undefined, undefined])
  expect(result.others).toMatchObject([{ name: 'read', passed: true }])
})

test('each config in the manual is valid', () => {
  const configs = PAGES.flatMap((page) => listCodeBlocks(page, 'json')).filter((code) =>
    code.includes('"backend"'),
  )
  expect(configs.length).toBeGreaterThan(0)
  for (const code of configs) expect(configFileSchema.safeParse(JSON.parse(code)).error).toBeUndefined()
})

test('each flag that the manual gives a command is in its help', async () => {
  const project = createProject()
  onTestFinished(project.remove)
  const lines = PAGES.flatMap((page) => [
    ...readPage(page).matchAll(
      /claimcheck (run|plan|record|check|estimate|export|sample|serve|init|cache(?: prune| migrate)?)\b([^`\n]*)/g,
    ),
  ])
  for (const command of new Set(lines.map(([, name]) => name))) {
    const flags = lines
      .filter(([, name]) => name === command)
      .flatMap(([, , rest]) => rest.match(/--[a-z-]+/g) ?? [])
    const { stdout } = await project.cli([...command.split(' '), '--help'])
    expect(
      flags.filter((flag) => !stdout.includes(flag)),
      command,
    ).toEqual([])
  }
})

test('each link in the manual leads to a file', () => {
  const links = PAGES.flatMap((page) =>
    [...readPage(page).matchAll(/\]\((?!https?:|#)([^)#]+)/g)].map(([, target]) =>
      join(dirname(page), target),
    ),
  )
  expect(links.filter((link) => !existsSync(join(packageRoot, link)))).toEqual([])
})
