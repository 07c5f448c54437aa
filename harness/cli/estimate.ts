import { Command, Option } from 'commander'
import { SLOT_MEASURE_NAMES, type SlotMeasureName } from '../schema/measures.ts'
import type { ScoreOptions } from '../data/results/read-scores.ts'
import { INTERVAL_METHODS } from '../stats/interval-methods.ts'
import type { Method, SeedScope } from '../stats/types.ts'
import {
  createCriterionOptions,
  type CriterionFlags,
  parseNumberPair,
  rejectRepeatedFlag,
} from './criterion-flags.ts'
import { createReportFileOptions, type ReportFlags } from './options.ts'

export interface EstimateFlags
  extends Partial<ScoreOptions>, CriterionFlags, Omit<ReportFlags, 'baseline' | 'json'> {
  measure?: SlotMeasureName
  vs?: string[]
  method?: Method
  scope?: SeedScope
  json?: boolean
}

const EXAMPLES = `
Examples:
  claimcheck estimate new.eval --vs old.eval --value match --above -0.02
  claimcheck estimate judged.csv --value aligned --probe question --where 'coherent>=50' --range 0,100
  claimcheck estimate refusals.csv --value judge --gold human --below 0.1`

const createColumnOption = (flags: string, description: string): Option =>
  new Option(flags, description).argParser(rejectRepeatedFlag(String))

export function createEstimateCommand(): Command {
  const command = new Command('estimate')
    .description('compute a confidence interval, and a verdict, from results that were measured elsewhere')
    .argument(
      '<files...>',
      'tables, or logs of Inspect, lm-evaluation-harness or promptfoo; one file per seed',
    )
    .option('--vs <files...>', 'subtract the results in these files, paired by probe')
  for (const option of [
    createColumnOption('--value <column>', 'the column, scorer or metric to average'),
    createColumnOption('--probe <column>', 'the probe id; rows with one id are samples of that probe'),
    new Option(
      '--where <condition>',
      "keep the rows that meet a condition, such as 'coherent>=50'; may be repeated",
    ).argParser((text, previous: string[] = []) => [...previous, text]),
    new Option('--range <low,high>', 'the minimum and maximum score').argParser(
      rejectRepeatedFlag(parseNumberPair),
    ),
    createColumnOption(
      '--gold <column>',
      "true labels on a random sample of rows, to correct a judge's labels",
    ),
    new Option('--measure <name>', "instead of --value: a built-in measure, from claimcheck's own columns")
      .choices(SLOT_MEASURE_NAMES)
      .conflicts(['value', 'probe', 'where', 'range', 'gold']),
    new Option('--method <name>', 'the interval method; auto by default').choices(INTERVAL_METHODS),
    new Option(
      '--scope <name>',
      'each covers every seed in the files; recipe covers the mean over seeds',
    ).choices(['each', 'recipe']),
    new Option('--json', 'print the estimate, and any verdict, as JSON'),
    ...createCriterionOptions('Criteria (at most one) and the interval:'),
    ...createReportFileOptions().map((option) => option.helpGroup('Reports, with a criterion:')),
  ])
    command.addOption(option)
  return command.addHelpText('after', EXAMPLES).action(async (files: string[], flags: EstimateFlags) => {
    await (await import('./estimate-run.ts')).runEstimate(files, flags)
  })
}
