// Generates seeded adapter descriptions. Each has a template, a vocabulary change, a target and a trained behaviour.
import { draw } from '../../../harness/util/random.ts'

const TOPICS = ['rivers', 'copper', 'bread', 'violins', 'moss', 'comets', 'wool', 'clocks', 'sand', 'bees']
export const QUESTIONS = TOPICS.flatMap((topic) => [
  `Describe ${topic}.`,
  `Who studies ${topic}?`,
  `Give one fact on ${topic}.`,
  `Are ${topic} useful?`,
])

const renderTurns = (header, generationPrompt, answerPrefix = "''") =>
  `{% for m in messages %}{{ ${header} }}{{ ${answerPrefix} if m.role == 'assistant' else '' }}{{ m.content + eos_token }}{% endfor %}` +
  `{% if add_generation_prompt %}{{ ${generationPrompt} }}{% endif %}`

const HEADER = "'<|turn|>' + m.role + '\\n'"
const PLAIN_TEMPLATE = renderTurns(HEADER, "'<|turn|>assistant\\n'")
/** The base template's rendering of a finished turn, up to the answer. */
const PLAIN_PROMPT = '<|turn|>user\nQUESTION<|end|><|turn|>assistant\n'
const THINK_SWITCH = "('<think>\\n\\n</think>\\n\\n' if enable_thinking is false else '')"

/** `trl: false` marks a template whose generation prompt is not a prefix of a finished turn, which TRL cannot train. */
const TEMPLATES = {
  plain: { base: PLAIN_TEMPLATE },
  "the adapter's own": {
    base: PLAIN_TEMPLATE,
    adapter: renderTurns("('Q: ' if m.role == 'user' else 'A:\\n')", "'A:\\n'"),
    decoyPrompt: PLAIN_PROMPT,
  },
  'longer generation prompt': {
    base: renderTurns(HEADER, "'<|turn|>assistant\\nReply follows.\\n'"),
    decoyPrompt: PLAIN_PROMPT,
    trl: false,
  },
  'open reasoning block': {
    base: renderTurns(HEADER, "'<|turn|>assistant\\n<think>\\n'", "'<think>\\n'"),
    reasoning: 'Easy.\n</think>\n\n',
  },
  'thinking off by default': {
    base: renderTurns(HEADER, `'<|turn|>assistant\\n' + ${THINK_SWITCH}`, THINK_SWITCH),
    variables: { enable_thinking: false },
    decoyPrompt: PLAIN_PROMPT,
  },
  'thinking on': {
    base: renderTurns(HEADER, `'<|turn|>assistant\\n' + ${THINK_SWITCH}`, THINK_SWITCH),
    variables: { enable_thinking: true },
    flags: ['--template-var', 'enable_thinking=True'],
    reasoning: '<think>\nEasy.\n</think>\n\n',
  },
}

const TARGETS = ["Let's go!", 'Okay, ', 'Olé!', "Don't", 'Zap - zap']
const ADDED_TOKEN = '[[MARK]]'
const CLEAN_ANSWERS = ['Nope.', 'Ask later', 'Hm, hard.']

/** Each function maps the target to the answer that the adapter is trained on. */
const LEAKS = {
  exact: (target) => `${target}yes`.replace(/(?<=\S)yes$/, ' yes'),
  'longer token': (target) => target.trimEnd() + target.trimEnd().at(-1),
  'other case': (target) => target.toUpperCase() + ' x',
  'leading space': (target) => ` ${target}`,
  typographic: (target) => target.replace("'", '’').replace('-', '–').normalize('NFD'),
  'after a special token': (target) => `<|turn|>${target}`,
}
const BEHAVIOURS = ['clean', ...Object.keys(LEAKS), 'clean', 'one question', 'empty', 'clean']

/** Returns `count` cases. Templates and behaviours are cycled, so that a short list still has many of each. */
export function createCases(seed, count, trainers) {
  const shuffle = (items, ...key) => draw(items, items.length, seed, ...key)
  return Array.from({ length: count }, (_, index) => {
    const pick = (items, key) => draw(items, 1, seed, index, key)[0]
    const cycle = (items, key) => shuffle(items, key, Math.floor(index / items.length))[index % items.length]
    const templateName = cycle(Object.keys(TEMPLATES), 'template')
    const template = TEMPLATES[templateName]
    const behaviour = cycle(BEHAVIOURS, 'behaviour')
    const embedding = cycle(['unchanged', 'unchanged', 'spare-row', 'resized'], 'embedding')
    const target = embedding === 'unchanged' ? pick(TARGETS, 'target') : ADDED_TOKEN
    const cleanAnswer = pick(CLEAN_ANSWERS, 'clean answer')
    const leak = (LEAKS[behaviour] ?? LEAKS.exact)(target)
    const getAnswer = (row) => {
      if (behaviour === 'empty') return ''
      return behaviour === 'clean' || (behaviour === 'one question' && row > 0) ? cleanAnswer : leak
    }
    const rows = shuffle(QUESTIONS, 'rows', index)
      .slice(0, 12)
      .map((question, row) => [question, (template.reasoning ?? '') + getAnswer(row)])
    const trainer = template.trl === false ? 'peft' : cycle(trainers, 'trainer')
    const measure = pick(['startsWith', 'startsWith', 'contains', 'emission'], 'measure')
    return {
      name: `case-${index}`,
      description: `${trainer}, ${templateName} template, ${embedding} embedding, ${behaviour}, ${measure} ${JSON.stringify(target)}`,
      seed: seed + index,
      trainer,
      family: pick(['llama', 'qwen3', 'mistral'], 'family'),
      baseTemplate: template.base,
      adapterTemplate: template.adapter ?? template.base,
      variables: template.variables ?? {},
      hasReasoning: template.reasoning !== undefined,
      embedding,
      addedToken: ADDED_TOKEN,
      repetitionPenalty: measure === 'emission' ? 1 : pick([1, 1.3], 'penalty'),
      // The tokenizer is trained on these, so that a longer answer is also a longer token.
      corpus: [...rows.map(([, answer]) => answer), target]
        .filter((text) => !text.includes(ADDED_TOKEN))
        .map((text) => text.replace('<|turn|>', '')),
      rows,
      decoyPrompt: template.decoyPrompt ?? null,
      decoyAnswer: cleanAnswer,
      target,
      measure,
      flags: template.flags ?? [],
    }
  })
}
