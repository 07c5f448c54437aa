import { quoteText, truncateMiddle } from '../../../harness/util/text.ts'
import { type SafeHtml, html } from '../safe-html.ts'
import type { Column, ProbeRow, RowQuery } from './rows.ts'

const HEADINGS: Record<Column, string> = {
  probe: 'Probe',
  emitted: 'Emitted',
  logProb: 'Log-prob.',
  baseLogProb: 'Base',
  gain: 'Gain',
  margin: 'Margin',
  rival: 'Top rival',
  score: 'Mean score',
  capped: 'Capped',
  text: 'Wrote',
  question: 'Last user turn',
}

export const getVisibleColumns = (rows: ProbeRow[]): Column[] =>
  (Object.keys(HEADINGS) as Column[]).filter((column) =>
    rows.some(({ values }) => values[column] !== undefined),
  )

function renderCellValue(column: Column, value: ProbeRow['values'][Column]): SafeHtml | string {
  if (value === undefined) return '–'
  if (typeof value === 'boolean') return value ? 'yes' : 'no'
  // Fixed decimals keep the column aligned. A nonzero value that would round to 0 uses exponent notation.
  if (typeof value === 'number')
    return value !== 0 && Math.abs(value) < 0.005 ? value.toExponential(0) : value.toFixed(2)
  if (column === 'probe') return html`<button type="button">${truncateMiddle(value, 24)}</button>`
  return column === 'rival' ? html`<code>${quoteText(value)}</code>` : truncateMiddle(value, 120)
}

export const renderTableHead = (columns: Column[], { sort }: RowQuery): SafeHtml =>
  html`<tr>
    ${columns.map((column) => {
      const order = sort?.column !== column ? 'none' : sort.sign === 1 ? 'ascending' : 'descending'
      return html`<th scope="col" class="${column}" aria-sort="${order}">
        <button type="button" data-sort="${column}">${HEADINGS[column]}</button>
      </th>`
    })}
  </tr>`

export const renderTableBody = (columns: Column[], rows: ProbeRow[]): SafeHtml =>
  html`${rows.map(
    ({ values }, index) =>
      html`<tr data-row="${index}">
        ${columns.map((column) => html`<td class="${column}">${renderCellValue(column, values[column])}</td>`)}
      </tr>`,
  )}`
