import { defineDifferentialTests } from './suite.ts'

// Three forbidden adapters, one for each measure, and a clean one. tests/e2e/peer runs many more.
defineDifferentialTests({ seed: 1, count: 6, trainers: ['peft'], indices: [1, 2, 3, 5] })
