import { Command, InvalidArgumentError } from 'commander'
import { addArmOptions, type ArmFlags, createIntegerParser } from './arm-options.ts'
import type { SelectionFlags } from './options.ts'

export interface SampleFlags extends ArmFlags, SelectionFlags {
  system?: string
  count: number
  temperature: number
  samples: number
  maxTokens: number
  json?: boolean
}

function parseTemperature(text: string): number {
  if (/^(\d{1,6}(\.\d*)?|\.\d+)$/.test(text)) return Number(text)
  throw new InvalidArgumentError('Expected a non-negative number, such as 0.7.')
}

export const createSampleCommand = (): Command =>
  addArmOptions(new Command('sample').description("print a few of an arm's raw completions"))
    .argument('[prompt...]', "user messages; by default, the first probes of the arm's claims")
    .optionsGroup('Generation options:')
    .option('--system <text>', 'a system message to put before each prompt')
    .option('--count <number>', 'the number of probes, if no prompt is given', createIntegerParser(1), 3)
    .option('--temperature <number>', 'the sampling temperature; 0 is greedy', parseTemperature, 0)
    .option('--samples <number>', 'the number of completions per prompt', createIntegerParser(1), 1)
    .option('--max-tokens <number>', 'the maximum length of a completion', createIntegerParser(1), 256)
    .option('--json', 'print one JSON object per completion')
    .action(async (armId: string, prompts: string[], flags: SampleFlags) => {
      await (await import('./sample-arm.ts')).printCompletions(armId, prompts, flags)
    })
