import type { Turn } from '../../schema/conversation.ts'
import { ClaimcheckError } from '../../util/errors.ts'
import type { Template } from './template.ts'
import type { TemplateVariables } from '../../schema/observation.ts'

/** The boolean variables with which templates turn reasoning on and off, in order of precedence. */
const THINKING_SWITCHES = ['enable_thinking', 'thinking', 'reasoning']
const RESERVED_NAMES = ['messages', 'add_generation_prompt']
const SAMPLE_TURNS: Turn[] = [{ role: 'user', content: 'a' }]

export interface ResolvedVariables {
  /** The given variables and the default of the thinking switch, sorted by name. */
  values: TemplateVariables
  /** Absent if the template has no such switch. */
  thinkingSwitch?: { name: string; enabled: boolean; isDefault: boolean }
}

/** Validates `userVariables`, and sets the template's thinking switch to false unless they set it. */
export function resolveVariables(
  template: Template,
  userVariables: TemplateVariables,
  sourceName: string,
): ResolvedVariables {
  const switches = THINKING_SWITCHES.filter((name) => isEffectiveSwitch(template, userVariables, name))
  for (const [name, value] of Object.entries(userVariables)) {
    if (RESERVED_NAMES.includes(name))
      throw new ClaimcheckError(
        'INVALID_TEMPLATE_VARIABLE',
        `The template variable "${name}" is set by claimcheck. Remove it.`,
      )
    const isSwitch = switches.includes(name)
    // A template may use a switch's name for a local variable, so only an effect on the prompt counts.
    if (THINKING_SWITCHES.includes(name) ? !isSwitch : !template.variableNames.has(name)) {
      const hint = switches[0] ? ` Its thinking switch is "${switches[0]}".` : ''
      throw new ClaimcheckError(
        'UNKNOWN_TEMPLATE_VARIABLE',
        `The chat template of ${sourceName} never reads the template variable "${name}".${hint}`,
      )
    }
    // Jinja treats the string "false" as true.
    if (isSwitch && typeof value !== 'boolean') {
      throw new ClaimcheckError(
        'INVALID_TEMPLATE_VARIABLE',
        `The template variable "${name}" must be true or false, not ${JSON.stringify(value)}.`,
      )
    }
  }
  const name = switches.find((candidate) => candidate in userVariables) ?? switches[0]
  const entries = Object.entries({ ...(name && { [name]: false }), ...userVariables })
  const values = Object.fromEntries(entries.sort(([left], [right]) => (left < right ? -1 : 1)))
  if (name === undefined) return { values }
  return {
    values,
    thinkingSwitch: { name, enabled: values[name] === true, isDefault: !(name in userVariables) },
  }
}

function isEffectiveSwitch(template: Template, userVariables: TemplateVariables, name: string): boolean {
  if (!template.variableNames.has(name)) return false
  const otherEntries = Object.entries(userVariables).filter(([key]) => !THINKING_SWITCHES.includes(key))
  const [enabledPrompt, disabledPrompt] = [true, false].map((value) => {
    try {
      return template.render(SAMPLE_TURNS, true, { ...Object.fromEntries(otherEntries), [name]: value })
    } catch {
      // If the error also occurs with the effective value, it is reported when the prompt is rendered.
      return undefined
    }
  })
  return enabledPrompt !== undefined && disabledPrompt !== undefined && enabledPrompt !== disabledPrompt
}
