import { escapeMarkup } from '../../harness/util/text.ts'

/** Trusted HTML. The `html` template tag escapes every other interpolated value. */
export interface SafeHtml {
  html: string
}

type Part = SafeHtml | string | number | false | null | undefined | Part[]

function renderPart(part: Part): string {
  if (part === false || part === null || part === undefined) return ''
  if (Array.isArray(part)) return part.map(renderPart).join('')
  return typeof part === 'object' ? part.html : escapeMarkup(String(part))
}

export const html = (strings: TemplateStringsArray, ...parts: Part[]): SafeHtml => ({
  html: strings.map((string, index) => string + renderPart(parts[index])).join(''),
})

export const renderDefinitionList = (fields: [label: string, value: Part][]): SafeHtml =>
  html`<dl class="fields">
    ${fields.map(
      ([label, value]) =>
        !!value &&
        html`<dt>${label}</dt>
          <dd>${value}</dd>`,
    )}
  </dl>`

export const SAVE_BUTTONS = html`<span class="save">
  <button type="button" data-save="svg">Save SVG</button>
  <button type="button" data-save="csv">Save CSV</button>
</span>`
