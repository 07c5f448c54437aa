import { inject, TestRunner } from 'vitest'
import { addFileReadListener } from '../data/data-file.ts'

declare module 'vitest' {
  interface TaskMeta {
    /** Set on a spec file in watch mode: the data files, models and adapters that it has used. */
    claimcheckInputs?: string[]
  }
}

/** Adds a path or model name to the running spec file's `meta`, which reaches the reporter even if the file fails to load. */
export function recordInput(name: string): void {
  let meta
  try {
    if (!inject('claimcheck')?.isWatching) return
    ;({ meta } = (TestRunner.getCurrentTest() ?? TestRunner.getCurrentSuite()).file!)
  } catch {
    // The file readers also work outside vitest, where both calls throw.
    return
  }
  meta.claimcheckInputs = [...new Set([...(meta.claimcheckInputs ?? []), name])]
}

addFileReadListener(recordInput)
