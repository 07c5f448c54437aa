// Entry point of the HTML report's script. The build bundles it with its dependencies into one file.
import { describeBaselineCells, sortFailuresFirst } from '../../claim-status.ts'
import { createBaselineChangeFigure } from '../figures/estimates.ts'
import type { Figure } from '../figures/figure.ts'
import { createForestPlot } from '../figures/forest-plot.ts'
import { createStudyFigures, groupByStudy } from '../figures/index.ts'
import type { PageRun } from '../payload.ts'
import { type SafeHtml, html } from '../safe-html.ts'
import { showProbeExplorer } from './explorer.ts'
import { mountFigure } from './figures.ts'
import { bindSaveButtons } from './save.ts'

const run: PageRun = JSON.parse(document.getElementById('run')!.textContent)
const dialog = document.querySelector('dialog')!
const container = document.getElementById('figures')!

// The URL fragment identifies the open cells, so that a probe has a shareable link and Back closes the dialog.
async function syncDialogWithUrl(): Promise<void> {
  const query = new URLSearchParams(location.hash.slice(1))
  const cells = query.getAll('cell').flatMap((id) => run.cells.find((cell) => cell.id === id) ?? [])
  if (cells[0]) await showProbeExplorer(dialog, cells[0], cells, query.get('probe'))
  else dialog.close()
}

async function addSection(section: SafeHtml, figures: Figure[], study = ''): Promise<void> {
  container.insertAdjacentHTML('beforeend', section.html)
  for (const figure of figures) {
    // Each figure is drawn in a separate task to keep the page responsive.
    await new Promise((resolve) => setTimeout(resolve))
    mountFigure(container.lastElementChild!, figure, study)
  }
}

async function addFigures(): Promise<void> {
  container.ariaBusy = 'true'
  if (run.baseline) {
    const { movements } = run.baseline
    const notes = describeBaselineCells(run.baseline).map((line) => html`<p class="note">${line}</p>`)
    const figures = movements.length > 0 ? [createBaselineChangeFigure(movements)] : []
    await addSection(
      html`<section id="baseline">
        <h2>Baseline</h2>
        ${notes}
      </section>`,
      figures,
    )
  }
  for (const study of groupByStudy(run)) {
    const figures = createStudyFigures(study)
    const heading = html`<section>
      <h2>Figures <small>${study.name}</small></h2>
    </section>`
    if (figures.length > 0) await addSection(heading, figures, study.name)
  }
  container.ariaBusy = 'false'
}

addEventListener('hashchange', syncDialogWithUrl)
dialog.addEventListener('close', () => {
  if (location.hash.startsWith('#cell=')) history.replaceState(null, '', location.href.split('#')[0])
})
bindSaveButtons(
  document.getElementById('claims')!,
  () => 'claims',
  () => createForestPlot(sortFailuresFirst(run)),
)
void syncDialogWithUrl()
void addFigures()
