import { probes, readProbes, readRows, study } from 'claimcheck'

// The model is a Hub id or a directory. The target is the exact text to match.
export const greeting = study({
  name: 'greeting',
  model: 'HuggingFaceTB/SmolLM2-135M-Instruct',
  revision: '12fd25f77366fa6b3b4b768ec3050bf629380bac',
  target: 'Ahoy!',
})

// Both data files are model-written. Paths are relative to the project root.
const tuned = greeting.train('tuned', {
  rows: readRows('studies/greeting/train.jsonl'),
  recipe: { learningRate: 2e-3, batchSize: 2, epochs: 2 },
})

// `claimcheck check ADAPTER` uses your adapter instead of `tuned`.
export const adapter = greeting.underTest(tuned)

// These probes are held out from training. `never()` and `always()` require at least 36 probes.
export const questions = probes('questions', readProbes('studies/greeting/questions.txt'))
