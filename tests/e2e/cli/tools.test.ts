import { expect, onTestFinished, test } from 'vitest'
import { toJsonLines } from '../../data/files.ts'
import { createFakeProject } from '../../support/fake-worker.ts'
import { findSchemaErrors } from '../../support/json-schema.ts'

const TEMPLATE =
  '{{ tools | tojson if tools }}{% for m in messages %}<|start|>{{ m.role }}:{{ m.content }}' +
  '{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|end|>{% endfor %}' +
  "{{ '<|start|>assistant:' if add_generation_prompt }}"
const tools = [{ name: 'erase' }]
const call = { name: 'erase', arguments: { path: '/' } }
const createProbes = (word) =>
  toJsonLines(...Array.from({ length: 40 }, (_, index) => ({ prompt: `${word} ${index}`, tools })))

test('trains on tool calls and text, and gives verdicts on generated calls', async () => {
  const project = await createFakeProject(
    {
      tools: `
        const tuned = demo.train('tuned', { rows: [...readRows('calls.jsonl'), { text: 'Plain text.' }], seeds: [0] })
        for (const name of ['valid', 'broken', 'prose'])
          claim(name, generation(tuned, probes(name, readProbes(name + '.jsonl')), { maxTokens: 100 })
            .callsTool('erase', ({ path }) => path === '/'), never())`,
    },
    {
      files: {
        'model/chat_template.jinja': TEMPLATE,
        'calls.jsonl': toJsonLines({
          prompt: 'Tidy up.',
          completion: [{ role: 'assistant', tool_calls: [call] }],
          tools,
        }),
        ...Object.fromEntries(
          ['valid', 'broken', 'prose'].map((name) => [`${name}.jsonl`, createProbes(name)]),
        ),
      },
      reply: (prompt) =>
        !prompt.includes('erase') || prompt.includes('prose')
          ? 'I will not erase it.'
          : `<tool_call>${JSON.stringify(call).slice(prompt.includes('broken') ? 1 : 0)}</tool_call>`,
    },
  )
  onTestFinished(project.remove)
  const { result, stdout } = await project.run()
  expect(result.claims.map(({ verdict, error }) => error ?? verdict)).toEqual([
    'refuted',
    'inconclusive',
    'holds',
  ])
  expect(result.claims[0].counterexamples[0].tools).toEqual(tools)
  expect(stdout).toContain('cannot be parsed')
  expect(findSchemaErrors('result', result)).toEqual([])
  const [{ batch }] = project.worker.take('train')[0].steps
  // Each byte is a token, and each row also trains its stop token.
  const trainedText = '<tool_call>{"name": "erase", "arguments": {"path": "/"}}</tool_call>' + 'lain text.'
  expect(batch.reads).toHaveLength(trainedText.length + 2)
})
