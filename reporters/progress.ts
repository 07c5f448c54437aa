import { createLogUpdate } from 'log-update'
import type { Activity, RunStatus } from '../harness/schema/activity.ts'
import { formatDuration } from './format-numbers.ts'
import { joinNonEmpty, toSingleLine } from '../harness/util/text.ts'
import { formatValue } from '../harness/util/format-number.ts'

/** Displays progress, and prints permanent lines without corrupting it. */
export interface ProgressDisplay {
  show(status: RunStatus): void
  print(text: string): void
}

const LOG_INTERVAL_MS = 15_000
const IDLE_PHASES = ['queued', 'waiting']
const BAR_WIDTH = 16

function describeActivity({ phase, subject, done, total, loss, detail, secondsLeft }: Activity): string {
  const steps = done !== undefined && joinNonEmpty([String(done), total !== undefined && String(total)], '/')
  const details = joinNonEmpty([
    steps && (phase === 'training' ? `step ${steps}` : steps),
    loss !== undefined && `loss ${formatValue(loss, '')}`,
    detail,
    secondsLeft !== undefined && `${formatDuration(secondsLeft)} left`,
  ])
  return toSingleLine(joinNonEmpty([joinNonEmpty([phase, subject], ' '), details], ': '))
}

function formatProgressBar({ done = 0, total = 0 }: Activity): string {
  const filledWidth = total > 0 ? Math.round(BAR_WIDTH * Math.min(1, done / total)) : 0
  return '━'.repeat(filledWidth).padEnd(BAR_WIDTH, '·')
}

/** Creates a display for a TTY, which redraws the progress below the printed lines. */
export function createLiveProgress(stream: NodeJS.WriteStream): ProgressDisplay {
  const update = createLogUpdate(stream, { showCursor: true })
  let frame = ''
  const drawFrame = (): void => (frame ? update(frame) : update.clear())
  return {
    show({ activities, jobs }) {
      const lines = activities.map(
        (activity) => `  ${formatProgressBar(activity)} ${describeActivity(activity)}`,
      )
      frame = lines.length === 0 ? '' : `\n${lines.join('\n')}\n  ${jobs.done} of ${jobs.total} jobs done`
      drawFrame()
    },
    print(text) {
      update.clear()
      stream.write(`${text}\n`)
      drawFrame()
    },
  }
}

/** Creates a display for a log, which prints one line per phase at most every `LOG_INTERVAL_MS`. */
export function createLogProgress(stream: NodeJS.WriteStream): ProgressDisplay {
  let lastActiveAt = Date.now()
  const lastPrintedAtByPhase = new Map<string, number>()
  const print = (text: string): void => void stream.write(`${text}\n`)
  return {
    print,
    show({ activities, jobs }) {
      const activeActivities = activities.filter(({ phase }) => !IDLE_PHASES.includes(phase))
      if (activeActivities.length > 0) lastActiveAt = Date.now()
      // Idle activities are logged only after nothing has been active for `LOG_INTERVAL_MS`.
      for (const activity of Date.now() - lastActiveAt < LOG_INTERVAL_MS ? activeActivities : activities) {
        if (Date.now() - (lastPrintedAtByPhase.get(activity.phase) ?? -Infinity) < LOG_INTERVAL_MS) continue
        lastPrintedAtByPhase.set(activity.phase, Date.now())
        print(`  … ${describeActivity(activity)} (${jobs.done} of ${jobs.total} jobs done)`)
      }
    },
  }
}
