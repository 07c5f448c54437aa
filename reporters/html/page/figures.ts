import { joinNonEmpty, escapeUnprintable } from '../../../harness/util/text.ts'
import type { Figure } from '../figures/figure.ts'
import { SAVE_BUTTONS, html } from '../safe-html.ts'
import { bindSaveButtons } from './save.ts'

/** Appends a figure to `parent`, and redraws it when the page width or the selected variant changes. */
export function mountFigure(parent: Element, { title, variants }: Figure, study: string): void {
  const figureNumber = document.querySelectorAll('figure').length + 1
  const choices = variants.map(
    ([name], index) =>
      html`<label
        ><input
          type="radio"
          name="figure-${figureNumber}"
          value="${index}"
          ${index === 0 && html`checked`}
        />${name}</label
      >`,
  )
  parent.insertAdjacentHTML(
    'beforeend',
    html`<figure>
      <div class="bar">
        <h3><span>Figure ${figureNumber}</span> ${title}</h3>
        ${variants.length > 1 && html`<span class="choices" role="radiogroup" aria-label="Figure variant">${choices}</span>`}
        ${SAVE_BUTTONS}
      </div>
      <div class="drawing"></div>
      <figcaption></figcaption>
    </figure>`.html,
  )
  const figure = parent.lastElementChild!
  const container = figure.querySelector('.drawing')!
  let [name, drawing] = variants[0]!
  let width = 0

  function redrawFigure(): void {
    width = container.clientWidth
    const svg = drawing.draw(width)
    svg.role = 'group'
    svg.ariaLabel = escapeUnprintable(title)
    // Marks are excluded from the tab order, as there may be thousands. Keyboard users reach a probe through its
    // cell.
    for (const link of svg.querySelectorAll('.probes a')) link.setAttribute('tabindex', '-1')
    container.replaceChildren(svg)
    figure.querySelector('figcaption')!.textContent = escapeUnprintable(drawing.caption)
  }
  redrawFigure()
  figure.addEventListener('change', ({ target }) => {
    ;[name, drawing] = variants[Number((target as HTMLInputElement).value)]!
    redrawFigure()
  })
  let redrawTimer: ReturnType<typeof setTimeout>
  new ResizeObserver(() => {
    clearTimeout(redrawTimer)
    if (container.clientWidth !== width) redrawTimer = setTimeout(redrawFigure, 150)
  }).observe(container)
  bindSaveButtons(
    figure,
    () => joinNonEmpty([study, title, variants.length > 1 && name], ' '),
    () => drawing,
  )
}
