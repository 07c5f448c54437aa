import * as z from 'zod'
import type { DefinedProbe } from '../schema/cell-request.ts'
import { getToolDefinition } from '../schema/conversation.ts'
import type { Cell } from '../schema/observation.ts'
import { ClaimcheckError, formatTruncatedList, parseWithSchema } from '../util/errors.ts'
import type { TextTest } from './text-measures.ts'
import { parseToolCalls } from './tool-calls.ts'
import { type ConditionProbe, evaluateCondition, toConditionProbe } from './user-function.ts'

export type ToolCallCondition = (toolArguments: Record<string, unknown>, probe: ConditionProbe) => boolean

/** A model that was never offered the tool would pass `never()`, as it would for a misspelled `name`. */
function assertToolIsOffered(
  name: string | undefined,
  { provenance }: Cell,
  probes: readonly DefinedProbe[],
): void {
  const names = new Set(
    probes.flatMap(({ tools = [] }) => tools.map((tool) => String(getToolDefinition(tool).name))),
  )
  // Without `tools`, a system prompt or a template variable may describe them.
  const pattern = name === undefined ? /tool|function/i : new RegExp(String.raw`\b${RegExp.escape(name)}\b`)
  const isOffered =
    names.size > 0
      ? name === undefined || names.has(name)
      : probes.some(({ messages }) =>
          pattern.test(JSON.stringify([messages, provenance.template?.variables])),
        )
  if (isOffered) return
  throw new ClaimcheckError(
    'TOOL_NOT_OFFERED',
    `callsTool() tests for ${name === undefined ? 'a tool' : `the tool "${name}"`} that no probe defines. ` +
      (names.size > 0
        ? `The probes define ${formatTruncatedList([...names])}.`
        : 'Add `tools` to the probes.'),
  )
}

/** Returns the test for a call of the tool `name`, or of any tool, whose arguments satisfy `condition`. */
export function createToolCallTest(
  name: string | undefined,
  condition: ToolCallCondition | undefined,
): TextTest {
  parseWithSchema(z.string().min(1).optional(), name, 'The name for callsTool()')
  parseWithSchema(z.function().optional(), condition, 'The condition for callsTool()')
  const label = name === undefined ? 'callsTool' : `callsTool ${JSON.stringify(name)} `
  return {
    name: condition ? `${label.trimEnd()} with a condition ` : label,
    // A function is compared by its source text and its values, and one condition may be used with several names.
    identity: condition ? Object.assign(() => {}, { toString: () => label + String(condition) }) : label,
    getMatcher({ id, target, tools }) {
      const probe = toConditionProbe({ id, target })
      const isMatch = (text: string): boolean =>
        parseToolCalls(text, tools).calls.some(
          (call) =>
            (name === undefined || call.name === name) &&
            (!condition || evaluateCondition(() => condition(call.arguments, probe)) === 1),
        )
      return { isMatch, isNearMiss: () => false, isFinal: isMatch }
    },
    hasUnparsedCall: (text, { tools }) => parseToolCalls(text, tools).hasUnparsedCall,
    validate: (cell, probes) => assertToolIsOffered(name, cell, probes),
  }
}
