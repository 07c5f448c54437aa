import { existsSync } from 'node:fs'
import { Command } from 'commander'
import { ClaimcheckError } from '../util/errors.ts'
import { writeFileAtomically } from '../util/files.ts'
import { type SelectionFlags, createFilterArgument, createSelection, addSelectionOptions } from './options.ts'

interface RecordFlags extends SelectionFlags {
  out: string
  update?: boolean
}

export const createRecordCommand = (): Command =>
  addSelectionOptions(new Command('record'))
    .description('measure the claims, and save their observations for replay or as a baseline')
    .addArgument(createFilterArgument())
    .option('-o, --out <file>', 'the recording to write', 'claimcheck.recording.json')
    .option('-u, --update', 'update an existing recording; a filtered run keeps its other cells')
    .action(recordRun)

async function recordRun(filters: string[], flags: RecordFlags): Promise<void> {
  if (existsSync(flags.out) && !flags.update)
    throw new ClaimcheckError(
      'OUTPUT_PATH_EXISTS',
      `${flags.out} already exists. Pass --update to replace it.`,
    )
  const { runSpecs } = await import('./run-specs.ts')
  const { readRecording, serializeRecording } = await import('../store/recording.ts')
  const { updateRecording } = await import('../store/update-recording.ts')
  // This throws for any other kind of file, so only a recording is overwritten.
  const previous = existsSync(flags.out) ? readRecording(flags.out) : { cells: [], replies: {} }
  const selection = createSelection(filters, flags)
  const overrides = { ...selection.overrides, live: true, baseline: null }
  const { result, cells: allCells } = await runSpecs({ ...selection, overrides }, {})
  // Imported scores are always read from their own files.
  const cells = allCells.filter(({ cell }) => cell.source !== 'imported')
  if (result.outcome === 'error')
    throw new ClaimcheckError('RECORDING_NOT_WRITTEN', `The run had errors, so ${flags.out} was not written.`)
  const isPartial = filters.length > 0 || Boolean(flags.testNamePattern ?? flags.seeds) || result.skipped > 0
  const { unusedCount, ...contents } = updateRecording(previous, cells, { keepUnused: isPartial })
  await writeFileAtomically(flags.out, serializeRecording(contents))
  const unusedNote = `, and ${isPartial ? 'kept' : 'dropped'} ${unusedCount} that this run did not use`
  console.log(`Recorded ${cells.length} cells in ${flags.out}${unusedCount > 0 ? unusedNote : ''}`)
  // The command succeeds once the recording is written, even if claims were refuted.
  process.exitCode = 0
}
