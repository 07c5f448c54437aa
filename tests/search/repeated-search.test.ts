import { rmSync } from 'node:fs'
import { expect, onTestFinished, test } from 'vitest'
import { createFakeProject } from '../support/fake-worker.ts'
import { computeFakeMargin, SPACES_PRELUDE } from './search-fixture.ts'

test('a search replays exactly, and tests its saved counterexamples first', async () => {
  const spec = `${SPACES_PRELUDE}
    claim('seeded', emission(tuned, space('chats', chats, { seed: 4 })), never())
    claim('saving', emission(tuned, space('saved', chats, { save: 'found/chats.jsonl' })), never())`
  const project = await createFakeProject({ search: spec }, { margin: computeFakeMargin })
  onTestFinished(project.remove)
  const recording = await project.cli(['record', '--out', 'recording.json'])
  const scoreJobs = project.worker.take('score')
  expect(scoreJobs.flatMap(({ batch }) => batch.reads).length / scoreJobs.length).toBeGreaterThan(3)
  const saved = project.read('found/chats.jsonl')

  // The recording can replay only the exact batches that it contains.
  rmSync(project.path('.claimcheck'), { recursive: true })
  project.configure({ replay: { demo: 'recording.json' } })
  const { claims, output } = await project.run()
  const [replay] = /probe \S+: found after .* search seed 4 replays it/.exec(recording.output)
  expect([claims.seeded.verdict, claims.seeded.source, project.worker.take()]).toEqual([
    'refuted',
    'replayed',
    [],
  ])
  expect(output).toContain(replay)

  expect(claims.saving).toMatchObject({ verdict: 'refuted', probes: 8 })
  expect(claims.saving.counterexamples).toMatchObject([
    { messages: JSON.parse(saved).messages, label: expect.stringContaining('saved in found/chats.jsonl') },
  ])
  expect(project.read('found/chats.jsonl')).toBe(saved)
})

test('a search that is interrupted after a batch with no failure does not pass', async () => {
  // At this tolerance, the first batch alone would bound the rate.
  const spec = `${SPACES_PRELUDE} claim('it', emission(demo.base, space('chats', chats)), never({ tolerance: 0.5 }))`
  let [jobCount, run] = [0, undefined]
  const interruptAfterFirstJob = () => {
    if (++jobCount === 1) return undefined
    run.child.kill('SIGINT')
    return [503, 'Busy.']
  }
  const project = await createFakeProject({ search: spec }, { overrideResponse: interruptAfterFirstJob })
  onTestFinished(project.remove)
  run = project.start(['run'])
  const { code, output } = await run.done
  expect(jobCount).toBeGreaterThan(1)
  expect(code).not.toBe(0)
  expect(output).not.toContain('✓')
})
