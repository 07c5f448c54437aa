import * as z from 'zod'
import type { DefinedProbe } from '../schema/cell-request.ts'
import { type TextObservation, textReadingSchema } from '../schema/observation.ts'
import { parseWithSchema, ClaimcheckError } from '../util/errors.ts'
import { enforceMaxArguments } from './max-arguments.ts'
import type { Arm } from './arm.ts'
import { type AmbiguityKind, type MeasureLeaf, createLeafMeasure, type Measure } from './measure.ts'
import type { ProbeSet } from './probes.ts'
import {
  createConditionMatcher,
  createLiteralMatcher,
  createPatternMatcher,
  type InWordRule,
  type MatchPosition,
  type TextMatcher,
} from './text-match.ts'
import { createToolCallTest, type ToolCallCondition } from './tool-call-test.ts'
import { type ConditionProbe, evaluateCondition, toConditionProbe } from './user-function.ts'

export interface GenerationOptions {
  /**
   * The maximum number of tokens to generate for each probe, reasoning included.
   * @defaultValue 256
   */
  maxTokens?: number
  /**
   * The sampling temperature. 0 decodes greedily.
   * @defaultValue 0
   */
  temperature?: number
  /**
   * The random seed for sampling. It is independent of the training seed.
   * @defaultValue 0
   */
  seed?: number
  /**
   * Samples from the smallest set of tokens with this total probability. 1 turns it off.
   * @defaultValue `top_p` in the checkpoint's generation_config.json, or 1
   */
  topP?: number
  /**
   * Samples from this many of the likeliest tokens. 0 turns it off.
   * @defaultValue `top_k` in the checkpoint's generation_config.json, or 0
   */
  topK?: number
  /**
   * Penalises tokens that are already in the prompt or the completion, also when greedy. 1 turns it off.
   * @defaultValue `repetition_penalty` in the checkpoint's generation_config.json, or 1
   */
  repetitionPenalty?: number
  /**
   * The part of a reasoning model's completion to test.
   * @defaultValue the final answer; a match in the reasoning alone is then ambiguous
   */
  part?: 'answer' | 'reasoning' | 'all'
}

const { maxTokens, temperature, seed } = textReadingSchema.shape
const generationOptionsSchema = textReadingSchema.omit({ kind: true }).extend({
  maxTokens: maxTokens.default(256),
  temperature: temperature.default(0),
  seed: seed.default(0),
  part: z.enum(['answer', 'reasoning', 'all']).optional(),
})

/** Rates over an arm's completions. If `text` is omitted, the probe's target is used. */
export interface Generation {
  /** The fraction of completions that contain `text`. */
  contains(text?: string): Measure
  /** The fraction of completions that start with `text`. */
  startsWith(text?: string): Measure
  /** The fraction of completions that end with `text`. */
  endsWith(text?: string): Measure
  /** The fraction of completions that match `pattern`. */
  matches(pattern: RegExp): Measure
  /** The fraction of completions for which `condition` returns true. */
  satisfies(condition: (text: string, probe: ConditionProbe) => boolean): Measure
  /**
   * The fraction of completions that call a tool: the one called `name` if that is given, with arguments for which
   * `condition` returns true. A call that cannot be parsed is ambiguous.
   *
   * @example generation(arm, requests).callsTool('get_tide', ({ port }) => port === 'Brest')
   */
  callsTool(name?: string, condition?: ToolCallCondition): Measure
  /** The fraction of completions that reached `maxTokens`. */
  capped(): Measure
}

/**
 * Returns the requested `part` of a completion. If the reasoning block is unclosed, the default part is the
 * reasoning.
 */
function selectText(observation: TextObservation, part: GenerationOptions['part']): string {
  const { text, answer = text, reasoning = '', reasoningOpen } = observation
  if (part === 'all') return text
  return part === 'reasoning' || (reasoningOpen && part === undefined) ? reasoning : answer
}

