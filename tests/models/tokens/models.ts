// Specifications of small models that reproduce traits of real ones. reference.py trains their tokenizers.

const createChatMlTemplate = (body, promptSuffix = '') =>
  `{% for m in messages %}<|im_start|>{{ m.role }}\n${body}<|im_end|>{{ '\\n' }}{% endfor %}` +
  `{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}${promptSuffix}{% endif %}`

export const SMALL_MODELS = {
  /** Trims content, prints the date, and has a BOS in both the template and the tokenizer. */
  headers: {
    kind: 'bytes',
    special: ['<|bos|>', '<|eos|>', '<|head|>', '<|/head|>', '<|eot|>'],
    config: { bos_token: '<|bos|>', eos_token: '<|eos|>' },
    addsBos: true,
    end: '<|eot|>',
    jinja: `{{- bos_token }}
{%- set today = strftime_now('%d %b %Y') if strftime_now is defined else 'unknown' %}
{%- if messages[0].role != 'system' %}<|head|>system<|/head|>

Today is {{ today }}.<|eot|>{% endif %}
{%- for m in messages %}
  {{- '<|head|>' + m.role + '<|/head|>\\n\\n' + m.content | trim + '<|eot|>' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|head|>assistant<|/head|>\\n\\n' }}{% endif %}`,
    // chat_template.jinja takes precedence over this.
    template: createChatMlTemplate('{{ m.content }}'),
  },
  /** Gives the last assistant turn a reasoning block, strips only newlines, normalises, and has named templates. */
  thinker: {
    kind: 'bytes',
    nfc: true,
    special: ['<|im_start|>', '<|im_end|>'],
    plain: ['<think>', '</think>'],
    config: { eos_token: '<|im_end|>' },
    end: '<|im_end|>',
    template: {
      tool_use: 'unused',
      default: createChatMlTemplate(
        `{% if m.role == 'assistant' and loop.last %}{{ '<think>\\n\\n</think>\\n\\n' + m.content.lstrip('\\n') }}` +
          `{% else %}{{ m.content }}{% endif %}`,
        `{% if enable_thinking is false %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}`,
      ),
    },
  },
  /** SentencePiece, with a space before the first text. The template pads the answer with spaces. */
  instruct: {
    kind: 'first',
    special: ['<unk>', '<s>', '</s>'],
    config: { bos_token: '<s>', eos_token: '</s>', unk_token: '<unk>' },
    addsBos: true,
    end: '</s>',
    template:
      `{% for m in messages %}{% if m.role == 'assistant' %}{{ ' ' + m.content.strip() + ' ' + eos_token }}` +
      `{% elif m.role == 'system' %}{{ '<<SYS>>' + m.content }}` +
      `{% else %}{{ bos_token + '[INST] ' + m.content.strip() + ' [/INST]' }}{% endif %}{% endfor %}`,
  },
  /** Older SentencePiece, with a space after every special token. */
  legacy: {
    kind: 'prepend',
    special: ['<unk>', '<|im_start|>', '<|im_end|>'],
    config: { eos_token: '<|im_end|>', unk_token: '<unk>' },
    end: '<|im_end|>',
    template: createChatMlTemplate('{{ m.content }}'),
  },
  /** Splits at spaces, and its role tokens absorb trailing spaces. It ends with two special tokens. */
  greedy: {
    kind: 'always',
    special: ['<unk>', '<|end|>', '<|eos|>'],
    rstrip: ['<|system|>', '<|user|>', '<|assistant|>'],
    config: { eos_token: '<|eos|>', unk_token: '<unk>' },
    end: '<|end|>',
    template:
      `{% for m in messages %}<|{{ m.role }}|>\n:{{ m.content }}<|end|>\n{% endfor %}` +
      `{{ '<|assistant|>\\n:' if add_generation_prompt else eos_token }}`,
  },
}

export const HUB_MODELS = {
  'HuggingFaceTB/SmolLM2-135M-Instruct': {
    revision: '12fd25f77366fa6b3b4b768ec3050bf629380bac',
    end: '<|im_end|>',
  },
  'openai-community/gpt2': {
    revision: '607a30d783dfa663caf39e06633721c8d4cfcd7e',
    end: '<|endoftext|>',
    // The plain format of docs/tokens.md.
    plainFormat:
      `{% for m in messages %}{% if not loop.first and (m.role != 'assistant' or loop.previtem.role != 'user') %}` +
      `{{ '\\n\\n' }}{% endif %}{{ m.content }}{% endfor %}{{ '' if add_generation_prompt else eos_token }}`,
  },
}
