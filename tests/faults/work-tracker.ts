import { existsSync, readFileSync } from 'node:fs'
import { basename, dirname, join } from 'node:path'
import { listFiles } from './disk.ts'

const FINISHED_ENTRY_PATTERN = /^(adapters\/\w+\/.*|(trainings|cells|scores|completions)\/[^.]*)$/

/** Tracks the jobs that workers have finished and the entries in the store, to detect lost or repeated work. */
export class WorkTracker {
  workers = new Set()
  resumed = 0
  /** For each training id: the step of its latest checkpoint, and the worker's latest event. */
  #trainings = new Map()
  #computedJobIds = new Set()
  #storedEntries = new Map()
  #corruptedNames = new Set()
  /** The number of trainings that may restart because a fault destroyed their checkpoint. */
  #allowedRestarts = 0
  /** True while a single run is the worker's only client, in which case no job may be repeated. */
  isExclusiveRun = true

  constructor(fixture, assertInvariant) {
    this.store = fixture.store
    this.assertInvariant = assertInvariant
    fixture.events.on('worker', (event) => this.#handleEvent(event))
  }

  #handleEvent({ event, pid, id, done }) {
    if (event === 'started') return this.workers.add(pid)
    if (event === 'computed') {
      this.assertInvariant(
        !this.isExclusiveRun || !this.#computedJobIds.has(id),
        'a job was computed twice in one run',
      )
      return this.#computedJobIds.add(id)
    }
    const training = this.#trainings.get(id) ?? { checkpointStep: 0, pid, done: 0 }
    const isNewAttempt = event === 'step' && (pid !== training.pid || done < training.done || training.ended)
    if (isNewAttempt && done > 0) this.resumed++
    if (event === 'step' && done < training.checkpointStep) {
      this.assertInvariant(
        this.#allowedRestarts-- > 0,
        `a training with a checkpoint at step ${training.checkpointStep} restarted from step ${done}`,
      )
      training.checkpointStep = done
    }
    this.#trainings.set(id, {
      checkpointStep: event === 'step' ? training.checkpointStep : done,
      pid,
      done,
      ended: event === 'trained',
    })
  }

  #readFinishedEntries() {
    const names = existsSync(this.store)
      ? listFiles(this.store).filter((name) => FINISHED_ENTRY_PATTERN.test(name))
      : []
    return new Map(names.map((name) => [name, readFileSync(join(this.store, name), 'latin1')]))
  }

  resetForNewStore() {
    this.recordPrune()
    this.#trainings.clear()
    this.#corruptedNames.clear()
    this.#allowedRestarts = 0
  }

  recordPrune() {
    this.#storedEntries.clear()
    this.#allowedRestarts = Infinity
  }

  recordCorruption(name) {
    this.#storedEntries.delete(name)
    this.#corruptedNames.add(name)
    if (/^(adapters|trainings|worker)/.test(name))
      this.#allowedRestarts = Math.max(0, this.#allowedRestarts) + 1
  }

  /** Verifies after a run that no store entry was lost and that no stored item was recomputed. */
  verifyStore() {
    const entries = this.#readFinishedEntries()
    const listItemKeys = ([name, text]) =>
      /^(scores|completions)/.test(name) && !this.#corruptedNames.has(name)
        ? JSON.parse(text.slice(65)).map(([key]) => basename(dirname(name)) + key)
        : []
    const storedKeys = new Set([...this.#storedEntries].flatMap(listItemKeys))
    for (const name of this.#storedEntries.keys()) this.assertInvariant(entries.has(name), `${name} was lost`)
    for (const entry of [...entries].filter(([name]) => !this.#storedEntries.has(name)))
      this.assertInvariant(
        !listItemKeys(entry).some((key) => storedKeys.has(key)),
        `${entry[0]} repeats finished work`,
      )
    this.#storedEntries = entries
    this.#computedJobIds.clear()
  }
}
