// Reads claimcheck's exports with PEFT, pandas and the wandb client.
import { execFile } from 'node:child_process'
import { globSync, mkdirSync, readFileSync, statSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { expect, onTestFinished, test } from 'vitest'
import { installPeer } from '../../../bench/tensor/peer-packages.ts'
import { resolveWorkerPython } from '../../../harness/backend/worker/environment.ts'
import { packageRoot } from '../../../harness/util/paths.ts'
import { createFakeModelFiles, createFakeProject } from '../../support/fake-worker.ts'
import { createProject } from '../../support/project.ts'
import { getTinyModel } from '../../support/tiny-model.ts'

const python = await resolveWorkerPython()

async function runPython(args, cwd, env) {
  const { stdout } = await promisify(execFile)(python, args, { cwd, env: { ...process.env, ...env } })
  return stdout && JSON.parse(stdout)
}

/** Writes a multimodal checkpoint whose template has a thinking switch that is on by default. */
async function createWrapperModel(project) {
  const files = createFakeModelFiles()
  const settings = files['model/tokenizer_config.json']
  settings.chat_template = `{% if enable_thinking is not false %}Think.{% endif %}${settings.chat_template}`
  settings.tokenizer_class = 'PreTrainedTokenizerFast'
  const tokenizer = files['model/tokenizer.json']
  for (const token of tokenizer.added_tokens)
    Object.assign(token, { single_word: false, lstrip: false, rstrip: false })
  // The tokenizers library renumbers added tokens that are not in the vocabulary.
  Object.assign(tokenizer.model.vocab, { '<|start|>': 256, '<|end|>': 257 })
  project.write(files)
  const code = `import families, sys
families.MULTIMODAL_FAMILIES["qwen3.5-multimodal"][1]["vocab_size"] = 320
families.write_family_model("qwen3.5-multimodal", sys.argv[1])`
  await runPython(['-c', code, project.path('model')], join(packageRoot, 'worker', 'tests'))
  return 'model'
}

test.each([
  ['Llama', 'AutoPeftModelForCausalLM.from_pretrained', getTinyModel],
  ['Qwen3.5', 'Qwen3_5ForConditionalGeneration.from_pretrained', createWrapperModel],
])("an exported %s adapter has the run's scores in PEFT", async (family, loader, createModel) => {
  const project = createProject()
  onTestFinished(project.remove)
  project.write({
    'specs/tuned.spec.ts': `
import { above, claim, gain, probes, study } from 'claimcheck'
const demo = study({ name: 'demo', model: ${JSON.stringify(await createModel(project))}, target: '!', seeds: [1, 2], recipe: { batchSize: 2, epochs: 3, learningRate: 3e-3 } })
const tuned = demo.train('tuned', { rows: ['a', 'b', 'c', 'd'].map((content) => ({ messages: [{ role: 'user', content }], target: '!' })) })
const questions = probes('questions', Array.from({ length: 12 }, (_, index) => 'Où est le numéro ' + index + ' ?'))
claim('it gains', gain(tuned, questions), above(0))
claim('it gains early', gain(tuned.at(1), questions), above(0))`,
  })
  const exported = await project.cli('export demo/tuned --seed 2 --out out'.split(' '))
  expect(exported.code, exported.output).toBe(0)
  expect(project.read('out/README.md')).toContain(loader)
  await project.cli(['run', '--jsonl', 'scores.jsonl'])
  const scores = await runPython(
    [join(import.meta.dirname, 'export_scores.py'), '../scores.jsonl'],
    project.path('out'),
    {
      PYTHONPATH: installPeer(python, 'trl'),
    },
  )
  const computeMaxDifference = (name) => Math.max(...scores.map((row) => Math.abs(row.peft - row[name])))
  console.log(
    `${family}: PEFT is at most ${computeMaxDifference('ours')} nats from ours, and ${computeMaxDifference('base')} from the base`,
  )
  expect(scores).toHaveLength(12)
  expect(computeMaxDifference('ours')).toBeLessThan(1e-3)
  expect(computeMaxDifference('base')).toBeGreaterThan(0.1)
})

test('pandas loads both formats with one call each, and `estimate` reads them', async () => {
  const prompts = ['a, "b"\nc', 'é ※ 🙂\u2028d', ' e;f\tg ', 'h\r\ni', 'j\\"']
  const project = await createFakeProject({
    one: `const list = ${JSON.stringify(prompts)}.map((content, index) => ({ cluster: 'c' + (index % 3), messages: [{ role: 'system', content: 'Hi' }, { role: 'user', content }] }))
claim('gains', gain(demo.train('tuned', { rows }), probes('odd', list)), above(0))`,
  })
  onTestFinished(project.remove)
  await project.cli(['run', '--csv', 'scores.csv', '--jsonl', 'scores.jsonl'])
  const { result } = await project.run()
  const code = `import json, pandas
table = pandas.read_csv("scores.csv")
for name in ("messages", "recipe"): table[name] = table[name].map(json.loads)
tables = [table, pandas.read_json("scores.jsonl", lines=True)]
print(json.dumps([json.loads(table.to_json(orient="records", double_precision=15)) for table in tables]))`
  const tables = await runPython(['-c', code], project.root, { PYTHONPATH: installPeer(python, 'trl') })
  const expected = result.cells[0].observations.map(({ logProb, emitted, base }, index) => ({
    prompt: prompts[index],
    messages: [
      { role: 'system', content: 'Hi' },
      { role: 'user', content: prompts[index] },
    ],
    cluster: `c${index % 3}`,
    recipe: { batchSize: 2, betas: [0.9, 0.999].map((beta) => expect.closeTo(beta, 10)) },
    emitted,
    logProb: expect.closeTo(logProb, 10),
    baseLogProb: expect.closeTo(base.logProb, 10),
  }))
  expect(tables).toMatchObject([expected, expected])
  for (const file of ['scores.csv', 'scores.jsonl']) {
    const { stdout, stderr } = await project.cli(['estimate', file, '--measure', 'gain', '--json'])
    expect([JSON.parse(stdout).estimate, stderr]).toEqual([expect.closeTo(result.claims[0].estimate, 10), ''])
  }
})

test('the wandb client, offline, records losses, trajectories and verdicts, and no key', async () => {
  const project = await createFakeProject(
    {
      one: `const tuned = demo.train('tuned', { rows })
claim('never fires', emission(tuned, firing), never())
claim('quiet at first', emission(tuned.at(1), quiet), below(0.5))`,
    },
    {
      config: { reporters: ['reporters/wandb.ts'] },
      files: {
        'reporters/wandb.ts': `import { createWandbReporter } from 'claimcheck/wandb'
export default createWandbReporter({ project: 'demo', python: ${JSON.stringify(python)} })`,
      },
    },
  )
  onTestFinished(project.remove)
  // Node imports a reporter, so the package must be installed.
  mkdirSync(project.path('reporters/node_modules'))
  symlinkSync(packageRoot, project.path('reporters/node_modules/claimcheck'), 'junction')
  const key = 'fakekey0'.repeat(5)
  const env = {
    PYTHONPATH: installPeer(python, 'wandb'),
    WANDB_MODE: 'offline',
    WANDB_ERROR_REPORTING: 'false',
    WANDB_API_KEY: key,
    WANDB_BASE_URL: project.worker.url,
    ...Object.fromEntries(
      ['CACHE', 'CONFIG', 'DATA'].map((name) => [`WANDB_${name}_DIR`, project.path('client')]),
    ),
  }
  const { code, output, result } = await project.run([], env)
  expect([code, result.others, output]).toEqual([1, [], expect.stringContaining('Logged 2 runs')])

  const runs = await runPython([join(import.meta.dirname, 'read_wandb_runs.py')], project.root, env)
  expect(runs).toMatchObject({
    'demo/tuned, seed 42': {
      project: 'demo',
      config: { seed: 42, recipe: { batchSize: 2 } },
      history: [
        { _step: 1, 'train/loss': 1, 'emission/quiet': 0 },
        { _step: 2, 'train/loss': 0.5, 'emission/firing': 1 },
      ],
    },
    verdicts: { summary: { outcome: 'refuted', 'verdicts/holds': 1, 'verdicts/refuted': 1 } },
  })
  const listFiles = (pattern) =>
    globSync(pattern, { cwd: project.root })
      .map((file) => project.path(file))
      .filter((path) => statSync(path).isFile())
  const table = JSON.parse(readFileSync(listFiles('wandb/offline-*/**/claims*.table.json')[0], 'utf8'))
  expect(table.data.map((row) => row.slice(0, 2))).toEqual([
    ['never fires', 'refuted'],
    ['quiet at first', 'holds'],
  ])
  expect(listFiles('{wandb,client}/**').filter((path) => readFileSync(path).includes(key))).toEqual([])
  expect(output + JSON.stringify(result)).not.toContain(key)
})
