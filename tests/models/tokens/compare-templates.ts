// Compares claimcheck's prompts with transformers' for every *.jinja file in the given directories.
// Usage: node tests/models/tokens/compare-templates.ts DIRECTORY...
// Prints each rejection and difference, then the counts. Exits 1 if a prompt differs.
import { globSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import { ClaimcheckError } from '../../../harness/util/errors.ts'
import { applyTemplates } from './apply-templates.ts'
import { assistant, createByteTokenizer, loadByteChat, MARKER, system, user } from './byte-model.ts'

const MULTI_TURN = [
  user('Name a colour.'),
  assistant('Teal.'),
  user('Another?'),
  assistant('Red.'),
  user('More?'),
]
const CONVERSATIONS = {
  'single turn': [user('Why is the sky blue?')],
  system: [system('Be brief.'), user('Why is the sky blue?')],
  'multi-turn': MULTI_TURN,
  'system, multi-turn': [system('Be brief.'), ...MULTI_TURN],
  'earlier reasoning': MULTI_TURN.with(1, assistant('<think>\nAny 🎨 will do.\n</think>\n\nTeal.')),
  'unusual text': [
    system(' "é" <b> & \\n\n'),
    user('\ufeff 日本語 {{ x }}\r\n\x1f'),
    assistant('\n it’s 👩‍👧 \x85'),
    user('\x1c?\u00a0'),
  ],
}

/** Returns the value of `run`, or the message of the `ClaimcheckError` that it throws. */
async function catchRejection(run) {
  try {
    return { value: await run() }
  } catch (error) {
    if (!(error instanceof ClaimcheckError)) throw error
    return { rejection: error.message }
  }
}

/** Returns one job for the default mode, and one with thinking enabled if the template has a switch. */
async function createJobs(path) {
  const template = readFileSync(path, 'utf8')
  const special = template.match(MARKER) ?? []
  const createJob = async (mode, variables) => {
    const { value: chat, rejection } = await catchRejection(() =>
      loadByteChat(template, { special, variables }),
    )
    const options = { ...(chat?.template.variables ?? variables), add_generation_prompt: true }
    const calls = Object.values(CONVERSATIONS).map((messages) => ({ messages, options }))
    return { path, mode, chat, rejection, template, tokenizer: createByteTokenizer(special), calls }
  }
  const job = await createJob('default', {})
  const [thinkingSwitch] = Object.keys(job.chat?.template.variables ?? {})
  return thinkingSwitch ? [job, await createJob('thinking', { [thinkingSwitch]: true })] : [job]
}

async function comparePrompt({ chat, rejection }, messages, expected) {
  const actual = chat ? await catchRejection(() => chat.encodePrompt(messages)) : { rejection }
  if (actual.rejection) return [expected.error ? 'both reject' : 'claimcheck rejects', actual.rejection]
  if (isDeepStrictEqual(actual.value, expected.input_ids)) return ['equal']
  const texts = [chat.decode(actual.value), expected.error ?? chat.decode(expected.input_ids)]
  return ['different', JSON.stringify(texts)]
}

const paths = process.argv.slice(2).flatMap((directory) => globSync(join(directory, '*.jinja')).sort())
if (paths.length === 0) {
  console.error('Usage: node tests/models/tokens/compare-templates.ts DIRECTORY... (with *.jinja files)')
  process.exit(2)
}
const jobs = (await Promise.all(paths.map(createJobs))).flat()
const references = await applyTemplates(
  jobs.map(({ template, tokenizer, calls }) => ({ template, tokenizer, calls })),
)
const counts = {}
const unequalPaths = new Set()
for (const [jobIndex, job] of jobs.entries()) {
  counts[job.mode] ??= { templates: 0, equal: 0, 'both reject': 0, 'claimcheck rejects': 0, different: 0 }
  counts[job.mode].templates++
  const details = new Set()
  for (const [index, [name, messages]] of Object.entries(CONVERSATIONS).entries()) {
    const [outcome, detail] = await comparePrompt(job, messages, references[jobIndex][index])
    counts[job.mode][outcome]++
    if (outcome === 'different') process.exitCode = 1
    if (outcome === 'equal' || details.has(detail)) continue
    details.add(detail)
    unequalPaths.add(job.path)
    console.log(`${job.path} (${job.mode}, ${name}): ${outcome}: ${detail}`)
  }
}
console.table(counts)
console.log(
  `${paths.length - unequalPaths.size} of ${paths.length} templates give equal ids for every prompt.`,
)
