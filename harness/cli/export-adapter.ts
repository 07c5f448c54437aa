import { isAbsolute, resolve } from 'node:path'
import { renderModelCard } from '../../reporters/model-card.ts'
import { TerminalReporter } from '../../reporters/terminal.ts'
import { resolveModel } from '../models/hub/model.ts'
import { prepareUpload } from '../models/hub/upload.ts'
import { assertEmptyDirectory, findWrapperClass, writePeftDirectory } from '../models/peft-directory.ts'
import { ClaimcheckError } from '../util/errors.ts'
import { escapeForLog } from '../util/text.ts'
import { evaluateArm } from './export-claims.ts'
import type { ExportFlags } from './export.ts'

const printWarning = (message: string): void => console.error(escapeForLog(`warning: ${message}`))

/** Writes the adapter of `armId` to `flags.out`, and uploads it if `flags.push` is set. */
export async function exportAdapter(armId: string, flags: ExportFlags): Promise<void> {
  const { out, push: repository, public: isPublic = false, update = false } = flags
  if (out === '') throw new ClaimcheckError('INVALID_OPTION', '--out must not be empty.')
  if (repository === undefined && (isPublic || update))
    throw new ClaimcheckError('MISSING_OPTION', '--public and --update require --push.')
  // Both destinations are validated first, because evaluating the claims can take hours.
  const directory = resolve(out)
  await assertEmptyDirectory(directory)
  const upload = repository === undefined ? undefined : await prepareUpload({ repository, isPublic, update })

  const { adapter, ...evaluation } = await evaluateArm(armId, flags, new TerminalReporter(process.stdout))
  const { model: name, revision } = evaluation.cell.provenance
  const model = await resolveModel({ name, revision }, process.cwd())
  const isLocalBase = isAbsolute(model.ref.name)
  const wrapperClass = await findWrapperClass(model)
  const card = renderModelCard({ ...evaluation, base: { ...model.ref, isLocal: isLocalBase, wrapperClass } })
  const files = await writePeftDirectory(directory, { adapter, model, card })
  console.log(escapeForLog(`Exported ${armId} to ${directory}`))
  if (wrapperClass) {
    printWarning(
      `AutoPeftModelForCausalLM may load ${name} in a text-only class, in which the adapter has no effect. ` +
        `Load it with ${wrapperClass}, as README.md shows.`,
    )
  }
  if (upload) {
    if (isLocalBase)
      printWarning(
        `The base model is the directory ${model.ref.name}, so the adapter loads only where that path exists.`,
      )
    const url = await upload({ directory, files, title: `Export ${armId}` })
    console.log(escapeForLog(`Pushed to ${url} (${isPublic ? 'public' : 'private'})`))
  }
  // vitest sets an exit code if a claim is refuted, which is not a failure of the export.
  process.exitCode = 0
}
