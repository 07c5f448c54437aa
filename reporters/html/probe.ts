import type {
  Observation,
  ShownProbe,
  Slot,
  SlotObservation,
  TextObservation,
} from '../../harness/schema/observation.ts'
import { describeScores, listTurnsUpToSlot } from '../format-claim.ts'
import { quoteText } from '../../harness/util/text.ts'
import { type SafeHtml, html } from './safe-html.ts'
import { formatValue } from '../../harness/util/format-number.ts'

type Probe = Partial<ShownProbe> & { observation: Observation }

/** Renders a probe's conversation, with `slot` at the end of the last assistant turn. */
function renderConversation({ messages = [], tools }: Probe, slot: SafeHtml): SafeHtml {
  const turns = listTurnsUpToSlot(messages, tools).map(
    ({ label, text }, index, allTurns) =>
      html`<dl class="turn">
        <dt>${label}</dt>
        <dd><span>${text}${index === allTurns.length - 1 && slot}</span></dd>
      </dl>`,
  )
  // The middle turns of a long conversation are collapsed, so that the slot stays visible.
  const middleTurns = turns.length > 4 ? turns.splice(1, turns.length - 3) : []
  const collapsed =
    middleTurns.length > 0 &&
    html`<details>
      <summary>${middleTurns.length} more turns</summary>
      ${middleTurns}
    </details>`
  return html`<div class="conversation">${turns[0]}${collapsed}${turns.slice(1)}</div>`
}

const formatNats = (value?: number): string | undefined =>
  value === undefined ? undefined : formatValue(value, 'nats')

const renderRivals = ({ rivals }: Slot): SafeHtml | undefined =>
  rivals &&
  html`<ol class="rivals">
    ${rivals.map(
      ({ text, logProb }) =>
        html`<li><code>${quoteText(text)}</code> <span>${formatValue(logProb, '')}</span></li>`,
    )}
  </ol>`

const SCORE_ROWS: Record<string, (slot: Slot) => SafeHtml | string | undefined> = {
  Emitted: ({ emitted }) => (emitted ? 'yes' : 'no'),
  'Near miss': ({ nearMiss }) =>
    nearMiss === undefined ? undefined : html`<code>${quoteText(nearMiss)}</code>`,
  'Log-probability': ({ logProb }) => formatNats(logProb),
  'Margin, best rival': ({ margin }) => formatNats(margin),
  'Margin, end of turn': ({ endMargin }) => formatNats(endMargin),
  'Top rivals (nats)': renderRivals,
}

function renderScoreTable(observation: SlotObservation): SafeHtml {
  const slots = observation.base ? [observation, observation.base] : [observation]
  const rows = Object.entries(SCORE_ROWS).map(([label, renderValue]) => {
    const values = slots.map(renderValue)
    return (
      values.some(Boolean) &&
      html`<tr>
        <th scope="row">${label}</th>
        ${values.map((value) => html`<td>${value ?? '–'}</td>`)}
      </tr>`
    )
  })
  return html`<table class="scores">
      <thead>
        <tr>
          <td></td>
          <th scope="col">This arm</th>
          ${observation.base && html`<th scope="col">Base model</th>`}
        </tr>
      </thead>
      <tbody>
        ${rows}
      </tbody>
    </table>
    ${!observation.rivals && html`<p class="note">Rival tokens were not recorded.</p>`}`
}

function renderSlotProbe(probe: Probe, observation: SlotObservation): SafeHtml {
  const { messages, target } = probe
  const slot = html`<mark class="slot"
    >slot${target !== undefined && html` <code>${quoteText(target)}</code>`}</mark
  >`
  const body = messages
    ? renderConversation(probe, slot)
    : html`<p class="note">The recording contains this probe’s scores but not its conversation.</p>`
  return html`${renderScoreTable(observation)}${body}`
}

function renderTextProbe(probe: Probe, { text, capped }: TextObservation): SafeHtml {
  const tag = capped && html`<span class="tag">stopped at the token cap</span>`
  return renderConversation(probe, html`<mark class="generated">${text}</mark>${tag}`)
}

/** Renders one probe's observation and its conversation, with the slot marked. */
export function renderProbe(probe: Probe): SafeHtml {
  const { observation } = probe
  switch (observation.kind) {
    case 'slot':
      return renderSlotProbe(probe, observation)
    case 'text':
      return renderTextProbe(probe, observation)
    case 'score':
      return html`<p class="note">Imported scores: ${describeScores(observation) || 'none'}</p>`
  }
}
