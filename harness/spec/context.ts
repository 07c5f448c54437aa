import type { AdapterSource } from '../schema/cell-request.ts'

/** The state that studies read from the test runner. The default lets a study be defined without a runner. */
export interface SpecContext {
  /** Returns the value of `--seeds`, and the adapter that was passed to `claimcheck check`. */
  getRunOverrides(): { seeds?: number[]; underTest?: AdapterSource }
  /** Returns the path of the spec file that is being imported or run. */
  getSpecPath(): string | undefined
}

let context: SpecContext = { getRunOverrides: () => ({}), getSpecPath: () => undefined }

export const getSpecContext = (): SpecContext => context

export function setSpecContext(newContext: SpecContext): void {
  context = newContext
}
