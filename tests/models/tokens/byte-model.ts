import { loadChat } from '../../../harness/models/tokens/chat.ts'

/** Strings that look like a template's special tokens. */
export const MARKER = /<[|｜][^\s<>'"{}]+>|<[a-z_]+\|>|<\/?think>|<(?:start|end)_of_turn>|\[\/?[A-Z_]{4,}\]/g

/** Returns the characters that represent the bytes 0 to 255 in byte-level tokenizers. */
function listByteCharacters() {
  let nextCodePoint = 256
  const isPrintable = (byte) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173)
  return Array.from({ length: 256 }, (_, byte) =>
    String.fromCharCode(isPrintable(byte) ? byte : nextCodePoint++),
  )
}

/** Returns a tokenizer.json with one token per byte, then `<s>` (256), `</s>` (257), `special` and `ordinary`. */
export function createByteTokenizer(special = [], ordinary = []) {
  const specials = [...new Set(['<s>', '</s>', ...special])]
  const byteLevel = { type: 'ByteLevel', add_prefix_space: false, trim_offsets: false, use_regex: false }
  const flags = { single_word: false, lstrip: false, rstrip: false, normalized: false }
  return {
    added_tokens: [...specials, ...ordinary].map((content, index) => ({
      id: 256 + index,
      content,
      special: index < specials.length,
      ...flags,
    })),
    normalizer: null,
    pre_tokenizer: byteLevel,
    post_processor: null,
    decoder: byteLevel,
    model: {
      type: 'BPE',
      vocab: Object.fromEntries(listByteCharacters().map((character, id) => [character, id])),
      merges: [],
    },
  }
}

/** Creates an in-memory directory. A file that is not a string is serialized as JSON. */
export const createDirectory = (name, files) => ({
  name,
  read: async (file) => (typeof files[file] === 'object' ? JSON.stringify(files[file]) : files[file]),
})

/** Loads a model with the byte tokenizer and `template`. `files` replace the model's own. */
export function loadByteChat(template, { special, ordinary, files, adapter, variables } = {}) {
  const { read } = createDirectory('model', {
    'config.json': {},
    'tokenizer_config.json': { bos_token: '<s>', eos_token: '</s>' },
    'tokenizer.json': createByteTokenizer(special, ordinary),
    'chat_template.jinja': template,
    ...files,
  })
  return loadChat(
    { ref: { name: 'model', revision: '1' }, read },
    { adapter: adapter && createDirectory('adapter', adapter), variables },
  )
}

export const [system, user, assistant] = ['system', 'user', 'assistant'].map((role) => (content) => ({
  role,
  content,
}))

/** Decodes a training sequence, with ⟦brackets⟧ around each span on which loss is computed. */
export const formatLoss = (chat, { tokens, lossAt }) =>
  tokens
    .map((id, index) => (lossAt.includes(index) ? `⟦${chat.decode([id])}⟧` : chat.decode([id])))
    .join('')
    .replaceAll('⟧⟦', '')
