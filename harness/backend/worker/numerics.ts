/** The local worker's numerics version, known without starting Python. A test pins it to `NUMERICS` in the engine. */
export const WORKER_NUMERICS = 1
