import { spawnSync } from 'node:child_process'
import { rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import type { ModelRef } from '../../harness/schema/backend.ts'
import { readResult } from '../../harness/index.ts'
import { packageRoot } from '../../harness/util/paths.ts'
import { CLI_PATH } from '../../tests/support/project.ts'

/**
 * Times the published study as a whole process, including model loading: first with empty store and compiler
 * caches, then with a second seed added.
 */
export function runStudyBenchmark(model: ModelRef, temporaryDirectory: string): void {
  const [configPath, resultPath] = [
    join(temporaryDirectory, 'config.json'),
    join(temporaryDirectory, 'result.json'),
  ]
  writeFileSync(configPath, JSON.stringify({ store: join(temporaryDirectory, 'store') }))
  const env = {
    ...process.env,
    CLAIMCHECK_MODEL: model.name,
    CLAIMCHECK_FORCE_LENGTHS: '1',
    TORCHINDUCTOR_CACHE_DIR: join(temporaryDirectory, 'inductor'),
    TRITON_CACHE_DIR: join(temporaryDirectory, 'triton'),
  }
  const command = [
    CLI_PATH,
    'run',
    'specs/published',
    '--config',
    configPath,
    '--json',
    resultPath,
    '--html',
    `${resultPath}.html`,
  ]
  for (const [name, extraArgs] of [
    ['one seed', []],
    ['a second seed', ['--seeds', '42,43']],
  ] as const) {
    const start = performance.now()
    spawnSync(process.execPath, [...command, ...extraArgs], {
      cwd: packageRoot,
      env,
      stdio: ['ignore', 'ignore', 2],
    })
    const seconds = (performance.now() - start) / 1000
    // Random weights refute the claims, so the exit code is ignored. No claim may end with an error.
    const { claims, others } = readResult(resultPath)
    rmSync(resultPath)
    const failure = claims.length === 0 ? others[0] : claims.find(({ verdict }) => verdict === 'error')
    if (failure) throw new Error(`"${failure.name}" in specs/published ended with an error: ${failure.error}`)
    console.log(`the study, ${name}: ${seconds.toFixed(0)} s for ${claims.length} claims`)
  }
}
