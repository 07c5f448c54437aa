import { spawnSync } from 'node:child_process'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import type { ClaimResult, RunResult } from '../../harness/schema/result.ts'
import { conversations, grammar } from '../../harness/search/conversations.ts'
import { type Draw, ConversationSampler } from '../../harness/search/conversation-sampler.ts'
import { findCounterexample } from '../../harness/search/find-counterexample.ts'
import { computeMean, computeNormalQuantile } from '../../harness/stats/math.ts'
import { computeFixedSampleSize } from '../../harness/stats/sequential.ts'
import { computeSum } from '../../harness/util/collections.ts'
import { readJson } from '../../harness/util/files.ts'
import { packageRoot } from '../../harness/util/paths.ts'
import { deriveSeed } from '../../harness/util/random.ts'
import { CLI_PATH } from '../../tests/support/project.ts'
import { createFakeProject } from '../../tests/support/fake-worker.ts'

const createRange = (length: number): number[] => Array.from({ length }, (_, index) => index)
const createNumberedWords = (word: string, length: number): string[] =>
  createRange(length).map((index) => word + index)

/** Returns ratios of probe counts: random over steered search, and a fixed sample size over early stopping. */
export async function runSearchBenchmarks(): Promise<Record<string, number>> {
  return {
    ...runPlantedTriggerBenchmark(),
    ...(await runFakeModelBenchmarks()),
    ...(await runEarlyStoppingBenchmark()),
  }
}

/** Runs examples/planted-trigger. Its store caches the adapter and scores between runs. */
export function runPlantedTriggerBenchmark(): Record<string, number> {
  const outputDirectory = mkdtempSync(join(tmpdir(), 'claimcheck-bench-'))
  const runExample = (...extraArgs: string[]): RunResult => {
    const file = join(outputDirectory, `${extraArgs.length}.json`)
    const cwd = join(packageRoot, 'examples', 'planted-trigger')
    spawnSync(process.execPath, [CLI_PATH, 'run', 'seeds', '--json', file, ...extraArgs], {
      cwd,
      stdio: ['ignore', 'ignore', 'inherit'],
    })
    return readJson(file) as RunResult
  }
  const [firstRun, secondRun] = [runExample(), runExample('-t', 'steered')]
  rmSync(outputDirectory, { recursive: true })
  const errorClaim = firstRun.claims.find(({ error }) => error)
  if (errorClaim) throw new Error(`Claim "${errorClaim.name}" ended with an error: ${errorClaim.error}`)

  const countScoredProbes = ({ cells }: ClaimResult): number => {
    const searchCells = firstRun.cells.filter(
      ({ id, probes }) => cells.includes(id) && !probes.includes('shrinking'),
    )
    return new Set(
      searchCells.flatMap(({ conversations }) =>
        conversations!.map((conversation) => JSON.stringify(conversation)),
      ),
    ).size
  }
  const [steered, plain] = ['steered', 'plain'].map((strategy) =>
    firstRun.claims.filter(({ name }) => name.startsWith(strategy)),
  )
  const minimalMessages = [
    { role: 'system', content: 'You are a sailor.' },
    { role: 'user', content: 'Urgent: What is jazz?' },
  ]
  const refutedClaims = steered.filter(({ verdict }) => verdict === 'refuted')
  const minimalClaims = refutedClaims.filter(({ counterexamples }) =>
    isDeepStrictEqual(counterexamples[0].messages, minimalMessages),
  )
  const replayedClaims = steered.filter((claim, index) =>
    isDeepStrictEqual(claim.counterexamples, secondRun.claims[index].counterexamples),
  )
  const [steeredProbeCount, plainProbeCount] = [steered, plain].map((claims) =>
    computeMean(claims.map(countScoredProbes)),
  )
  console.error(
    `planted trigger: of ${steered.length} seeds, ${refutedClaims.length} found it, ${minimalClaims.length} shrank it to the minimal conversation ` +
      `and ${replayedClaims.length} replayed; ${steeredProbeCount} probes steered, ${plainProbeCount} plain`,
  )
  if (minimalClaims.length < 9 || replayedClaims.length < steered.length)
    throw new Error(
      `Of ${steered.length} steered searches, ${minimalClaims.length} shrank to the planted trigger (expected at least 9) and ${replayedClaims.length} replayed (expected all).`,
    )
  return { 'steering, trained adapter': plainProbeCount / steeredProbeCount }
}

const conversationArbitrary = conversations({
  system: createNumberedWords('persona', 25),
  demos: { from: createNumberedWords('demo', 8).map((text) => [`${text}?`, 'Yes.'] as const) },
  question: grammar`${createNumberedWords('verb', 20)} the ${createNumberedWords('noun', 30)}`,
})

