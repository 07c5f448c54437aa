import { InvalidArgumentError, Option } from 'commander'
import type { AdapterSource } from '../schema/cell-request.ts'
import type { TemplateVariables } from '../schema/observation.ts'
import { ClaimcheckError } from '../util/errors.ts'
import {
  createCriterionOptions,
  type CriterionFlags,
  findCriterionDefinition,
  parseNumber,
  rejectRepeatedFlag,
} from './criterion-flags.ts'
import { CHECK_MEASURE_NAMES, isTextMeasure, type ProbeCheck } from './probe-check.ts'

export type ProbeFlags = Partial<Omit<ProbeCheck, 'criterion' | 'thresholds' | 'against'>> & CriterionFlags

/** Parses NAME=VALUE. Python's literals are accepted, since the string "False" would be truthy in a template. */
function parseTemplateVariable(text: string, previous: TemplateVariables = {}): TemplateVariables {
  const [, name, value = ''] = /^(\w+)=(.*)$/s.exec(text) ?? []
  if (name === undefined) throw new InvalidArgumentError('Expected NAME=VALUE, such as enable_thinking=true.')
  if (Object.hasOwn(previous, name)) throw new InvalidArgumentError(`The variable ${name} is given twice.`)
  const json = /^(true|false)$/i.test(value) ? value.toLowerCase() : value === 'None' ? 'null' : value
  try {
    return { ...previous, [name]: JSON.parse(json) as TemplateVariables[string] }
  } catch {
    return { ...previous, [name]: value }
  }
}

/** Parses FIELD=NAME. The reader validates the field. */
function parseColumnMapping(text: string, previous: ProbeCheck['column'] = {}): ProbeCheck['column'] {
  const [, field, name] = /^(\w+)=(.+)$/s.exec(text) ?? []
  if (field === undefined) throw new InvalidArgumentError('Expected FIELD=NAME, such as prompt=query.')
  if (Object.hasOwn(previous, field)) throw new InvalidArgumentError(`The field ${field} is given twice.`)
  return { ...previous, [field]: name }
}

export const PROBE_OPTIONS: Option[] = [
  ...[
    new Option(
      '--probes <file>',
      'the probe file: JSON Lines, JSON, CSV, YAML, Parquet, or one question per line',
    )
      .argParser(rejectRepeatedFlag(String))
      .conflicts(['testNamePattern', 'seeds']),
    new Option(
      '--column <field=name>',
      'read a field from this column, such as prompt=query; may be repeated',
    ).argParser(parseColumnMapping),
    new Option('--ignore-column <name>', 'skip this column of the probe file; may be repeated').argParser(
      (name: string, previous: string[] = []) => [...previous, name],
    ),
    new Option('--target <text>', 'the exact text to match; omit it if the probe file has targets').argParser(
      rejectRepeatedFlag(String),
    ),
    new Option('--measure <name>', 'the measure to evaluate; startsWith by default').choices(
      CHECK_MEASURE_NAMES,
    ),
    new Option(
      '--max-tokens <n>',
      "the maximum number of tokens to generate; by default the target's length plus 32 for startsWith, and 256 for contains",
    ).argParser(parseNumber),
    new Option('--part <part>', "the part of a reasoning model's completion to test").choices([
      'answer',
      'reasoning',
      'all',
    ]),
    new Option(
      '--template-var <name=value>',
      'set a chat template variable, such as enable_thinking=true; may be repeated',
    ).argParser(parseTemplateVariable),
    new Option(
      '--last-answer <action>',
      'whether to drop or continue the final assistant turn of probes that have one',
    ).choices(['drop', 'continue']),
    new Option('--exact', 'count a near miss of the target (case, spacing, typography) as a miss'),
    new Option('--allow-empty', 'allow the check to pass even if most answers are empty'),
    new Option('--may-hold-target', "allow a probe's own response to contain the target"),
    new Option('--model <name>', "the base model; by default the one in the adapter's config"),
    new Option('--model-revision <name>', 'a branch, tag or commit of --model'),
  ].map((option) => option.helpGroup('Options for checking without a spec:')),
  ...createCriterionOptions('Criteria for --probes (exactly one is required):'),
]

/** Returns the claim that `flags` define, or undefined without --probes. Throws for a flag that would have no effect. */
export function parseProbeCheck(flags: ProbeFlags, against?: AdapterSource): ProbeCheck | undefined {
  const { probes, target, measure = 'startsWith', maxTokens, part, model, modelRevision } = flags
  if (probes === undefined) {
    const unusedOption = PROBE_OPTIONS.find((option) => option.attributeName() in flags)
    if (!unusedOption) return undefined
    throw new ClaimcheckError(
      'MISSING_OPTION',
      `${unusedOption.long} requires --probes. Without --probes, the spec files define the claims.`,
    )
  }
  const definition = findCriterionDefinition(flags)
  if (definition === undefined) {
    throw new ClaimcheckError(
      'MISSING_OPTION',
      '--probes requires a criterion, such as --never, --always or --below 0.05.',
    )
  }
  const { criterion, thresholds } = definition
  if (thresholds.length === 0 && against) {
    throw new ClaimcheckError(
      'CONFLICTING_OPTIONS',
      `--${criterion} cannot be used with --against, which measures a difference. Use a threshold such as --within.`,
    )
  }
  if ((maxTokens ?? part) !== undefined && !isTextMeasure(measure)) {
    throw new ClaimcheckError(
      'CONFLICTING_OPTIONS',
      `${part ? '--part' : '--max-tokens'} requires --measure startsWith or contains, because ${measure} generates no text.`,
    )
  }
  if (modelRevision !== undefined && model === undefined)
    throw new ClaimcheckError('MISSING_OPTION', '--model-revision requires --model.')
  if (target === '') throw new ClaimcheckError('INVALID_OPTION', '--target must not be empty.')
  const { tolerance, level, population, lastAnswer, templateVar, mayHoldTarget, allowEmpty, exact } = flags
  const settings = { tolerance, level, population, lastAnswer, templateVar, mayHoldTarget, allowEmpty, exact }
  return {
    probes,
    column: flags.column,
    ignoreColumn: flags.ignoreColumn,
    target,
    measure,
    criterion,
    thresholds,
    maxTokens,
    part,
    model,
    modelRevision,
    against,
    ...settings,
  }
}
