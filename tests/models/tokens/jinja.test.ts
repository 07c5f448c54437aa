import { beforeAll, expect, test } from 'vitest'
import { applyTemplates } from './apply-templates.ts'
import { assistant, createByteTokenizer, loadByteChat, system, user } from './byte-model.ts'
import { BASIC } from './templates.ts'
import { matchError } from '../../support/match-error.ts'

/** Constructs on which a JavaScript or Rust implementation of Jinja differs from Python's. */
const CONSTRUCTS = {
  'a set inside a loop lasts one iteration':
    "{% set note = '-' %}{% for m in messages %}{% if loop.first %}{% set note = m.role %}{% endif %}{{ note }}{% endfor %}{{ note }}",
  'strip removes Python white space':
    '{% for m in messages %}[{{ m.content.strip() }}|{{ m.content.lstrip() }}|{{ m.content.rstrip( ) }}|{{ m.content | trim }}]{% endfor %}',
  'strip takes characters': "{{ 'xyaxy'.strip('yx') }}{{ '\\n a\\n'.lstrip('\\n') }}{{ '--a-' | trim('-') }}",
  'trim converts its value': '{{ none | trim }}{{ 12 | trim }}{{ missing | trim }}',
  'text that looks like code is not rewritten':
    "a.strip() {{ 'b.strip() }} {% generation %}' }}{# it's #}{% raw %}{{ c.strip() }}{% endraw %}",
  'type tests':
    '{% for v in [none, "a", [], {}, 1, missing] %}{{ v is iterable }}{{ v is sequence }}{{ v is mapping }}{{ v is string }}{% endfor %}',
  'tools and documents are none': '{{ tools is defined }}{{ tools is none }}{{ documents }}',
  'tojson is json.dumps':
    `{% set v = {'b': "<é'\\n", 'a': [1, none, {}], 'c': 0.5} %}{{ v | tojson }}{{ v | tojson(indent=2, sort_keys=true) }}` +
    "{{ v | tojson(ensure_ascii=true, separators=(',', ':')) }}",
  'values print as in Python': "{{ [none, true, 'a', 1.0] }}{{ {'a': false} }}",
  'integer keys and format': "{{ {0: 'a', 512: 'b'}[512] }}{{ '<{}>'.format(3) }}",
  'strings are indexed by code point':
    "{{ '😀ab' | length }}{{ '😀ab'[1:] }}{{ '😀ab'.find('b') }}{% for c in '😀a' %}{{ c }},{% endfor %}",
  'the generation tag':
    'a\n  {% generation %}\n b{% endgeneration %}\n{%- generation -%} c {%- endgeneration -%} d',
  'line endings and block white space': 'a\r\n  {% if true %}\r\n b\r{%+ endif %}\n',
  'the date': "{{ strftime_now('%d %b %Y, %A %H:%M %%') }}",
}
const TURNS = [user('\x1f\ufeff a \x85\x1c'), assistant(' b\n'), user('c')]

const MASKED_TEMPLATE =
  "{% for m in messages %}{{ '<' ~ m.role ~ '>' }}{% if m.role == 'assistant' %}{% generation %}{{ m.content | trim }}</s>" +
  "{% endgeneration %}{% else %}{{ m.content }}</s>{% endif %}{% endfor %}{{ '<assistant>' if add_generation_prompt }}"
const ROW = [system('s'), ...TURNS, assistant('d e'), assistant('f')]
const TOOL_LOOP = `{% for tool in tools %}{% endfor %}${BASIC}`
const expected = new Map()

beforeAll(async () => {
  const promptCall = { messages: TURNS, options: { add_generation_prompt: true } }
  const jobs = [
    ...[...Object.values(CONSTRUCTS).map((source) => source + BASIC), TOOL_LOOP].map((template) => [
      template,
      promptCall,
    ]),
    [MASKED_TEMPLATE, { messages: ROW, options: { return_assistant_tokens_mask: true } }],
  ].map(([template, call]) => ({ template, tokenizer: createByteTokenizer(), calls: [call] }))
  for (const [index, [result]] of (await applyTemplates(jobs)).entries())
    expected.set(jobs[index].template, result)
}, 900_000)

test.each(Object.entries(CONSTRUCTS))('as in transformers: %s', async (_, source) => {
  const chat = await loadByteChat(source + BASIC)
  const { input_ids: ids, error } = expected.get(source + BASIC)
  expect(chat.decode(chat.encodePrompt(TURNS))).toBe(error ?? chat.decode(ids))
})

test('a loop over absent tools is an error, as in transformers', async () => {
  expect(expected.get(TOOL_LOOP).error).toMatch(/not iterable/)
  await expect(loadByteChat(TOOL_LOOP)).rejects.toThrow(
    matchError('TEMPLATE_RENDER_FAILED', 'tools or documents'),
  )
})

test.each([
  ["{{ 'a b'.rsplit(' ') }}", matchError('TEMPLATE_RENDER_FAILED', 'rsplit')],
  ["{{ strftime_now('%j') }}", matchError('TEMPLATE_RENDER_FAILED', '%j')],
])('the unsupported %s is an error that names it', async (source, expectedError) => {
  await expect(loadByteChat(source + BASIC)).rejects.toThrow(expectedError)
})

test("a multi-turn row has transformers' ids and assistant mask", async () => {
  const { input_ids: tokens, assistant_masks: mask } = expected.get(MASKED_TEMPLATE)
  const chat = await loadByteChat(MASKED_TEMPLATE)
  expect(chat.encodeConversation(ROW, 'assistant', 'token')).toEqual([
    { tokens, lossAt: [...mask.keys()].filter((index) => mask[index]) },
  ])
})
