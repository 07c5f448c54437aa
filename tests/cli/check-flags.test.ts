import { expect, test } from 'vitest'
import { parseProbeCheck } from '../../harness/cli/check-flags.ts'
import { readCheckProbes } from '../../harness/cli/check-probes.ts'
import { createCheckCommand } from '../../harness/cli/check.ts'
import { createTempFileWriter } from '../data/files.ts'

const writeFile = createTempFileWriter()

const INVALID_VALUE = 'commander.invalidArgument'
const CONFLICT = 'commander.conflictingOption'

const runCheck = (commandLine) =>
  createCheckCommand()
    .exitOverride()
    .configureOutput({ writeErr: () => {} })
    .parseAsync(commandLine.split(' '), { from: 'user' })

test.each([
  ['a --never', 'MISSING_OPTION', /--never.*--probes/],
  ['a --target x', 'MISSING_OPTION', /--target.*--probes/],
  ['a --model m', 'MISSING_OPTION', /--model.*--probes/],
  ['a --probes p', 'MISSING_OPTION', /--probes.*--never/],
  ['a --probes p --never --below 0.1', CONFLICT, /--never.*--below/],
  ['a --probes p --probes q --never', INVALID_VALUE, /--probes.*'q'/],
  ['a --probes p --target x --target y --never', INVALID_VALUE, /--target.*'y'/],
  ['a --probes p --below 0.1 --below 0.9', INVALID_VALUE, /--below.*'0.9'/],
  ['a --probes p --against b --against c --within 0.1', INVALID_VALUE, /--against.*'c'/],
  ['a --probes p --below 5%', INVALID_VALUE, /--below.*'5%'/],
  ['a --probes p --below=', INVALID_VALUE, /--below.*''/],
  ['a --probes p --between 0.1', INVALID_VALUE, /--between.*'0.1'/],
  ['a --probes p --below 0.1 --tolerance 0.2', CONFLICT, /--tolerance.*--below/],
  ['a --probes p --never --against b', 'CONFLICTING_OPTIONS', /--never.*--against/],
  ['a --probes p --never --measure emission --max-tokens 9', 'CONFLICTING_OPTIONS', /--max-tokens.*emission/],
  ['a --probes p --never --measure gain --part answer', 'CONFLICTING_OPTIONS', /--part.*gain/],
  ['a --probes p --never --template-var thinking', INVALID_VALUE, /--template-var.*'thinking'/],
  ['a --probes p --never --template-var a=1 --template-var a=2', INVALID_VALUE, /--template-var.*'a=2'/],
  ['a --probes p --never --column query', INVALID_VALUE, /--column.*'query'/],
  ['a --probes p --never --column id=a --column id=b', INVALID_VALUE, /--column.*'id=b'/],
  ['a --template-var a=1', 'MISSING_OPTION', /--template-var.*--probes/],
  ['a --probes p --never --model-revision main', 'MISSING_OPTION', /--model-revision.*--model/],
  ['a --probes p --never --target=', 'INVALID_OPTION', /--target/],
  ['a --probes p --never --target two words', 'CONFLICTING_OPTIONS', /"words"/],
  ['a --against b --baseline c', CONFLICT, /--against.*--baseline/],
  ['a --against-revision v1', 'MISSING_OPTION', /--against-revision/],
  ['a --against=', 'INVALID_OPTION', /--against/],
])('rejects `check %s` with %s', (commandLine, code, message) =>
  expect(runCheck(commandLine)).rejects.toMatchObject({ code, message: expect.stringMatching(message) }),
)

test('--column and --ignore-column reach the reader', () => {
  const command = createCheckCommand()
  const flags = '--never --column prompt=ask --column target=gold --ignore-column input'.split(' ')
  command.parseOptions(['--probes', writeFile('mapped.csv', 'ask,gold,input\nQ,A,I\n'), ...flags])
  expect(readCheckProbes(parseProbeCheck(command.opts()))).toEqual([
    { messages: [{ role: 'user', content: 'Q' }], target: 'A' },
  ])
})
