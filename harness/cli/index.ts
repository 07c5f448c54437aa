#!/usr/bin/env node
import { Command, CommanderError } from 'commander'
import { escapeForLog } from '../util/text.ts'
import { EXIT_CODES } from '../schema/outcome.ts'
import { ClaimcheckError } from '../util/errors.ts'
import { VERSION } from '../util/version.ts'
import { createCacheCommand } from './cache.ts'
import { createCheckCommand } from './check.ts'
import { createEstimateCommand } from './estimate.ts'
import { createExportCommand } from './export.ts'
import { createInitCommand } from './init.ts'
import { createPlanCommand } from './plan.ts'
import { createRecordCommand } from './record.ts'
import { createRunCommand } from './run.ts'
import { createSampleCommand } from './sample.ts'
import { createServeCommand } from './serve.ts'

const program = new Command('claimcheck')
  .description('pytest for model behaviour: test claims about a fine-tune')
  .version(VERSION)
  .showHelpAfterError('(add --help to see the options)')
  .addHelpText('after', '\nExit codes: 0 every claim passed, 1 refuted, 2 inconclusive, 3 error.')
  .exitOverride()

for (const command of [
  createInitCommand(),
  createRunCommand(),
  createCheckCommand(),
  createPlanCommand(),
  createRecordCommand(),
  createEstimateCommand(),
  createExportCommand(),
  createSampleCommand(),
  createCacheCommand(),
  createServeCommand(),
]) {
  for (const subcommand of [command, ...command.commands]) subcommand.copyInheritedSettings(program)
  program.addCommand(command)
}

try {
  await program.parseAsync()
} catch (error) {
  if (error instanceof ClaimcheckError) console.error(`error: ${escapeForLog(error.message)}`)
  else if (!(error instanceof CommanderError)) console.error(error)
  process.exitCode = error instanceof CommanderError && error.exitCode === 0 ? 0 : EXIT_CODES.error
}
