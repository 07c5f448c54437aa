import { expect, onTestFinished, test } from 'vitest'
import { createFakeProject } from '../support/fake-worker.ts'

const createSlowReadScript = (step) => `
import fs from 'node:fs/promises'
import { syncBuiltinESMExports } from 'node:module'
import { setTimeout as sleep } from 'node:timers/promises'
const { readFile } = fs
fs.readFile = async (path, ...rest) => {
  if (/trainings.*-${step}$/.test(path)) await sleep(150, console.error('a slow read'))
  return readFile(path, ...rest)
}
syncBuiltinESMExports()`

const SPEC = `
const tuned = demo.train('tuned', { rows })
claim('early', emission(tuned.at(1), firing), always())
claim('last', emission(tuned, firing), always())`

test.each([1, 2])('an arm is trained once, even if reading step %i from the store is slow', async (step) => {
  const project = await createFakeProject(
    { all: SPEC },
    { files: { 'slow.mjs': createSlowReadScript(step) } },
  )
  onTestFinished(project.remove)
  const { code, stderr } = await project.run([], { NODE_OPTIONS: '--import ./slow.mjs' })
  expect([code, stderr]).toEqual([0, expect.stringContaining('a slow read')])
  const trainings = project.worker.jobs.filter(({ kind }) => kind === 'train')
  expect(trainings.map(({ saveAt }) => saveAt)).toEqual([[1, 2]])
})
