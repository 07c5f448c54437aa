import Papa from 'papaparse'
import { escapeUnprintable } from '../../../harness/util/text.ts'
import type { Drawing } from '../figures/figure.ts'
import { setAttributes } from '../figures/panels.ts'

const SAVED_WIDTH = 1000
const PADDING = 16

function downloadFile(name: string, extension: string, content: Blob): void {
  const link = document.createElement('a')
  link.href = URL.createObjectURL(content)
  link.download = `${name.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, '-')}.${extension}`
  link.click()
  URL.revokeObjectURL(link.href)
}

export function saveCsv(name: string, rows: object[]): void {
  const columns = [...new Set(rows.flatMap(Object.keys))]
  const data = rows.map((row) =>
    columns.map((column) => {
      const value: unknown = Reflect.get(row, column)
      return typeof value === 'string' ? escapeUnprintable(value) : value
    }),
  )
  // Papa Parse's default pattern does not match a formula that contains a line break.
  const csv = Papa.unparse({ fields: columns, data }, { escapeFormulae: /^\s*[=+\-@]|^\t/ })
  // Excel detects UTF-8 only if the file starts with a byte-order mark.
  downloadFile(name, 'csv', new Blob([Papa.BYTE_ORDER_MARK, csv], { type: 'text/csv' }))
}

/** Saves `drawing` dark on white at `SAVED_WIDTH`, regardless of theme and viewport, with its links removed. */
function saveSvg(name: string, drawing: Drawing): void {
  const svg = drawing.draw(SAVED_WIDTH)
  for (const link of svg.querySelectorAll('a')) link.replaceWith(...link.childNodes)
  const [width, height] = [svg.width, svg.height].map((length) => length.baseVal.value + 2 * PADDING)
  svg.insertAdjacentHTML(
    'afterbegin',
    `<desc></desc><rect x="${-PADDING}" y="${-PADDING}" width="${width}" height="${height}" fill="#fff"/>`,
  )
  svg.firstChild!.textContent = escapeUnprintable(drawing.caption)
  setAttributes(svg, {
    width,
    height,
    viewBox: `${-PADDING} ${-PADDING} ${width} ${height}`,
    color: '#1c1f24',
  })
  downloadFile(name, 'svg', new Blob([new XMLSerializer().serializeToString(svg)], { type: 'image/svg+xml' }))
}

export function bindSaveButtons(parent: Element, getName: () => string, getDrawing: () => Drawing): void {
  parent.querySelector('[data-save=svg]')?.addEventListener('click', () => saveSvg(getName(), getDrawing()))
  parent
    .querySelector('[data-save=csv]')
    ?.addEventListener('click', () => saveCsv(getName(), getDrawing().getRows()))
}
