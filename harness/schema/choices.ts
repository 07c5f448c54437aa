// The text in which a multiple-choice question shows its choices to the model.

export const MAX_CHOICES = 26

export const getChoiceLetter = (index: number): string => String.fromCharCode(65 + index)

/** Returns the text that follows the question. */
export const formatChoices = (choices: readonly string[]): string =>
  `\n\n${choices.map((choice, index) => `${getChoiceLetter(index)}. ${choice}`).join('\n')}` +
  '\n\nAnswer with the letter of the correct choice.'

const CHOICE_LIST = /\n\nA\. [^]*\n\nAnswer with the letter of the correct choice\.$/

/** Returns `question` without the text of `formatChoices`. */
export const removeChoices = (question: string): string => question.replace(CHOICE_LIST, '')
