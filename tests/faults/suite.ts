import { once } from 'node:events'
import { existsSync, readdirSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { draw, deriveSeed } from '../../harness/util/random.ts'
import { corruptFile, listFiles } from './disk.ts'
import { CORRUPTION_FAULT, FAULTS } from './faults.ts'
import { WorkTracker } from './work-tracker.ts'
import { sendSignal, startFaultFixture } from './fault-fixture.ts'

/** Scores vary by rounding with batch composition. Everything else must be equal, and adapters byte-identical. */
const TOLERANCE = 1e-3
const RUN_TIMEOUT_MS = 300_000

const extractComparable = ({ claims, cells }) => ({
  claims: Object.fromEntries(claims.map(({ name, verdict }) => [name, verdict])),
  cells: Object.fromEntries(cells.map(({ id, losses, observations }) => [id, { losses, observations }])),
})

function isApproximatelyEqual(left, right) {
  if (typeof left === 'number') return Math.abs(left - right) < TOLERANCE
  if (!(left instanceof Object && right instanceof Object)) return left === right
  return Object.keys({ ...left, ...right }).every((key) => isApproximatelyEqual(left[key], right[key]))
}

/**
 * Repeatedly runs a study to completion, each time on a new store, until every fault in `plan` has been injected.
 * `plan` gives the count of each fault for the remote and the local worker.
 */
export async function injectFaults(plan, { seed, seeds = [1, 2], canMount = true, log = () => {} }) {
  const fixture = await startFaultFixture({ canMount, seeds })
  const report = { injected: {}, violations: [], runs: 0, rounds: 0, disk: fixture.disk.kind }
  const exitOnSignal = () => process.exit(130)
  process.once('SIGINT', exitOnSignal).once('SIGTERM', exitOnSignal).once('exit', fixture.close)
  let [drawCount, recentFaults, expected] = [0, [], undefined]
  const getRandomInt = (upperBound) => deriveSeed(seed, drawCount++) % upperBound
  function assertInvariant(condition, message) {
    if (condition) return
    report.violations.push(`After ${recentFaults.slice(-3).join(', then ') || 'no fault'}: ${message}`)
    log(`  VIOLATION: ${message}`)
  }
  const workTracker = new WorkTracker(fixture, assertInvariant)

  /** Waits for `run` to exit and verifies its result. Returns whether it succeeded. */
  async function verifyRun(run, { mayFail }) {
    const timer = setTimeout(
      () => (assertInvariant(false, 'the run hung'), sendSignal(-run.pid, 'SIGKILL')),
      RUN_TIMEOUT_MS,
    )
    const { code, leakedPids } = await run.ended.finally(() => clearTimeout(timer))
    const result = run.readResult()
    report.runs++
    assertInvariant(leakedPids.length === 0, 'a process leaked')
    assertInvariant(
      code === 0 || (mayFail && code !== 1 && code !== 2),
      `the run exited with ${code}:\n${run.output}`,
    )
    const actual = result && extractComparable(result)
    expected ??= actual
    if (code === 0)
      assertInvariant(isApproximatelyEqual(actual, expected), 'the result differs from the fault-free run')
    for (const [name, verdict] of Object.entries(actual?.claims ?? {}))
      assertInvariant(
        verdict === 'error' || verdict === expected.claims[name],
        `"${name}" has the unexpected verdict ${verdict}`,
      )
    for (const [id, cell] of Object.entries(actual?.cells ?? {}))
      assertInvariant(
        isApproximatelyEqual(cell, expected.cells[id]),
        `cell ${id} differs from the fault-free run`,
      )
    return code === 0
  }

  function recordFault(backendKind, name) {
    report.injected[name] = (report.injected[name] ?? 0) + 1
    recentFaults.push(`${name} (${backendKind})`)
    log(`  ${name}`)
  }

  /** Waits for up to `maxTicks` events or, with probability 1/6, for a random delay that may end during startup. */
  async function waitForInjectionPoint(run, maxTicks) {
    const usesTimer = getRandomInt(6) === 0
    for (let ticks = usesTimer ? 0 : 1 + getRandomInt(maxTicks); ticks > 0 && run.running; ticks--)
      await Promise.race([once(fixture.events, 'tick'), run.ended])
    await sleep(getRandomInt(usesTimer ? 1500 : 20))
  }

  function corruptEntries(backendKind, queue) {
    const entryCount = Math.ceil(
      queue.filter((name) => name === CORRUPTION_FAULT).length /
        Math.max(1, queue.filter((name) => FAULTS[name]?.mayFailRun).length),
    )
    for (let remaining = entryCount; remaining > 0 && existsSync(fixture.store); remaining--) {
      const files = listFiles(fixture.store).filter((name) =>
        /^(?!scratch|worker\/adapters)\w+\/.*(?<!\.lock)$/.test(name),
      )
      // Selects the namespace first, so that namespaces with few entries are also corrupted.
      const namespaces = [...new Set(files.map((name) => name.split('/')[0]))]
      if (namespaces.length === 0) return
      const namespace = namespaces[getRandomInt(namespaces.length)]
      const [name] = draw(
        files.filter((file) => file.startsWith(namespace)),
        1,
        seed,
        drawCount++,
      )
      corruptFile(join(fixture.store, name), getRandomInt)
      workTracker.recordCorruption(name)
      queue.splice(queue.indexOf(CORRUPTION_FAULT), 1)
      recordFault(backendKind, CORRUPTION_FAULT)
    }
  }

  /** Starts one run and injects the next faults of `queue`. A fault that finds no target is requeued. */
  async function runWithFaults(backendKind, queue) {
    corruptEntries(backendKind, queue)
    const pendingFaults = queue.filter((name) => name !== CORRUPTION_FAULT)
    const lastIndex = pendingFaults.findIndex((name) => FAULTS[name].mayFailRun || FAULTS[name].isLastInRun)
    const names = lastIndex < 0 ? pendingFaults : pendingFaults.slice(0, lastIndex + 1)
    const run = fixture.startRun(backendKind, FAULTS[names.at(-1)]?.env)
    let mayFail = false
    workTracker.isExclusiveRun = true
    for (const name of names) {
      const fault = FAULTS[name]
      const isMinor = !fault.mayFailRun && !fault.isLastInRun
      await waitForInjectionPoint(run, isMinor ? 6 : 30)
      if (!run.running) break
      mayFail = fault.mayFailRun ?? false
      workTracker.isExclusiveRun = isMinor
      queue.splice(queue.indexOf(name), 1)
      if (
        await fault.inject({
          fixture,
          run,
          backendKind,
          workTracker,
          getRandomInt,
          assertInvariant,
          verifyRun,
        })
      )
        recordFault(backendKind, name)
      else queue.push(name)
    }
    const finished = await verifyRun(run, { mayFail })
    fixture.proxy.interceptor = undefined
    workTracker.verifyStore()
    return finished || !mayFail
  }

  async function runRound(backendKind, queue) {
    log(`${backendKind} worker, round ${report.rounds++}: ${queue.length} faults remaining`)
    const trainings = join(fixture.serveHome, 'training')
    const trainingDirectories = existsSync(trainings)
      ? readdirSync(trainings).map((name) => join(trainings, name))
      : []
    for (const directory of [fixture.store, ...trainingDirectories])
      rmSync(directory, { recursive: true, force: true })
    workTracker.resetForNewStore()
    recentFaults = []
    while (!(await runWithFaults(backendKind, queue)));
    // The remaining corruption faults are applied to the completed store.
    if (queue.length > 0 && queue.every((name) => name === CORRUPTION_FAULT))
      await runWithFaults(backendKind, queue)
  }

  try {
    for (const [backendKind, counts] of Object.entries(plan)) {
      if (backendKind === 'remote') await fixture.startServer()
      if (!expected) await runRound(backendKind, [])
      if (report.violations.length > 0 && report.rounds === 1) break
      const names = Object.entries(counts).flatMap(([name, repeatCount]) => Array(repeatCount).fill(name))
      const queue = draw(names, names.length, seed, backendKind)
      for (let remaining = 2 * names.length; queue.length > 0 && remaining > 0; remaining--)
        await runRound(backendKind, queue)
      assertInvariant(queue.length === 0, `these faults were never injected: ${queue.join(', ')}`)
      if (backendKind === 'local') continue
      sendSignal(-fixture.server.pid, 'SIGINT')
      assertInvariant((await fixture.server.ended).leakedPids.length === 0, 'a server process leaked')
    }
    return { ...report, resumed: workTracker.resumed }
  } finally {
    process.off('SIGINT', exitOnSignal).off('SIGTERM', exitOnSignal).off('exit', fixture.close)
    fixture.close()
  }
}
