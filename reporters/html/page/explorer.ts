import { describeSource } from '../../claim-status.ts'
import { formatCount, quoteText } from '../../../harness/util/text.ts'
import { formatCellName, type PageCell } from '../payload.ts'
import { renderProbe } from '../probe.ts'
import { type SafeHtml, html } from '../safe-html.ts'
import { type Column, type ProbeRow, type RowQuery, loadProbeRows, selectRows } from './rows.ts'
import { saveCsv } from './save.ts'
import { renderTableBody, getVisibleColumns, renderTableHead } from './table.ts'

const PAGE_SIZE = 100

function renderExplorer(cell: PageCell, linkedCells: PageCell[]): SafeHtml {
  const options = linkedCells.map(
    (linkedCell) =>
      html`<option value="${linkedCell.id}" ${linkedCell === cell && html`selected`}>
        ${formatCellName(linkedCell)}
      </option>`,
  )
  const isSlotCell = cell.reading.kind === 'slot'
  return html`<div class="explorer">
    <div class="bar">
      <h2 id="probes-title">${formatCellName(cell)}</h2>
      <button type="button" name="close">Close</button>
    </div>
    <p class="note">
      ${cell.target && `Target ${quoteText(cell.target.text)}. `}${isSlotCell && 'Numbers are in nats. '}${describeSource(cell)}
    </p>
    <div class="controls">
      ${
        linkedCells.length > 1 &&
        html`<select name="cell" aria-label="Cell">
          ${options}
        </select>`
      }
      <input
        type="search"
        name="search"
        placeholder="Filter by id or text"
        aria-label="Filter by id or text"
      />
      ${
        isSlotCell &&
        html`<select name="emitted" aria-label="Outcome">
          <option value="">All probes</option>
          <option value="true">Emitted</option>
          <option value="false">Not emitted</option>
        </select>`
      }
      <button type="button" name="save">Save CSV</button>
      <span class="pages">
        <span role="status"></span>
        <button type="button" name="previous">Previous</button><button type="button" name="next">Next</button>
      </span>
    </div>
    <div class="list">
      <table>
        <thead></thead>
        <tbody></tbody>
      </table>
    </div>
    <div class="selected-probe" tabindex="0" role="region" aria-label="Selected probe"></div>
  </div>`
}

/**
 * Shows the probes of `cell` in `dialog`: a table that can be sorted and filtered, and the selected probe's
 * details.
 */
export async function showProbeExplorer(
  dialog: HTMLDialogElement,
  cell: PageCell,
  linkedCells: PageCell[],
  probe: string | null,
): Promise<void> {
  const allRows = await loadProbeRows(cell)
  dialog.innerHTML = renderExplorer(cell, linkedCells).html
  const root = dialog.firstElementChild!
  const findElement = <ElementType extends HTMLElement>(selector: string): ElementType =>
    root.querySelector<ElementType>(selector)!
  const addListener = (
    selector: string,
    type: string,
    handleEvent: (target: HTMLInputElement) => void,
  ): void =>
    root
      .querySelector(selector)
      ?.addEventListener(type, ({ target }) => handleEvent(target as HTMLInputElement))
  const [body, columns] = [findElement('tbody'), getVisibleColumns(allRows)]
  const query: RowQuery = { search: '', emitted: '' }
  let rows = allRows
  let pageStart = 0

  function selectRow(row: ProbeRow | undefined): void {
    const selectedElement = body.children[rows.indexOf(row!) - pageStart]
    for (const rowElement of body.children) {
      rowElement.ariaCurrent = rowElement === selectedElement ? 'true' : null
      rowElement.querySelector('button')!.tabIndex = rowElement === selectedElement ? 0 : -1
    }
    selectedElement?.scrollIntoView({ block: 'nearest', inline: 'start' })
    const details = row
      ? html`<h3>Probe ${row.values.probe}</h3>
          ${renderProbe(row)}`
      : html`<p class="note">No probe matches.</p>`
    findElement('.selected-probe').innerHTML = details.html
  }
  function showPageContaining(index: number): void {
    if (index !== 0 && !rows[index]) return
    pageStart = index - (index % PAGE_SIZE)
    const page = rows.slice(pageStart, pageStart + PAGE_SIZE)
    body.innerHTML = renderTableBody(columns, page).html
    const range = rows.length > PAGE_SIZE ? `${pageStart + 1}–${pageStart + page.length} of ` : ''
    findElement('[role=status]').textContent = range + formatCount(rows.length, 'probe')
    for (const button of root.querySelectorAll<HTMLElement>('.pages button')) button.hidden = !range
    selectRow(rows[index])
  }
  function updateQuery(change: Partial<RowQuery>): void {
    rows = selectRows(allRows, Object.assign(query, change))
    findElement('thead').innerHTML = renderTableHead(columns, query).html
    showPageContaining(0)
  }

  addListener('[name=close]', 'click', () => dialog.close())
  addListener('[name=search]', 'input', ({ value }) => updateQuery({ search: value }))
  addListener('[name=emitted]', 'change', ({ value }) => updateQuery({ emitted: value }))
  addListener('[name=previous]', 'click', () => showPageContaining(pageStart - PAGE_SIZE))
  addListener('[name=next]', 'click', () => showPageContaining(pageStart + PAGE_SIZE))
  addListener('[name=save]', 'click', () =>
    saveCsv(
      formatCellName(cell),
      rows.map(({ values }) => values),
    ),
  )
  addListener('[name=cell]', 'change', async ({ value }) => {
    await showProbeExplorer(
      dialog,
      linkedCells.find(({ id }) => id === value)!,
      linkedCells,
      null,
    )
    dialog.querySelector('select')!.focus()
  })
  addListener('thead', 'click', ({ dataset }) => {
    const column = dataset.sort as Column | undefined
    if (!column) return
    updateQuery({ sort: { column, sign: query.sort?.column === column && query.sort.sign === 1 ? -1 : 1 } })
    findElement(`[data-sort=${column}]`).focus()
  })
  addListener('tbody', 'click', (target) =>
    selectRow(rows[pageStart + Number(target.closest('tr')!.dataset.row)]),
  )
  body.addEventListener('keydown', (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key]
    if (!step) return
    event.preventDefault()
    showPageContaining(pageStart + Number(findElement('[aria-current]').dataset.row) + step)
    findElement('[aria-current] button').focus()
  })

  if (!dialog.open) dialog.showModal()
  updateQuery({})
  if (probe !== null) showPageContaining(allRows.findIndex(({ values }) => values.probe === probe))
}
