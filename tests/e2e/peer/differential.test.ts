import { defineDifferentialTests } from '../../cli/differential/suite.ts'

const seed = Number(process.env.DIFFERENTIAL_SEED ?? 100)
defineDifferentialTests({ seed, count: 66, trainers: ['peft', 'trl'] })