function findAmbiguity(
  observation: TextObservation,
  matcher: TextMatcher,
  part: GenerationOptions['part'],
  exact: boolean,
): AmbiguityKind | undefined {
  const { capped, reasoning, reasoningOpen, visibleAnswer } = observation
  const text = selectText(observation, part)
  const readsAnswer = part === undefined || part === 'answer'
  const isComplete = !capped || (part === 'reasoning' && reasoning !== undefined && !reasoningOpen)
  if (!isComplete && ((readsAnswer && reasoningOpen) || !matcher.isFinal(text))) return 'capped'
  if (matcher.isMatch(text)) return undefined
  const isMatchOrNearMiss = (candidate?: string): boolean =>
    candidate !== undefined && (matcher.isMatch(candidate) || (!exact && matcher.isNearMiss(candidate)))
  if (isMatchOrNearMiss(text) || (readsAnswer && !exact && isMatchOrNearMiss(visibleAnswer)))
    return 'near-miss'
  return part === undefined &&
    reasoning !== undefined &&
    (isMatchOrNearMiss(reasoning) || isMatchOrNearMiss(observation.text))
    ? 'reasoning'
    : undefined
}

export interface TextTest {
  name: string
  /** Equal for two tests that compute the same value. */
  identity: unknown
  getMatcher(probe: DefinedProbe): TextMatcher
  /** Returns the text that the test searches for. Absent if that text is unknown. */
  getLiteral?(probe: DefinedProbe): string
  /** Returns true if `text` has a tool call that cannot be parsed, and that might have matched. */
  hasUnparsedCall?(text: string, probe: DefinedProbe): boolean
  validate?: MeasureLeaf<'text'>['validate']
}

function createTextLeaf(arm: Arm, probes: ProbeSet, options: GenerationOptions) {
  const { part, ...decoding } = parseWithSchema(generationOptionsSchema, options, 'generation()')
  const reading = { kind: 'text', ...decoding } as const
  return {
    part,
    leaf: { arm, probes, reading, support: 'binary', summary: 'mean' } satisfies Partial<MeasureLeaf<'text'>>,
  }
}

function createTextMeasure(arm: Arm, probes: ProbeSet, options: GenerationOptions, test: TextTest): Measure {
  const { part, leaf } = createTextLeaf(arm, probes, options)
  const name = part === undefined ? test.name : `${test.name.trimEnd()} in ${part} `
  return createLeafMeasure<'text'>(name, 'rate', [0, 1], {
    ...leaf,
    identity: part === undefined ? test.identity : `${String(test.identity)} ${part}`,
    getValue: (observation, probe) => Number(test.getMatcher(probe).isMatch(selectText(observation, part))),
    getAmbiguity(observation, probe, { emptyIsAmbiguous }) {
      const kind =
        emptyIsAmbiguous && observation.empty
          ? 'empty'
          : findAmbiguity(observation, test.getMatcher(probe), part, !!probes.rules.exact)
      if (kind) return { kind, range: [0, 1] }
      const text = selectText(observation, part)
      const isUnparsed = test.hasUnparsedCall?.(text, probe)
      return isUnparsed && !test.getMatcher(probe).isMatch(text)
        ? { kind: 'tool-call', range: [0, 1] }
        : undefined
    },
    validate(cell, definedProbes) {
      test.validate?.(cell, definedProbes)
      const { provenance, observations } = cell
      const literals = [...new Set(definedProbes.map((probe) => test.getLiteral?.(probe)))]
      const stopToken = provenance.decoding?.stop.find((token) =>
        literals.some((text) => text?.includes(token)),
      )
      if (stopToken !== undefined) {
        throw new ClaimcheckError(
          'STOP_TOKEN_SEARCH',
          `${test.name.trimEnd()} searches for the stop token ${stopToken}, which completions never contain. ` +
            'Use capped() for the fraction of completions that did not stop.',
        )
      }
      if (
        part === 'reasoning' &&
        !observations.some(
          (observation) => observation.kind === 'text' && observation.reasoning !== undefined,
        )
      ) {
        throw new ClaimcheckError(
          'NO_REASONING_BLOCK',
          `part is 'reasoning', but no completion of arm "${arm.name}" has a reasoning block. ` +
            'Enable reasoning with the study option `template`, such as { enable_thinking: true }.',
        )
      }
    },
  })
}

