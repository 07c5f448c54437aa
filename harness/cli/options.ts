import { Argument, type Command, InvalidArgumentError, Option } from 'commander'
import type { ConfigOverrides } from '../schema/config.ts'
import type { SpecSelection } from '../vitest/run-with-vitest.ts'

export interface SelectionFlags {
  testNamePattern?: string
  config?: string
  seeds?: number[]
  live?: boolean
  precision?: ConfigOverrides['precision']
  remote?: string
  vllm?: string
  llamaCpp?: string
  assumeBase?: string
}

export interface ReportFlags {
  baseline?: string
  json?: string
  html?: string
  junit?: string
  markdown?: string
  csv?: string
  jsonl?: string
}

const MAX_SEEDS_PER_RANGE = 10_000

/** Parses a list of seeds and ranges, such as "1,2,5-8". */
function parseSeeds(text: string): number[] {
  const seeds = text.split(',').flatMap((part) => {
    const [, first, last = first] = /^\s*(\d{1,15})(?:-(\d{1,15}))?\s*$/.exec(part) ?? []
    const length = Number(last) - Number(first) + 1
    if (!(length >= 1 && length <= MAX_SEEDS_PER_RANGE))
      throw new InvalidArgumentError('Expected non-negative integers or ranges, such as 1,2,5-8.')
    return Array.from({ length }, (_, index) => Number(first) + index)
  })
  if (new Set(seeds).size < seeds.length) throw new InvalidArgumentError('A seed is given twice.')
  return seeds
}

export const createFilterArgument = (): Argument =>
  new Argument('[filter...]', 'select the spec files whose path contains one of these strings')

export const addSelectionOptions = (command: Command): Command =>
  addExecutionOptions(
    command
      .option('-t, --test-name-pattern <regex>', 'select the claims whose name matches')
      .option(
        '--seeds <list>',
        "override each study's training seeds, with a list such as 1,2,5-8",
        parseSeeds,
      ),
  )

export const addExecutionOptions = (command: Command): Command =>
  command
    .option('--live', 'measure every study, including those that the config replays')
    .addOption(
      new Option('--precision <type>', 'the precision of the local worker').choices([
        'auto',
        'float32',
        'bfloat16',
      ]),
    )
    .option('--config <file>', 'the config file; claimcheck.config.json by default')
    .addOption(
      new Option('--remote <url>', 'use the `claimcheck serve` worker at this URL').conflicts([
        'vllm',
        'llamaCpp',
      ]),
    )
    .addOption(new Option('--vllm <url>', 'use the vLLM server at this URL').conflicts('llamaCpp'))
    .option('--llama-cpp <url>', 'use the llama.cpp server at this URL')

/** Creates the report options other than `--json`, which `estimate` defines differently. */
export const createReportFileOptions = (): Option[] => [
  new Option('--html <file>', 'write a self-contained HTML report'),
  new Option('--junit <file>', 'write JUnit XML'),
  new Option('--markdown <file>', 'write a Markdown summary for a pull request or a notebook'),
  new Option('--csv <file>', 'write every observation as tidy CSV'),
  new Option('--jsonl <file>', 'write every observation as JSON Lines'),
]

export function addReportOptions(command: Command): Command {
  command
    .option('--baseline <file>', 'compare the run with this recording')
    .option('--json <file>', 'write the full result as JSON')
  for (const option of createReportFileOptions()) command.addOption(option)
  return command
}

function getBackendOverride({
  remote,
  vllm,
  llamaCpp,
  assumeBase,
}: SelectionFlags): ConfigOverrides['backend'] {
  if (remote !== undefined) return { kind: 'remote', url: remote }
  if (vllm !== undefined) return { kind: 'vllm', url: vllm, assumeBase }
  return llamaCpp === undefined ? undefined : { kind: 'llama.cpp', url: llamaCpp, assumeBase }
}

export function createSelection(
  filters: string[],
  flags: SelectionFlags & Pick<ReportFlags, 'baseline'>,
): SpecSelection {
  const { testNamePattern, config, seeds, live, precision, baseline } = flags
  const backend = getBackendOverride(flags)
  const backendFlag = backend ? `--${backend.kind!.replace('.', '-')}` : precision && '--precision'
  return {
    filters,
    testNamePattern,
    overrides: { config, live, precision, baseline, backend },
    options: { seeds, backendFlag },
  }
}
