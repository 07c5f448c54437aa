import { resolve } from 'node:path'
import { listDistinctReplies, type Replies, getReplyKey } from '../schema/replies.ts'
import { findDirectory, isHubId } from '../models/hub/local-directory.ts'
import type { Model } from '../models/hub/model.ts'
import { type AdapterSource, type CellRequest, formatCellLabel } from '../schema/cell-request.ts'
import type { Cell } from '../schema/observation.ts'
import { isContentDigest, isVersion1Cell } from '../store/migration.ts'
import {
  alignObservations,
  createReplayError,
  findMatchingCell,
  findNamedCells,
  readRecording,
  type Recording,
} from '../store/recording.ts'
import { ClaimcheckError } from '../util/errors.ts'
import type { ModelResolver } from './model-resolver.ts'
import { Version1Prompts } from './version-1-prompts.ts'

/** Reads cells from recordings, and verifies them against every local file that they depend on. Needs no network. */
export class Replayer {
  readonly #root: string
  readonly #resolver: ModelResolver
  readonly #version1Prompts: Version1Prompts
  readonly #recordings = new Map<string, Recording>()

  constructor(root: string, resolver: ModelResolver, onNotice: (message: string) => void) {
    this.#root = root
    this.#resolver = resolver
    this.#version1Prompts = new Version1Prompts(resolver, onNotice)
  }

  async replayCell(request: CellRequest, path: string): Promise<Cell & { replies: Replies }> {
    const recording = this.#recordings.getOrInsertComputed(path, () =>
      readRecording(resolve(this.#root, path)),
    )
    const namedCells = findNamedCells(recording, request)
    if (namedCells.length === 0)
      throw createReplayError('RECORDING_CELL_MISSING', path, `has no cell for ${formatCellLabel(request)}`)
    const match = findMatchingCell(namedCells, request, await this.#resolver.getLocalContent(request))
    // This runs even without a match, because a changed file is a more specific cause than changed inputs.
    const change = await this.#findFileChange(request, match ?? namedCells[0]!, match !== undefined)
    if (change)
      throw new ClaimcheckError(
        'RECORDING_FILES_CHANGED',
        `${change} since ${path} was recorded. Record it again, or run with --live.`,
      )
    if (!match) {
      const { value: arm } = request.arm
      const inputs = arm.kind === 'adapter' ? `adapter (${arm.source}), tokenizer, template` : 'recipe, rows'
      const hint = arm.kind === 'adapter' || !request.template ? '' : ', or with different template variables'
      throw createReplayError(
        'RECORDING_INPUTS_CHANGED',
        path,
        `contains ${formatCellLabel(request)}, but was recorded with a different model, target, ${inputs} or probes${hint}`,
      )
    }

    const keys = match.inputs === undefined ? [] : listDistinctReplies(request.probes.value).map(getReplyKey)
    const replies = Object.fromEntries(keys.map((key) => [key, recording.replies[key] ?? '']))
    if (isVersion1Cell(match)) {
      const model = await this.#findLocalModel(request, match)
      const difference = await this.#version1Prompts.findDifference(request, match, model, replies)
      if (difference)
        throw createReplayError(
          'RECORDING_PROMPTS_CHANGED',
          path,
          `contains ${formatCellLabel(request)}, which claimcheck 0.1.0 measured ${difference}`,
        )
    }
    return { ...alignObservations(match, request, path), replies }
  }

  /** Describes the local model or adapter, if any, that is missing or is not the one that `cell` measured. */
  async #findFileChange(request: CellRequest, cell: Cell, isMatch: boolean): Promise<string | undefined> {
    const { value: arm } = request.arm
    const { revision, adapterDigest } = cell.provenance
    if (arm.kind === 'adapter') {
      const adapter = await this.#resolver.findLocalAdapter(request)
      if (adapter && adapter.digest !== adapterDigest) return `The adapter ${arm.source} has changed`
      const isMissing =
        !adapter && cell.inputs !== undefined && this.#isPath(arm, isMatch && !isVersion1Cell(cell))
      if (isMissing) return `The adapter ${arm.source} has been removed`
    }
    const model = await this.#findLocalModel(request, cell)
    const name = await this.#getModelName(request, cell)
    if (model) return revision && model.ref.revision !== revision ? `${name} has changed` : undefined
    const wasLocal = cell.inputs !== undefined && isContentDigest(revision)
    return wasLocal && (isMatch || name === cell.provenance.model) ? `${name} has been removed` : undefined
  }

  /**
   * Returns true if `source`, which is not an existing directory, denotes a path. `out/adapter` is also a valid Hub
   * id, and only current `inputs` distinguish the two. For a version 1 cell, it is a path if `out` is a directory.
   */
  #isPath({ source, revision }: AdapterSource, isKnownHubId: boolean): boolean {
    if (isKnownHubId || revision !== undefined) return false
    const [owner, repository] = source.split('/')
    return !isHubId(source) || repository === undefined || findDirectory(owner!, this.#root) !== undefined
  }

  async #getModelName(request: CellRequest, { provenance }: Cell): Promise<string> {
    return (
      request.model?.name ?? (await this.#resolver.findLocalAdapter(request))?.baseModel ?? provenance.model
    )
  }

  async #findLocalModel(request: CellRequest, cell: Cell): Promise<Model | undefined> {
    return this.#resolver.findLocalModel(request.model ?? { name: await this.#getModelName(request, cell) })
  }
}