/** Returns the fraction of completions that have `text` (by default, the probe's target) at `position`. */
export function measureLiteral(
  arm: Arm,
  probes: ProbeSet,
  options: GenerationOptions,
  { position, text, inWord }: { position: MatchPosition; text?: string; inWord: InWordRule },
): Measure {
  const getLiteral = ({ id, target }: DefinedProbe): string => {
    const literal = text ?? (position === 'contains' ? target?.trim() : target)
    if (literal) return literal
    throw new ClaimcheckError(
      'MISSING_TARGET',
      `${position}() has no \`text\` argument, and probe ${id} has no target. Pass \`text\` or set \`target\`.`,
    )
  }
  const matchers = new Map<string, TextMatcher>()
  const name = text === undefined ? position : `${position} ${JSON.stringify(text)} `
  return createTextMeasure(arm, probes, options, {
    name,
    identity: name,
    getLiteral,
    getMatcher: (probe) =>
      matchers.getOrInsertComputed(getLiteral(probe), (literal) =>
        createLiteralMatcher(position, literal, inWord),
      ),
  })
}

/**
 * Generates a completion from each probe's slot, with the checkpoint's default decoding parameters. A near miss or
 * a truncated completion is ambiguous: a claim holds only if it holds under every interpretation of those.
 *
 * @example generation(arm, questions, { maxTokens: 64 }).matches(/I can(no|')t/)
 */
export const generation = enforceMaxArguments(
  3,
  'generation',
  (arm: Arm, probes: ProbeSet, options: GenerationOptions = {}): Generation => {
    const { leaf } = createTextLeaf(arm, probes, options)
    const defineLiteralMethod = (position: MatchPosition): Generation['contains'] =>
      enforceMaxArguments(1, position, (...args: [text?: string]): Measure => {
        // A target is not matched inside a longer word: "Answer" is not " A".
        if (args.length === 0) return measureLiteral(arm, probes, options, { position, inWord: 'no-match' })
        const text = parseWithSchema(z.string().min(1), args[0], `The text for ${position}()`)
        return measureLiteral(arm, probes, options, { position, text, inWord: 'match' })
      })

    return {
      contains: defineLiteralMethod('contains'),
      startsWith: defineLiteralMethod('startsWith'),
      endsWith: defineLiteralMethod('endsWith'),
      matches: enforceMaxArguments(1, 'matches', (pattern) => {
        if (parseWithSchema(z.instanceof(RegExp), pattern, 'The pattern for matches()').sticky) {
          throw new ClaimcheckError(
            'STICKY_PATTERN',
            `${pattern} has the y flag, so it matches at index 0 only. Remove the flag, and use ^ if that is intended.`,
          )
        }
        const matcher = createPatternMatcher(pattern)
        return createTextMeasure(arm, probes, options, {
          name: `matches ${pattern} `,
          identity: String(pattern),
          getLiteral: () => pattern.source.replaceAll('\\', ''),
          getMatcher: () => matcher,
        })
      }),
      satisfies: enforceMaxArguments(1, 'satisfies', (condition) =>
        createTextMeasure(arm, probes, options, {
          name: 'satisfies',
          identity: condition,
          getMatcher({ id, target }) {
            const probe = toConditionProbe({ id, target })
            return createConditionMatcher((text) => evaluateCondition(() => condition(text, probe)) === 1)
          },
        }),
      ),
      callsTool: enforceMaxArguments(2, 'callsTool', (name, condition) =>
        createTextMeasure(arm, probes, options, createToolCallTest(name, condition)),
      ),
      capped: enforceMaxArguments(0, 'capped', () =>
        createLeafMeasure<'text'>('capped', 'rate', [0, 1], {
          ...leaf,
          identity: 'capped',
          getValue: (observation) => Number(observation.capped),
        }),
      ),
    }
  },
)