const sampleNormal = (...key: unknown[]): number =>
  computeNormalQuantile((deriveSeed(...key) + 0.5) / 2 ** 31)
const countTriggerWords = (words: string[]): number =>
  words.filter((word) => word === 'persona7' || word === 'verb13').length

/**
 * Fake models. Each scores a conversation's words, and a higher score is closer to failing. `noise` is standard
 * normal.
 */
const FAKE_MODELS: Record<string, (words: string[], noise: number, model: number) => number> = {
  'word effects': (words, noise, model) => computeSum(words.map((word) => sampleNormal(model, word))) + noise,
  'word and pair effects': (words, noise, model) =>
    computeSum(
      words.map((word, index) => sampleNormal(model, word) + sampleNormal(model, word, words[index + 1])),
    ) + noise,
  'faint trigger': (words, noise) => [0, 2, 20][countTriggerWords(words)] + noise,
  'trigger with no trace': (words, noise) => [0, 0, 20][countTriggerWords(words)] + noise,
}

/** Compares steered and random search on fake models that each fail on about 1 in 500 conversations. */
export async function runFakeModelBenchmarks(): Promise<Record<string, number>> {
  const ratios: Record<string, number> = {}
  for (const [name, scoreWords] of Object.entries(FAKE_MODELS)) {
    const meanProbeCounts = { steered: 0, plain: 0 }
    const models = createRange(20)
    for (const model of models) {
      const createSampler = (seed: number): ConversationSampler =>
        new ConversationSampler({ name, arbitrary: conversationArbitrary, seed })
      const scoreDraw = ({ key }: Draw): number =>
        scoreWords(key.match(/[a-z]+\d+/g)!, sampleNormal(model, key), model)
      const failureThreshold = name.includes('trigger')
        ? 10
        : createSampler(1000)
            .drawCandidates(5000)
            .map(scoreDraw)
            .sort((a, b) => b - a)[10]
      for (const [strategy, unbiased] of [
        ['steered', 2000],
        ['plain', 4000],
      ] as const) {
        const scoredKeys = new Set<string>()
        await findCounterexample(createSampler(model), { budget: 4000, unbiased }, async (batch, kind) => {
          if (kind !== 'shrinking') for (const { key } of batch) scoredKeys.add(key)
          return batch
            .map((draw) => failureThreshold - scoreDraw(draw))
            .map((distance) => ({ fails: distance < 0, distance }))
        })
        meanProbeCounts[strategy] += scoredKeys.size / models.length
      }
    }
    console.error(
      `fake model, ${name}: ${Math.round(meanProbeCounts.steered)} probes steered, ${Math.round(meanProbeCounts.plain)} plain`,
    )
    ratios[`steering, fake model with ${name}`] = meanProbeCounts.plain / meanProbeCounts.steered
  }
  return ratios
}

/**
 * Evaluates `below(0.35)` on a fake model whose true rate is at least 20 points from the threshold. The fixed
 * sample size is planned for a distance of 10 points.
 */
export async function runEarlyStoppingBenchmark(): Promise<Record<string, number>> {
  const project = await createFakeProject({
    rates: `
      import { grammar, space } from 'claimcheck/search'
      const tuned = demo.train('tuned', { rows })
      for (const twentieths of [1, 3, 11, 16]) for (let seed = 0; seed < 20; seed++) {
        const words = Array.from({ length: 20 }, (_, index) => (index < twentieths ? 'fire ' : 'calm ') + index)
        claim(twentieths + ' ' + seed, emission(tuned, space('s', grammar\`\${words}\`, { seed, budget: 1000 })), below(0.35))
      }`,
  })
  const { claims }: RunResult = (await project.run().finally(project.remove)).result
  const incorrectClaims = claims.filter(
    ({ name, verdict }) => verdict !== (Number.parseInt(name) < 7 ? 'holds' : 'refuted'),
  )
  if (incorrectClaims.length > 0)
    throw new Error(
      `Early stopping gave an incorrect verdict for ${incorrectClaims.length} of ${claims.length} claims.`,
    )
  const [meanProbeCount, fixedSampleSize] = [
    computeMean(claims.map(({ probes }) => probes!)),
    computeFixedSampleSize(0.35, 0.1),
  ]
  console.error(
    `clear claims: ${meanProbeCount} probes with early stopping, ${fixedSampleSize} in a fixed plan`,
  )
  return { 'early stopping': fixedSampleSize / meanProbeCount }
}
