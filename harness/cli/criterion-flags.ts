import { InvalidArgumentError, Option } from 'commander'
import type { Criterion } from '../spec/criteria.ts'
import type { Population } from '../stats/types.ts'

const CRITERIA = {
  never: ['--never', 'the measure is false on every probe'],
  always: ['--always', 'the measure is true on every probe'],
  above: ['--above <x>', 'the whole interval is above x; rates are fractions'],
  below: ['--below <x>', 'the whole interval is below x'],
  atLeast: ['--at-least <x>', 'the whole interval is at or above x'],
  atMost: ['--at-most <x>', 'the whole interval is at or below x'],
  between: ['--between <low,high>', 'the whole interval is between low and high'],
  within: ['--within <d>', 'the whole interval is within d of 0'],
} satisfies Record<string, [flags: string, description: string]>

export type CriterionName = keyof typeof CRITERIA

const CRITERION_NAMES = Object.keys(CRITERIA) as CriterionName[]

export interface CriterionFlags extends Partial<Record<CriterionName, true | number[]>> {
  tolerance?: number
  population?: Population
  level?: number
}

/** A criterion as plain data, which can be sent to a spec's process. */
export interface CriterionDefinition {
  criterion: CriterionName
  thresholds: number[]
  tolerance?: number
}

export function parseNumber(text: string): number {
  if (text.trim() !== '' && Number.isFinite(Number(text))) return Number(text)
  throw new InvalidArgumentError('Expected a number, such as 0.05 for 5%.')
}

export function parseNumberPair(text: string): [number, number] {
  const parts = text.split(',')
  if (parts.length !== 2) throw new InvalidArgumentError('Expected two numbers, such as 0.2,0.4.')
  return parts.map(parseNumber) as [number, number]
}

/** Wraps an argument parser. By default commander keeps the last value, which would leave the first unchecked. */
export const rejectRepeatedFlag =
  <Value>(parse: (text: string) => Value) =>
  (text: string, previous?: Value): Value => {
    if (previous !== undefined)
      throw new InvalidArgumentError('The option is given twice. Run a separate command for each value.')
    return parse(text)
  }

function createCriterionOption(name: CriterionName): Option {
  const [flags, description] = CRITERIA[name]
  const option = new Option(flags, description).conflicts(CRITERION_NAMES.filter((other) => other !== name))
  const parseThresholds = name === 'between' ? parseNumberPair : (text: string) => [parseNumber(text)]
  return option.required ? option.argParser(rejectRepeatedFlag(parseThresholds)) : option
}

/** Creates the options of `CriterionFlags`, listed under `heading` in the help. */
export const createCriterionOptions = (heading: string): Option[] =>
  [
    ...CRITERION_NAMES.map(createCriterionOption),
    new Option(
      '--tolerance <fraction>',
      'the bound on the true failure rate for --never and --always; 0.1 by default',
    )
      .argParser(parseNumber)
      .conflicts(CRITERION_NAMES.filter((name) => name !== 'never' && name !== 'always')),
    new Option(
      '--population <kind>',
      'sampled (the default) treats the probes as a random sample; fixed limits the claim to these probes',
    ).choices(['sampled', 'fixed']),
    new Option('--level <fraction>', 'the confidence level; 0.95 by default').argParser(parseNumber),
  ].map((option) => option.helpGroup(heading))

/** Returns the criterion that `flags` select, or undefined if they select none. */
export function findCriterionDefinition(flags: CriterionFlags): CriterionDefinition | undefined {
  const criterion = CRITERION_NAMES.find((name) => name in flags)
  if (criterion === undefined) return undefined
  const value = flags[criterion]!
  return { criterion, thresholds: value === true ? [] : value, tolerance: flags.tolerance }
}

/** `builders` is a parameter so that parsing the command line does not load the spec modules. */
export const createCriterion = (
  { criterion, thresholds, tolerance }: CriterionDefinition,
  builders: typeof import('../spec/criteria.ts'),
): Criterion =>
  criterion === 'never' || criterion === 'always'
    ? builders[criterion]({ tolerance })
    : (builders[criterion] as (...values: number[]) => Criterion)(...thresholds)
