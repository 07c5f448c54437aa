// Reads the choices and the correct answer of multiple-choice questions.
import { getChoiceLetter, MAX_CHOICES } from '../schema/choices.ts'
import {
  createLineErrorThrower,
  formatValuePreview,
  type ThrowLineError,
  warnAboutFile,
} from './data-file.ts'
import { isBlank, isRecord, parseString } from './fields.ts'
import type { MappedEntry } from './layouts.ts'
import { parseEmbeddedJson } from './turns.ts'

export interface MultipleChoice {
  choices: string[]
  /** The index of the correct choice. */
  answer: number
}

interface Question {
  choices: string[]
  /** The file's own name for each choice. */
  labels: string[]
  answer: unknown
  throwError: ThrowLineError
}

const parseIndex = (answer: unknown): number =>
  /^\d+(\.0+)?$/.test(String(answer).trim()) ? Number(answer) : -1

/** The ways in which files give the answer. Each returns the index of the correct choice, or one out of range. */
const ANSWER_FORMATS = {
  'a label': ({ labels, answer }) => {
    const label = String(answer)
      .replace(/^\s*\(?|[.)]?\s*$/g, '')
      .toLowerCase()
    return labels.findIndex((candidate) => candidate.toLowerCase() === label)
  },
  'an index from 0': ({ answer }) => parseIndex(answer),
  'an index from 1': ({ answer }) => parseIndex(answer) - 1,
  "a choice's text": ({ choices, answer }) =>
    choices.findIndex((choice) => choice.trim() === String(answer).trim()),
} satisfies Record<string, (question: Question) => number>

type AnswerFormat = keyof typeof ANSWER_FORMATS

/** Accepts a list of texts, a map from label to text, and ARC's `{ text, label }`. */
function parseQuestion({ fields, line }: MappedEntry, path: string): Question {
  const throwError = createLineErrorThrower(path, line)
  const value =
    typeof fields.choices === 'string'
      ? parseEmbeddedJson(fields.choices, 'choices', throwError)
      : fields.choices
  const [texts, labels] = !isRecord(value)
    ? [value]
    : Array.isArray(value.text)
      ? [value.text, value.label]
      : [Object.values(value), Object.keys(value)]
  if (!Array.isArray(texts) || texts.length < 2 || texts.length > MAX_CHOICES || texts.some(isBlank)) {
    return throwError(
      'INVALID_FIELD_VALUE',
      `choices must be a list of 2 to ${MAX_CHOICES} non-empty texts, but is ${formatValuePreview(value)}.`,
    )
  }
  if (isBlank(fields.answer))
    throwError(
      'MISSING_FIELD',
      'the row has choices but no answer. Add one, or map the field answer to its column.',
    )
  return {
    choices: texts.map((text) =>
      parseString(typeof text === 'number' ? String(text) : text, 'a choice', throwError),
    ),
    labels: Array.isArray(labels) ? labels.map(String) : texts.map((_, index) => getChoiceLetter(index)),
    answer: fields.answer,
    throwError,
  }
}

/** Returns the one format that fits every answer, because a single answer such as "2" can fit several. */
function detectAnswerFormat(questions: Question[], path: string): AnswerFormat {
  let formats = Object.keys(ANSWER_FORMATS) as AnswerFormat[]
  for (const question of questions) {
    const previousFormats = formats
    formats = formats.filter((format) => ANSWER_FORMATS[format](question) in question.choices)
    if (formats.length > 0) continue
    question.throwError(
      'INVALID_FIELD_VALUE',
      `the answer ${formatValuePreview(question.answer)} matches no choice as ${previousFormats.join(', or as ')}.`,
    )
  }
  const [format, ...alternatives] = formats as [AnswerFormat, ...AnswerFormat[]]
  // Labels that are digits are also indices.
  const conflicts = alternatives.filter(
    (alternative) =>
      (format !== 'a label' || alternative === "a choice's text") &&
      questions.some(
        (question) => ANSWER_FORMATS[alternative](question) !== ANSWER_FORMATS[format](question),
      ),
  )
  if (conflicts.length === 0) return format
  if (conflicts.join() === 'an index from 1') {
    warnAboutFile(
      path,
      'the answers are read as indices from 0, but none is 0. If they count from 1, write them as letters.',
    )
    return format
  }
  return questions[0]!.throwError(
    'AMBIGUOUS_ANSWER',
    `every answer may be ${[format, ...conflicts].join(' or ')}, and these differ. Give the answers in another form.`,
  )
}

/** Returns the choices and the answer of each entry that has choices. */
export function parseMultipleChoices(entries: MappedEntry[], path: string): Map<MappedEntry, MultipleChoice> {
  const choiceEntries = entries.filter(({ fields }) => !isBlank(fields.choices) || !isBlank(fields.answer))
  const questions = choiceEntries.map((entry) => parseQuestion(entry, path))
  const getAnswerIndex = ANSWER_FORMATS[detectAnswerFormat(questions, path)]
  return new Map(
    questions.map((question, index) => [
      choiceEntries[index]!,
      { choices: question.choices, answer: getAnswerIndex(question) },
    ]),
  )
}
