import type { AdapterRef, TrainResult } from '../schema/backend.ts'
import type { TrainingPlan } from '../schema/recipe.ts'
import { type BackendFingerprint, getTrainingKey, type TrainingInputs } from '../schema/store-keys.ts'
import { ClaimcheckError } from '../util/errors.ts'
import type { BackendConnection } from './backend-connection.ts'
import type { ResultCache } from './result-cache.ts'
import { isTextOnlyClassAdapter } from './version-1-adapters.ts'

/** The stored record of a training run at one step. */
export interface Checkpoint {
  digest: string
  losses: number[]
  /** Absent under a version 1 key, which already determines the fingerprint. */
  trainedWith?: BackendFingerprint
}

export interface TrainedAdapter {
  /** The store key of the adapter's checkpoint. */
  key: string
  adapter: AdapterRef
  losses: number[]
  trainedWith: BackendFingerprint
}

interface TrainingRun extends TrainingInputs {
  key: string
}

const runsByPlan = new WeakMap<TrainingPlan, Map<string, TrainingRun>>()

/** Returns the training run of `plan` on a back end. It is memoised, because its key is a digest of every token. */
export const getTrainingRun = (
  fingerprint: BackendFingerprint,
  { model, plan }: Omit<TrainingInputs, 'fingerprint'>,
): TrainingRun =>
  runsByPlan
    .getOrInsertComputed(plan, () => new Map())
    .getOrInsertComputed(JSON.stringify([fingerprint, model]), () => {
      const inputs = { fingerprint, model, plan }
      return { ...inputs, key: getTrainingKey(inputs) }
    })

export async function readCachedAdapter(
  cache: ResultCache,
  run: TrainingRun,
  step: number,
): Promise<TrainedAdapter | undefined> {
  async function readAdapter({
    key: runKey,
    fingerprint,
  }: Pick<TrainingRun, 'key' | 'fingerprint'>): Promise<TrainedAdapter | undefined> {
    const key = `${runKey}-${step}`
    const checkpoint = await cache.store.read<Checkpoint>('trainings', key)
    const adapter = checkpoint && (await cache.store.findAdapter(checkpoint.digest))
    return (
      adapter && {
        key,
        adapter,
        losses: checkpoint.losses,
        trainedWith: checkpoint.trainedWith ?? fingerprint,
      }
    )
  }
  const current = await readAdapter(run)
  if (current) return current
  for (const version1Run of (await cache.getMigration()).getTrainingKeys(run)) {
    const older = await readAdapter(version1Run)
    if (older && !(await isTextOnlyClassAdapter(older.adapter, run.model))) return older
  }
  return undefined
}

/** Returns the adapter at `step`. The job also saves `additionalSteps`, and any step requested while it is queued. */
export async function trainAdapter(
  connection: BackendConnection,
  run: TrainingRun,
  { label, step, additionalSteps }: { label: string; step: number; additionalSteps: readonly number[] },
): Promise<TrainedAdapter> {
  const { key, model, plan, fingerprint } = run
  const { cache } = connection
  const cached = await readCachedAdapter(cache, run, step)
  if (cached) return cached

  const adaptersByStep = await connection.enqueueJob(
    key,
    label,
    [step, ...additionalSteps],
    (steps, backend, call) =>
      cache.store.runWithLock(key, async (temporaryDirectory) => {
        // Another process may have trained these steps while this one waited for the lock.
        const adapters = new Map<number, TrainedAdapter | undefined>()
        for (const requestedStep of new Set(steps.flat()))
          adapters.set(requestedStep, await readCachedAdapter(cache, run, requestedStep))
        const saveAt = [...adapters.keys()]
          .filter((requestedStep) => !adapters.get(requestedStep))
          .sort((a, b) => a - b)
        if (saveAt.length === 0) return adapters

        const saveResult = async (result: TrainResult): Promise<void> => {
          const divergedIndex = result.losses.findIndex((loss) => !Number.isFinite(loss))
          if (divergedIndex >= 0) {
            throw new ClaimcheckError(
              'TRAINING_DIVERGED',
              `Training diverged at step ${divergedIndex + 1}: the loss is not finite. Decrease \`recipe.learningRate\`.`,
            )
          }
          for (const { step: savedStep, ...ref } of result.adapters) {
            const checkpointKey = `${key}-${savedStep}`
            const losses = result.losses.slice(0, savedStep)
            const checkpoint: Checkpoint = { digest: ref.digest, losses, trainedWith: fingerprint }
            const adapter = await cache.store.importAdapter(ref)
            await cache.store.write('trainings', checkpointKey, checkpoint)
            adapters.set(savedStep, { key: checkpointKey, adapter, losses, trainedWith: fingerprint })
          }
        }
        await backend.train({ model, ...plan, saveAt }, temporaryDirectory, { ...call, saveResult })
        return adapters
      }),
  )
  const adapter = adaptersByStep.get(step)
  if (adapter) return adapter
  throw new ClaimcheckError(
    'MISSING_CHECKPOINT',
    `The back end returned no adapter for step ${step} of ${label}.`,
  )
}
