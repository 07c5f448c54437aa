// `npm run calibration` runs every scenario and rewrites the tables of docs/calibration.md.
// `npm run calibration -- PATTERN` runs those whose section and name match, and rewrites the tables it completes.
import { readFileSync, writeFileSync } from 'node:fs'
import { sections } from './sections.ts'

const PAGE_URL = new URL('../../docs/calibration.md', import.meta.url)
const filter = new RegExp(process.argv[2] ?? '')
const formatRow = (cells: unknown[]) => `| ${cells.join(' | ')} |`

let runCount = 0
const failures: string[] = []
for (const { id, columns, rows } of sections) {
  const selectedRows = rows.filter(({ name }) => filter.test(`${id} ${name}`))
  if (selectedRows.length === 0) continue
  const table = [formatRow(['scenario', ...columns]), formatRow(['---', ...columns.map(() => '---')])]
  console.log(`\n${id}\n${table[0]}`)
  for (const { name, run } of selectedRows) {
    const result = run(1)
    table.push(formatRow([name, ...result.cells]))
    console.log(table.at(-1))
    failures.push(...result.failures.map((failure) => `${name}: ${failure}`))
    runCount++
  }
  if (selectedRows.length < rows.length) continue
  const page = readFileSync(PAGE_URL, 'utf8')
  const tablePattern = new RegExp(`(<!-- ${id} -->\n)(\\|.*\n)*`)
  if (!tablePattern.test(page))
    failures.push(`docs/calibration.md has no marker comment for the table "${id}"`)
  writeFileSync(
    PAGE_URL,
    page.replace(tablePattern, (_, marker) => `${marker}${table.join('\n')}\n`),
  )
}

if (runCount === 0) failures.push(`no scenario matches ${filter}`)
console.log(`\n${runCount} scenarios, ${failures.length} failures`)
for (const failure of failures) console.error(`✗ ${failure}`)
process.exitCode = failures.length > 0 ? 1 : 0
