import type { ResultCell, RunResult } from '../../harness/schema/result.ts'
import { formatDuration } from '../format-numbers.ts'
import { describeInferenceSettings, describeSource, describeSources } from '../claim-status.ts'
import { formatCount, joinNonEmpty, quoteText } from '../../harness/util/text.ts'
import { createCellLink, formatCellName } from './payload.ts'
import { renderDefinitionList, type SafeHtml, html } from './safe-html.ts'

const joinDistinct = (values: (string | undefined)[]): string => joinNonEmpty([...new Set(values)], '\n')

const formatSettings = (values: Record<string, unknown> = {}): string =>
  Object.entries(values)
    .map(([name, value]) => `${name} ${typeof value === 'string' ? value : JSON.stringify(value)}`)
    .join(', ')

const describeTarget = ({ target }: ResultCell): string | undefined =>
  target && joinNonEmpty([quoteText(target.text), target.tokens && `token ids ${target.tokens.join(' ')}`])

function renderArm(cells: ResultCell[]): SafeHtml {
  const adapters = cells.map(
    ({ seed, step, provenance: { adapterDigest } }) =>
      adapterDigest &&
      joinNonEmpty([adapterDigest, seed !== null && `seed ${seed}`, step !== undefined && `step ${step}`]),
  )
  const links = cells.map((cell) => html`<a href="${createCellLink([cell.id])}">${formatCellName(cell)}</a>`)
  return html`<details>
    <summary>${cells[0]!.arm} <small>${formatCount(cells.length, 'cell')}</small></summary>
    ${renderDefinitionList([
      ['recipe', joinDistinct(cells.map(({ provenance }) => formatSettings(provenance.recipe)))],
      ['adapter', joinDistinct(adapters)],
      ['probes', html`<span class="links">${links}</span>`],
    ])}
  </details>`
}

function renderSource(cells: ResultCell[]): SafeHtml {
  const { source, study, provenance } = cells[0]!
  const arms = [...new Set(cells.map(({ arm }) => arm))]
  const observationCount = cells.reduce((sum, cell) => sum + cell.observations.length, 0)
  return html`<h3>${study}</h3>
    ${renderDefinitionList([
      ['source', `${formatCount(observationCount, 'observation')}, ${source}`],
      ['credit', provenance.credit],
      ['file', provenance.file],
      ['model', joinNonEmpty([provenance.model, provenance.revision], ' at ')],
      ['run on', joinNonEmpty([provenance.backend, provenance.device, provenance.precision])],
      ['inference', describeInferenceSettings(provenance)],
      ['versions', joinDistinct(cells.map((cell) => formatSettings(cell.provenance.versions)))],
      ['target', joinDistinct(cells.filter(({ reading }) => reading.kind === 'slot').map(describeTarget))],
      ['arms', arms.map((arm) => renderArm(cells.filter((cell) => cell.arm === arm)))],
    ])}`
}

export function renderProvenanceSection(run: RunResult): SafeHtml {
  const studies = [...new Set(run.cells.map(({ study }) => study))]
  const groups = studies.flatMap((study) =>
    describeSources(run).map((source) =>
      run.cells.filter((cell) => cell.study === study && describeSource(cell) === source),
    ),
  )
  return html`<section id="provenance">
    <h2>Provenance</h2>
    ${renderDefinitionList([
      ['command', html`<pre>${run.command}</pre>`],
      [
        'started',
        `${run.startedAt.slice(0, 16).replace('T', ' ')} UTC, and took ${formatDuration(run.seconds)}`,
      ],
      ['version', `claimcheck ${run.claimcheck}`],
    ])}
    ${groups.filter((cells) => cells.length > 0).map(renderSource)}
  </section>`
}
