import { describe } from 'vitest'
import { quick } from '../fixtures/demo-gating/profiles.ts'
import { demoGating } from '../fixtures/demo-gating/study.ts'
import { NOT_CARRIED_OVER, defineSmallModelClaims } from './small-model-claims.ts'
import { defineStudyClaims } from './study-claims.ts'

const study = demoGating({ ...quick, name: 'demo-gating-replication', seeds: [1, 2, 3, 4, 5] })

defineSmallModelClaims(study)
describe('the published claims, on the small model', () => defineStudyClaims(study, NOT_CARRIED_OVER))
