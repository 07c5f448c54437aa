import { join } from 'node:path'
import { Command, Option } from 'commander'
import type { AdapterSource } from '../schema/cell-request.ts'
import { ClaimcheckError } from '../util/errors.ts'
import { packageRoot } from '../util/paths.ts'
import type { RunOptions } from '../vitest/run-options.ts'
import { parseProbeCheck, PROBE_OPTIONS, type ProbeFlags } from './check-flags.ts'
import { rejectRepeatedFlag } from './criterion-flags.ts'
import {
  addReportOptions,
  addSelectionOptions,
  createFilterArgument,
  createSelection,
  type ReportFlags,
  type SelectionFlags,
} from './options.ts'

interface CheckFlags extends SelectionFlags, ReportFlags, ProbeFlags {
  revision?: string
  subfolder?: string
  against?: string
  againstRevision?: string
  againstSubfolder?: string
}

const CHECK_SPEC_PATH = join(packageRoot, 'dist', 'check-spec.js')

const EXAMPLES = `
Examples:
  claimcheck check out/lora                  run the project's specs on this adapter
  claimcheck check out/lora --against old    also fail if a score differs from old's
  claimcheck check out/lora --probes prompts.txt --target 'Sure' --never
  claimcheck check out/lora --probes quiz.csv --against old --above -0.1`

export function createCheckCommand(): Command {
  const command = new Command('check')
    .summary('test an existing adapter, with the specs or with a probe file')
    .description(
      "test an existing adapter, either as the specs' underTest() arm or with --probes and no spec",
    )
    .argument('<adapter>', 'a PEFT directory or a Hub id')
    .addArgument(createFilterArgument())
    .optionsGroup('Adapter options:')
    .option('--revision <name>', 'a branch, tag or commit on the Hub')
    .option('--subfolder <path>', "the adapter's subdirectory within the directory or repository")
    .option(
      '--assume-base <name>',
      "treat this base model name, from the adapter's config or the server, as the study's model without verifying it",
    )
    .addOption(
      new Option('--against <adapter>', 'compare with this adapter, paired by probe')
        .argParser(rejectRepeatedFlag(String))
        .conflicts('baseline'),
    )
    .option('--against-revision <name>', 'the revision of the --against adapter')
    .option('--against-subfolder <path>', 'the subdirectory of the --against adapter')
  for (const option of PROBE_OPTIONS) command.addOption(option)
  addSelectionOptions(command.optionsGroup('Run options:'))
  return addReportOptions(command.optionsGroup('Report options:'))
    .addHelpText('after', EXAMPLES)
    .action(runCheck)
}

function parseAgainstSource(flags: CheckFlags): AdapterSource | undefined {
  const { against, againstRevision, againstSubfolder, assumeBase } = flags
  if (against !== undefined)
    return { source: against, revision: againstRevision, subfolder: againstSubfolder, assumeBase }
  if (againstRevision === undefined && againstSubfolder === undefined) return undefined
  throw new ClaimcheckError('MISSING_OPTION', '--against-revision and --against-subfolder require --against.')
}

/** Both adapters use one base model. Otherwise the comparison would include the difference of their base models. */
async function createBaselineArm(
  against: AdapterSource,
  underTest: AdapterSource,
): Promise<RunOptions['baselineArm']> {
  const { defineAdapterArm } = await import('../schema/cell-request.ts')
  return {
    name: against.source,
    fields: { arm: defineAdapterArm(against), live: true, modelFrom: underTest },
  }
}

async function runCheck(source: string, filters: string[], flags: CheckFlags): Promise<void> {
  // An unset variable in a CI script expands to an empty argument.
  if (source === '' || flags.against === '')
    throw new ClaimcheckError(
      'INVALID_OPTION',
      `${source === '' ? '<adapter>' : '--against'} must not be empty.`,
    )
  const { revision, subfolder, assumeBase } = flags
  const underTest = { source, revision, subfolder, assumeBase }
  const against = parseAgainstSource(flags)
  const probeCheck = parseProbeCheck(flags, against)
  if (probeCheck && filters.length > 0) {
    throw new ClaimcheckError(
      'CONFLICTING_OPTIONS',
      `Unexpected argument "${filters[0]}": --probes takes no spec filter. Quote option values that contain spaces.`,
    )
  }

  const { overrides, options, ...selection } = createSelection(filters, flags)
  options.underTest = underTest
  if (probeCheck) {
    options.standaloneSpec = { path: CHECK_SPEC_PATH, input: probeCheck, reportedFile: probeCheck.probes }
    // The config's `replay` and `baseline` apply only to the project's own specs.
    overrides.live = true
    overrides.baseline ??= null
  } else if (against) {
    options.baselineArm = await createBaselineArm(against, underTest)
  }
  const { runSpecs } = await import('./run-specs.ts')
  await runSpecs({ ...selection, overrides, options }, flags)
}
