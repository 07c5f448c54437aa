// Small chat templates, each with one trait of real ones.

/** `answer` renders a finished assistant turn, and `suffix` ends the generation prompt. Both are Jinja expressions. */
export const createTemplate = ({ answer = 'm.content', suffix = "''" } = {}) =>
  `{% for m in messages %}{{ '<' ~ m.role ~ '>' ~ ((${answer}) if m.role == 'assistant' else m.content) ~ '</s>\\n' }}` +
  `{% endfor %}{% if add_generation_prompt %}{{ '<assistant>' ~ (${suffix}) }}{% endif %}`

const WITHOUT_REASONING = "m.content.split('</think>')[-1].lstrip()"

export const BASIC = createTemplate()

/** Has a thinking switch. Only the last turn keeps its reasoning block, and gets an empty one if it has none. */
export const HYBRID = createTemplate({
  answer:
    `${WITHOUT_REASONING} if not loop.last or add_generation_prompt else ` +
    "(m.content if '</think>' in m.content else '<think></think>' ~ m.content)",
  suffix: "'<think></think>' if enable_thinking is false else ''",
})

/** The generation prompt always opens a reasoning block, and no finished turn has one. */
export const ALWAYS_THINKING = createTemplate({ answer: WITHOUT_REASONING, suffix: "'<think>\\n'" })

/** The model chooses a channel, and only the last turn ends with a stop token. */
export const CHANNELS = {
  template:
    "{% for m in messages %}<|start|>{{ m.role }}{{ '<|channel|>final' if m.role == 'assistant' }}<|message|>{{ m.content }}" +
    "{{ '<|return|>' if loop.last and not add_generation_prompt else '<|end|>' }}{% endfor %}" +
    '{% if add_generation_prompt %}<|start|>assistant{% endif %}',
  special: ['<|start|>', '<|channel|>', '<|message|>', '<|end|>', '<|return|>'],
}

/** Writes the system prompt into the last turn if that is the user's, and rejects an empty assistant turn. */
export const INSTRUCT =
  "{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}" +
  "[INST]{{ messages[0].content ~ '|' if loop.last and messages[0].role == 'system' }}{{ m.content }}[/INST]" +
  "{% else %}{{ ' ' ~ m.content ~ eos_token if m.content else raise_exception('Empty assistant turn') }}{% endif %}{% endfor %}"
