import { Command } from 'commander'
import {
  type ReportFlags,
  type SelectionFlags,
  createFilterArgument,
  createSelection,
  addReportOptions,
  addSelectionOptions,
} from './options.ts'

export const createRunCommand = (): Command =>
  addReportOptions(addSelectionOptions(new Command('run')))
    .description('train, score and evaluate the claims in the spec files')
    .addArgument(createFilterArgument())
    .action(async (filters: string[], flags: SelectionFlags & ReportFlags) => {
      await (await import('./run-specs.ts')).runSpecs(createSelection(filters, flags), flags)
    })
