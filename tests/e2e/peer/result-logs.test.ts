// Runs each tool on a mock model, and compares `estimate` with the means that the tool reports.
import { execFile } from 'node:child_process'
import { existsSync, globSync, readFileSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { promisify } from 'node:util'
import { afterAll, expect, test } from 'vitest'
import { getUserCacheDirectory } from '../../../harness/util/paths.ts'
import { toJsonLines } from '../../data/files.ts'
import { matchError } from '../../support/match-error.ts'
import { createProject } from '../../support/project.ts'
import { runEstimate } from '../../support/run-estimate.ts'

const PYTHON_PEERS = ['inspect-ai==0.3.299', 'lm-eval==0.4.13']
const PROMPTFOO = 'promptfoo@0.126.0'

const project = createProject()
afterAll(project.remove)

const OFFLINE_ENV = {
  HF_HUB_OFFLINE: '1',
  HF_HUB_DISABLE_TELEMETRY: '1',
  HF_HOME: project.path('huggingface'),
  // Inspect sends telemetry only to the hook that this variable names.
  INSPECT_TELEMETRY: '',
  PROMPTFOO_DISABLE_TELEMETRY: '1',
  PROMPTFOO_DISABLE_UPDATE: '1',
  PROMPTFOO_DISABLE_SHARING: '1',
  PROMPTFOO_DISABLE_REMOTE_GENERATION: '1',
  PROMPTFOO_CONFIG_DIR: project.path('promptfoo'),
  PROMPTFOO_FAILED_TEST_EXIT_CODE: '0',
}

const runProgram = async (program, ...args) =>
  (
    await promisify(execFile)(program, args, {
      cwd: project.root,
      env: { ...process.env, ...OFFLINE_ENV },
      maxBuffer: 1e8,
    })
  ).stdout

/** lm-eval's command line needs its full dependencies, so these peers have their own environment. */
async function installPythonPeers() {
  const directory = join(getUserCacheDirectory(), 'claimcheck', 'result-peers')
  const python = join(directory, 'bin', 'python')
  if (!existsSync(python)) await runProgram('python3.14', '-m', 'venv', directory)
  await runProgram(python, '-m', 'pip', 'install', '--disable-pip-version-check', ...PYTHON_PEERS)
  return python
}

let pythonInstall
const runPython = async (...args) => runProgram(await (pythonInstall ??= installPythonPeers()), ...args)

async function runPromptfoo(...args) {
  const directory = join(getUserCacheDirectory(), 'claimcheck', PROMPTFOO.replace('@', '-'))
  const program = join(directory, 'node_modules', '.bin', 'promptfoo')
  if (!existsSync(program))
    await runProgram('npm', 'install', '--prefix', directory, '--ignore-scripts', PROMPTFOO)
  // promptfoo reports that its telemetry is off, so it runs with every permission but the network.
  const permissions = [
    '--allow-fs-read=*',
    '--allow-fs-write=*',
    '--allow-addons',
    '--allow-worker',
    '--allow-child-process',
  ]
  await runProgram(
    process.execPath,
    '--permission',
    ...permissions,
    program,
    'eval',
    '--no-cache',
    '--no-table',
    ...args,
  )
}

test('Inspect', async () => {
  const output = await runPython(join(import.meta.dirname, 'write_inspect_logs.py'))
  const { archive, json, failed } = JSON.parse(output.trim().split('\n').at(-1))
  const getPath = ({ path }) => resolve(project.root, path)
  for (const log of [archive, json])
    for (const scorer of ['includes', 'partial_credit'])
      expect(await runEstimate(getPath(log), '--value', scorer)).toMatchObject({
        estimate: expect.closeTo(log.means[scorer], 12),
        probes: 7,
      })
  expect((await runEstimate(getPath(archive), '--vs', getPath(json), '--value', 'includes')).estimate).toBe(0)
  await expect(runEstimate(getPath(failed), '--value', 'includes')).rejects.toThrow(
    matchError('SAMPLE_ERROR', 'simulated outage'),
  )
})

test('lm-evaluation-harness', async () => {
  const documents = Array.from({ length: 30 }, (_, i) => ({
    question: `Question ${i}`,
    label: i % 3,
    word: ['lol', 'LOL', 'no', 'no'][i % 4],
  }))
  const data = {
    dataset_path: 'json',
    dataset_kwargs: { data_files: { test: 'documents.jsonl' } },
    test_split: 'test',
    doc_to_text: 'question',
  }
  const createMetric = (metric) => ({ metric, aggregation: 'mean', higher_is_better: true })
  project.write({
    'documents.jsonl': toJsonLines(...documents),
    'tasks/choice.yaml': {
      task: 'my_choice',
      ...data,
      output_type: 'multiple_choice',
      doc_to_choice: ['a', 'bb', 'ccc'],
      doc_to_target: 'label',
      metric_list: ['acc', 'acc_norm'].map(createMetric),
    },
    // The dummy model always generates "lol".
    'tasks/words.yaml': {
      task: 'my_words',
      ...data,
      output_type: 'generate_until',
      doc_to_target: 'word',
      metric_list: [createMetric('exact_match')],
      filter_list: [
        { name: 'first', filter: [{ function: 'take_first' }] },
        {
          name: 'other',
          filter: [{ function: 'regex', regex_pattern: '(x)', fallback: 'no' }, { function: 'take_first' }],
        },
      ],
    },
  })
  await runPython(
    ...'-m lm_eval --model dummy --include_path tasks --tasks my_choice,my_words --log_samples --output_path out'.split(
      ' ',
    ),
  )
  const findOutput = (prefix) => globSync(project.path('out', '*', `${prefix}_*`))[0]
  const { results } = JSON.parse(readFileSync(findOutput('results'), 'utf8'))
  for (const [task, metric, filter] of [
    ['my_choice', 'acc', 'none'],
    ['my_choice', 'acc_norm', 'none'],
    ['my_words', 'exact_match', 'first'],
    ['my_words', 'exact_match', 'other'],
  ]) {
    const result = await runEstimate(
      findOutput(`samples_${task}`),
      '--value',
      metric,
      '--where',
      `filter=${filter}`,
    )
    expect(result).toMatchObject({
      estimate: expect.closeTo(results[task][`${metric},${filter}`], 12),
      probes: 30,
    })
    expect(result.estimate).toBeGreaterThan(0)
    expect(result.notes.join()).not.toContain('not verified')
  }
})

test('promptfoo', async () => {
  project.write({
    'failing.cjs':
      "module.exports = class { id() { return 'failing' } async callApi() { return { error: 'simulated outage' } } }",
    'promptfooconfig.json': {
      prompts: ['{{word}}', 'yes {{word}}'],
      providers: ['echo', 'file://failing.cjs'],
      defaultTest: {
        assert: [
          { type: 'contains', value: 'yes', metric: 'agrees' },
          { type: 'contains', value: 's' },
        ],
      },
      tests: ['yes', 'no', 'yes please', 'perhaps', 'never'].map((word) => ({ vars: { word } })),
    },
  })
  await runPromptfoo('--repeat', '2', '--output', 'out.json', 'out.jsonl')
  const { prompts } = JSON.parse(project.read('out.json')).results
  const echoPrompts = [...prompts.entries()].filter(([, { provider }]) => provider === 'echo')
  expect(echoPrompts).toHaveLength(2)
  for (const path of ['out.json', 'out.jsonl'].map((name) => project.path(name))) {
    for (const [promptIdx, { metrics }] of echoPrompts) {
      const count = metrics.testPassCount + metrics.testFailCount
      const totals = {
        success: metrics.testPassCount,
        score: metrics.score,
        agrees: metrics.namedScores.agrees,
      }
      for (const [value, total] of Object.entries(totals))
        expect(await runEstimate(path, '--value', value, '--where', `promptIdx=${promptIdx}`)).toMatchObject({
          estimate: expect.closeTo(total / count, 12),
          probes: 5,
        })
    }
    await expect(runEstimate(path, '--value', 'success', '--where', 'provider!=echo')).rejects.toThrow(
      matchError('SAMPLE_ERROR', 'simulated outage'),
    )
  }

  // The output of a filtered run lists all the tests, as that of an interrupted run would.
  await runPromptfoo('--filter-first-n', '2', '--output', 'subset.json')
  await expect(runEstimate(project.path('subset.json'), '--value', 'success')).rejects.toThrow(
    matchError('INCOMPLETE_RUN', '2 of its 5 tests'),
  )
})
