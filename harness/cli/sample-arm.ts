import { listTurnsUpToSlot } from '../../reporters/format-claim.ts'
import { TerminalReporter } from '../../reporters/terminal.ts'
import { CellExecutor } from '../executor/cell-executor.ts'
import {
  attachDigest,
  type CellRequest,
  type DefinedProbe,
  formatArmLabel,
  toShownProbe,
} from '../schema/cell-request.ts'
import type { ShownProbe, TextObservation } from '../schema/observation.ts'
import { computeDigest } from '../util/digest.ts'
import { ClaimcheckError } from '../util/errors.ts'
import { escapeForLog, indentLines, joinNonEmpty } from '../util/text.ts'
import { ReporterList } from '../vitest/reporter-list.ts'
import { runWithVitest } from '../vitest/run-with-vitest.ts'
import { assertValidClaims, getArmId, selectArmRequests } from './arm-selection.ts'
import { createSelection } from './options.ts'
import type { SampleFlags } from './sample.ts'

type Completion = Pick<ShownProbe, 'messages' | 'tools'> & Omit<TextObservation, 'kind'> & { sample: number }

const MAX_SAMPLES = 1000

/** Prints the completions of `armId` on standard output, and progress on standard error. */
export async function printCompletions(armId: string, prompts: string[], flags: SampleFlags): Promise<void> {
  validateFlags(prompts, flags)
  const reporters = new ReporterList([new TerminalReporter(process.stderr)])
  const host = { command: 'claimcheck sample', reporters }
  await runWithVitest(createSelection([], flags), host, async ({ session, selectFiles }) => {
    const { claims } = await session.collectTests(await selectFiles())
    const planned = claims.flatMap(({ cells }) => cells)
    const candidates = [...planned, ...listImplicitBaseRequests(planned)]
    if (!candidates.some((request) => getArmId(request) === armId)) assertValidClaims(claims)
    const [request] = selectArmRequests(candidates, armId, flags)
    if (request.arm.value.kind === 'imported')
      throw new ClaimcheckError(
        'UNSUPPORTED_CAPABILITY',
        `${armId} has imported results and no model, so it cannot generate text.`,
      )
    if (Object.hasOwn(session.config.replay, request.study) && !request.live) {
      throw new ClaimcheckError(
        'ARM_IS_REPLAYED',
        `${armId} is replayed from a recording, which cannot generate text. Add --live to run its model.`,
      )
    }
    const probes =
      prompts.length > 0 ? createProbes(prompts, flags) : request.probes.value.slice(0, flags.count)
    // An executor queues the cells of every claim that it collects, so this one collects none.
    const executor = new CellExecutor(session.createExecutor([]).backendPool, {
      collectClaims: async () => [],
      onNotice: (message) => reporters.emitNotice(message),
    })
    const cells = await executor.resolveCells(createSampleRequests(request, probes, flags))
    reporters.emitStatus({ activities: [], jobs: { done: 0, total: 0 } })

    const completions = probes.flatMap((probe, index) =>
      cells.map((cell, sample): Completion => {
        const { kind: _kind, ...observation } = cell.observations[index] as TextObservation
        const { messages, tools } = toShownProbe(probe, cell)!
        return { messages, tools, ...observation, sample }
      }),
    )
    const label = joinNonEmpty([formatArmLabel(request), flags.step !== undefined && `step ${flags.step}`])
    console.log(
      flags.json
        ? completions.map((completion) => JSON.stringify(completion)).join('\n')
        : completions.map((completion) => formatCompletion(completion, label, flags)).join('\n\n'),
    )
  })
}

function validateFlags(prompts: readonly string[], { system, samples, temperature }: SampleFlags): void {
  if (prompts.some((prompt) => prompt.trim() === ''))
    throw new ClaimcheckError('INVALID_OPTION', 'A <prompt> must not be blank.')
  if (system !== undefined && prompts.length === 0)
    throw new ClaimcheckError('MISSING_OPTION', '--system requires a <prompt>.')
  if (samples > MAX_SAMPLES)
    throw new ClaimcheckError(
      'INVALID_OPTION',
      `--samples must be at most ${MAX_SAMPLES}, but is ${samples}.`,
    )
  if (samples > 1 && temperature === 0) {
    throw new ClaimcheckError(
      'CONFLICTING_OPTIONS',
      `--samples ${samples} requires a --temperature above 0, because greedy completions are identical.`,
    )
  }
}

/** Returns requests for the `base` arm of each study in which no claim uses it. */
function listImplicitBaseRequests(requests: readonly CellRequest[]): CellRequest[] {
  const armIds = new Set(requests.map(getArmId))
  const arm = attachDigest({ kind: 'base' })
  return Map.groupBy(
    requests.filter(({ arm: { value } }) => value.kind !== 'imported'),
    ({ study }) => study,
  )
    .values()
    .flatMap((studyRequests) => {
      const { model, modelFrom, backend, arm: firstArm } = studyRequests[0]!
      const adapter = firstArm.value.kind === 'adapter' ? firstArm.value : undefined
      const fields = {
        armName: 'base',
        arm,
        model,
        modelFrom: modelFrom ?? adapter,
        backend,
        live: undefined,
      }
      return studyRequests.map((request): CellRequest => ({ ...request, ...fields }))
    })
    .filter((request) => !armIds.has(getArmId(request)))
    .toArray()
}

const createProbes = (prompts: readonly string[], { system }: SampleFlags): DefinedProbe[] =>
  [...new Set(prompts)].map((content) => {
    const messages: DefinedProbe['messages'] = [
      ...(system === undefined ? [] : [{ role: 'system', content: system } as const]),
      { role: 'user', content },
    ]
    // The id seeds sampling, so it must not depend on the other prompts.
    const id = computeDigest(messages).slice(0, 12)
    return { id, cluster: id, messages }
  })

function createSampleRequests(
  request: CellRequest,
  probes: DefinedProbe[],
  flags: SampleFlags,
): CellRequest[] {
  const { step, maxTokens, temperature, samples } = flags
  const digestedProbes = attachDigest(probes)
  return Array.from({ length: samples }, (_, seed) => ({
    ...request,
    step,
    probesName: 'prompts',
    probes: digestedProbes,
    rules: { heldOut: false, mayHoldTarget: true },
    reading: { kind: 'text', maxTokens, temperature, seed },
    withBase: false,
  }))
}

/** Marks the slot, so that a completion's leading whitespace and its continuation of a turn are visible. */
function formatCompletion(
  { messages, tools, probe, sample, text, capped }: Completion,
  label: string,
  flags: SampleFlags,
): string {
  const heading = joinNonEmpty([label, `probe ${probe}`, flags.samples > 1 && `sample ${sample}`])
  const turns = listTurnsUpToSlot(messages, tools).map((turn) => `${turn.label}: ${turn.text}`)
  const suffix = capped ? ` (stopped at --max-tokens ${flags.maxTokens})` : ''
  return escapeForLog(`${heading}\n${indentLines(`${turns.join('\n')}⟦${text}⟧${suffix}`)}`)
}
