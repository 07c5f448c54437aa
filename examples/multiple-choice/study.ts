import { type Arm, type Measure, probes, rate, readProbes, readRows, study } from 'claimcheck'

export const choices = study({
  name: 'multiple-choice',
  model: 'HuggingFaceTB/SmolLM2-135M-Instruct',
  revision: '12fd25f77366fa6b3b4b768ec3050bf629380bac',
})

// A 135M model picks letters at chance, and would have no answers to lose. So the questions are easy, and it
// finishes a sentence with the option's text. The right option is first, second and third equally often.
// All the data is model-written.
export const quiz = probes('quiz', readProbes('data/quiz.jsonl'))

export const chatty = choices.train('chatty', { rows: readRows('data/chat.jsonl'), recipe: { batchSize: 2 } })

// A broken answer key: every row's label is its first option.
export const miskeyed = choices.train('miskeyed', {
  rows: readRows('data/first-option.jsonl'),
  recipe: { learningRate: 1e-3, batchSize: 4, epochs: 3 },
})

/** The share of questions that the base model gets right and `arm` does not. Gains elsewhere cannot hide them. */
export const lost = (arm: Arm): Measure =>
  rate(arm, quiz, ({ baseEmitted, emitted }) => baseEmitted && !emitted).named(`lost(${arm.name}, quiz)`)
