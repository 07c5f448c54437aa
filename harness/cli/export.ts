import { Command } from 'commander'
import { addArmOptions, type ArmFlags } from './arm-options.ts'
import type { SelectionFlags } from './options.ts'

export interface ExportFlags extends ArmFlags, SelectionFlags {
  out: string
  push?: string
  public?: boolean
  update?: boolean
}

export const createExportCommand = (): Command =>
  addArmOptions(
    new Command('export')
      .summary('write a trained adapter as a PEFT directory, with its tokenizer and a model card')
      .description(
        "evaluate a trained arm's claims, and write its adapter as a PEFT directory with its tokenizer and a model card",
      )
      .requiredOption('-o, --out <directory>', 'a new or empty directory')
      .option('--push <owner/name>', 'also upload the directory to this private Hub repository')
      .option('--public', 'with --push: the repository is public')
      .option('--update', 'with --push: replace the adapter in a repository that is not empty'),
  ).action(async (armId: string, flags: ExportFlags) => {
    await (await import('./export-adapter.ts')).exportAdapter(armId, flags)
  })
