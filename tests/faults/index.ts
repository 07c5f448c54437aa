import { parseArgs } from 'node:util'
import { computeSum } from '../../harness/util/collections.ts'
import { injectFaults } from './suite.ts'

/** Starting Python takes as long as several runs, so most faults target one long-lived `claimcheck serve`. */
const PLAN = {
  remote: {
    'Ctrl-C': 8,
    'kill -9 of the harness': 8,
    'kill -9 of the served worker': 3,
    'a dropped connection': 30,
    'a busy endpoint': 4,
    'a dead endpoint': 2,
    'a hung endpoint': 1,
    'a full disk': 6,
    'a corrupt store entry': 24,
    'a second run on the store': 3,
    'cache prune --all': 2,
  },
  local: {
    'Ctrl-C': 2,
    'kill -9 of the harness': 2,
    'kill -9 of the local worker': 2,
    'a full disk': 2,
    'a corrupt store entry': 8,
    'a second run on the store': 1,
  },
}

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    seed: { type: 'string', default: '1' },
    only: { type: 'string' },
    'no-mount': { type: 'boolean' },
  },
})
const filterByKey = (entries, predicate) =>
  Object.fromEntries(Object.entries(entries).filter(([name]) => predicate(name)))
const plan = filterByKey(PLAN, (backendKind) => positionals.length === 0 || positionals.includes(backendKind))
for (const backendKind of Object.keys(plan))
  plan[backendKind] = filterByKey(plan[backendKind], (name) => new RegExp(values.only ?? '').test(name))

const report = await injectFaults(plan, {
  seed: values.seed,
  canMount: !values['no-mount'],
  log: console.log,
})
const { injected, violations, resumed } = report
const total = computeSum(Object.values(injected))
const isFullSuite = positionals.length === 0 && !values.only
if (total < (isFullSuite ? 100 : 1)) violations.push(`Only ${total} faults were injected.`)
if (isFullSuite && resumed === 0) violations.push('No training resumed from a checkpoint.')

console.table(injected)
console.log(
  `${total} faults in ${report.runs} runs, seed ${values.seed}. Trainings resumed from a checkpoint: ${resumed}.`,
)
console.log(`The full disk was ${report.disk}.`)
console.log(
  violations.length > 0
    ? `${violations.length} invariant violations:\n${violations.join('\n')}`
    : 'No invariant was violated.',
)
process.exitCode = violations.length > 0 ? 1 : 0
