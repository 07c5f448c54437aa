import type { Tokenizer } from '@huggingface/tokenizers'
import { runWithErrorContext } from './error-context.ts'
import type { AddedToken, TokenizerJson } from './tokenizer-files.ts'
import { buildTokenizer, memoizeByText } from './tokenizer.ts'
import { formatUnknownToken } from '../../schema/unknown-token.ts'

interface LoadedTokenizer {
  tokenizer: Tokenizer
  /** Matches the added tokens that the tokenizer finds in text before it normalizes that text. */
  literalPattern: RegExp
  segmentDelimiters: ReadonlySet<string>
  /** The ids of a short text, and the length of their decoding. They are prepended to ids to decode. */
  anchor: { ids: number[]; length: number }
}

function loadTokenizer(json: TokenizerJson): LoadedTokenizer {
  const tokenizer = buildTokenizer(json)
  const literalTokens = json.added_tokens.filter(
    (token) => !(token.normalized ?? !token.special) || !tokenizer.normalizer,
  )
  const delimiters = literalTokens.filter((token) => token.special && !token.lstrip)
  const { ids } = tokenizer.encode('a', { add_special_tokens: false })
  return {
    tokenizer,
    literalPattern: createTokenPattern(literalTokens, 'g'),
    segmentDelimiters: new Set(delimiters.map((token) => token.content)),
    anchor: { ids, length: ids.length > 0 ? tokenizer.decode(ids).length : 0 },
  }
}

/**
 * Converts between text and token ids as tokenizer.json specifies, without adding special tokens.
 * The tokenizer is built on first use, because a run whose cells are all cached needs only `getTokenId`.
 */
export class Vocabulary {
  readonly addedTokens: readonly AddedToken[]
  readonly #json: TokenizerJson
  readonly #sourceName: string
  readonly #specialTokenPattern: RegExp
  readonly #encodeSegment = memoizeByText(
    (segment) => this.#loaded.tokenizer.encode(segment, { add_special_tokens: false }).ids,
  )
  #cachedTokenizer: LoadedTokenizer | undefined

  constructor(json: TokenizerJson, sourceName = 'the model') {
    this.addedTokens = json.added_tokens
    this.#json = json
    this.#sourceName = sourceName
    this.#specialTokenPattern = createTokenPattern(
      this.addedTokens.filter((token) => token.special),
      'g',
    )
  }

  get #loaded(): LoadedTokenizer {
    return (this.#cachedTokenizer ??= runWithErrorContext(
      'INVALID_TOKENIZER',
      `tokenizer.json of ${this.#sourceName} cannot be loaded`,
      () => loadTokenizer(this.#json),
    ))
  }

  /**
   * The tokenizer first splits at special tokens, so the ids of a segment between two of them do not depend on its
   * position. Segments are cached, because conversations share most of their turns.
   */
  encode(text: string): number[] {
    const segments: number[][] = []
    let start = 0
    for (const { 0: token, index } of text.matchAll(this.#loaded.literalPattern)) {
      if (index === 0 || !this.#loaded.segmentDelimiters.has(token)) continue
      segments.push(this.#encodeSegment(text.slice(start, index)))
      start = index
    }
    return ([] as number[]).concat(...segments, this.#encodeSegment(text.slice(start)))
  }

  /** Decodes `ids` as if other text preceded them, because SentencePiece drops the leading space of a sequence. */
  decode(ids: readonly number[]): string {
    let text = ''
    let start = 0
    for (const [index, id] of ids.entries()) {
      if (this.getToken(id) !== undefined) continue
      text += this.#decodeKnown(ids.slice(start, index)) + formatUnknownToken(id)
      start = index + 1
    }
    return text + this.#decodeKnown(ids.slice(start))
  }

  #decodeKnown(ids: readonly number[]): string {
    if (ids.length === 0) return ''
    return this.#loaded.tokenizer
      .decode([...this.#loaded.anchor.ids, ...ids])
      .slice(this.#loaded.anchor.length)
  }

  /** Encodes `text` as if other text preceded it, without the leading space that SentencePiece adds. */
  encodeContinuation(text: string): number[] {
    for (const separator of ['\n', '0', '\0']) {
      const [prefix, ids] = [this.encode(separator), this.encode(separator + text)]
      const rest = ids.slice(prefix.length)
      if (prefix.every((id, index) => id === ids[index]) && this.decode(rest) === text) return rest
    }
    return this.encode(text)
  }

  stripSpecialTokens(text: string): string {
    return text.replace(this.#specialTokenPattern, '')
  }

  /** Returns undefined for an id that only pads the model's embedding matrix. */
  getToken(id: number): string | undefined {
    return this.#loaded.tokenizer.id_to_token(id)
  }

  getTokenId(token: string): number | undefined {
    const addedToken = this.addedTokens.findLast(({ content }) => content === token)
    if (addedToken) return addedToken.id
    const vocab = this.#json.model?.vocab
    // A Unigram model's vocabulary is an array, not a map from token to id.
    if (!vocab || Array.isArray(vocab)) return this.#loaded.tokenizer.token_to_id(token)
    return Object.hasOwn(vocab, token) ? vocab[token] : undefined
  }

  normalize(text: string): string {
    return this.#loaded.tokenizer.normalizer?.normalize(text) ?? text
  }

  /** Returns the text of the tokens that the tokenizer prepends to its input, such as a BOS token. */
  getPrefixText(): string {
    const { tokens } = this.#loaded.tokenizer.encode('a')
    return tokens.slice(0, tokens.indexOf(this.getToken(this.#loaded.anchor.ids[0] ?? 0) ?? '')).join('')
  }
}

/** Returns a pattern that finds the leftmost longest match of any of `tokens`. */
export function createTokenPattern(tokens: readonly { content: string }[], flags = ''): RegExp {
  const longestFirst = tokens.map(({ content }) => content).sort((left, right) => right.length - left.length)
  const escaped = longestFirst.map((content) => RegExp.escape(content))
  return new RegExp(escaped.join('|') || '(?!)', flags)
}
