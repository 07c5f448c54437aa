/** The values of the `method` option. This module has no imports, so the CLI can load it at startup. */
export const INTERVAL_METHODS = ['auto', 'exact', 'wilson', 'percentile', 'bca', 'studentised'] as const
