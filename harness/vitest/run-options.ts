import type { AdapterSource, CellRequest } from '../schema/cell-request.ts'

/** The fields of a cell request that identify its arm and control how the arm is resolved. */
type RequestArm = Pick<CellRequest, 'arm' | 'live' | 'modelFrom'>

/** The options of one run that have no counterpart in the config file. */
export interface RunOptions {
  /** The training seeds of every trained arm. By default each study uses its own. */
  seeds?: number[]
  /** The adapter that `study.underTest()` returns. By default it returns its fallback arm. */
  underTest?: AdapterSource
  /** The arm that `underTest` is compared with, instead of the config's `baseline`. */
  baselineArm?: { name: string; fields: RequestArm }
  /** The flag that selected the back end or its precision. The run reports it if cells are replayed instead. */
  backendFlag?: string
  /** A spec to run instead of the project's. The project's vitest config is then not loaded. */
  standaloneSpec?: StandaloneSpec
}

interface StandaloneSpec {
  /** An absolute path. */
  path: string
  /** The spec reads this from its run context. It must be structured-cloneable. */
  input: unknown
  /** The file that results name instead of `path`. */
  reportedFile: string
}
