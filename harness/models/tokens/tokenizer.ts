import { ByteLevelPreTokenizer, type SequencePreTokenizer, Tokenizer } from '@huggingface/tokenizers'
import type { PreTokenizerJson, TokenizerJson } from './tokenizer-files.ts'

/** A cache is cleared when the total length of its keys exceeds this. */
const MAX_CACHED_CHARACTERS = 4_000_000

const GPT2_WORD_PATTERN = String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
const BYTE_LEVEL_STEP = { type: 'ByteLevel', use_regex: false } as const

/** Builds a tokenizer that pre-tokenizes as Python's does, and caches the encoding of each word. */
export function buildTokenizer(json: TokenizerJson): Tokenizer {
  const steps = json.pre_tokenizer ? toCompatibleSteps(json.pre_tokenizer) : []
  // Byte-level mapping takes half of the encoding time, so it is moved inside the cached function.
  const byteLevel = steps.at(-1) === BYTE_LEVEL_STEP ? new ByteLevelPreTokenizer(BYTE_LEVEL_STEP) : undefined
  const pretokenizers = byteLevel ? steps.slice(0, -1) : steps
  const tokenizer = new Tokenizer(
    { ...json, pre_tokenizer: { type: 'Sequence', pretokenizers } },
    { clean_up_tokenization_spaces: false },
  )
  const model = tokenizer.model!
  const encode = model.encode.bind(model)
  const encodeWord = memoizeByText((word) => encode(byteLevel ? byteLevel.pre_tokenize_text(word) : [word]))
  model.encode = (words: string[]): string[] => flatMap(words, encodeWord)
  const sequence = tokenizer.pre_tokenizer as SequencePreTokenizer
  sequence.pre_tokenize = (text: string, options): string[] =>
    sequence.tokenizers.reduce(
      (parts, step) => flatMap(parts, (part) => step?.pre_tokenize_text(part, options) ?? [part]),
      [text],
    )
  return tokenizer
}

/** Several times faster than `Array.prototype.flatMap`, which accounts for a third of the library's time. */
function flatMap(items: string[], expand: (item: string) => string[]): string[] {
  const results: string[] = []
  for (const item of items) for (const part of expand(item)) results.push(part)
  return results
}

export function memoizeByText<Value>(compute: (text: string) => Value): (text: string) => Value {
  const values = new Map<string, Value>()
  let characterCount = 0
  return (text) => {
    let value = values.get(text)
    if (value !== undefined) return value
    if (characterCount > MAX_CACHED_CHARACTERS) {
      values.clear()
      characterCount = 0
    }
    value = compute(text)
    values.set(text, value)
    characterCount += text.length
    return value
  }
}

/**
 * Rewrites the pre-tokenizers in which the JavaScript library differs from the Rust one that Python uses: its
 * Digits matches only 0 to 9, its ByteLevel uses JavaScript's white space class, and its Metaspace never splits.
 */
function toCompatibleSteps(step: PreTokenizerJson): PreTokenizerJson[] {
  const createSplitStep = (Regex: string): PreTokenizerJson => ({
    type: 'Split',
    pattern: { Regex },
    invert: false,
  })
  if (step.pretokenizers) return step.pretokenizers.flatMap(toCompatibleSteps)
  if (step.type === 'Digits') return [createSplitStep(step.individual_digits ? '\\p{N}' : '\\p{N}+')]
  if (step.type === 'ByteLevel' && !step.add_prefix_space) {
    return step.use_regex === false
      ? [BYTE_LEVEL_STEP]
      : [createSplitStep(GPT2_WORD_PATTERN), BYTE_LEVEL_STEP]
  }
  if (step.type === 'Metaspace' && step.split !== false) {
    const space = String(step.replacement)
    return [step, createSplitStep(`${space}[^${space}]*`)]
  }
  return [step]
}
