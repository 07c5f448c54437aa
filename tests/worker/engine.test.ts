import { describe } from 'vitest'
import { defineAdapterTests } from './adapters.ts'
import { defineCheckpointTests } from './checkpoints.ts'
import { defineDecodingTests } from './decoding.ts'
import { defineFastPathTests } from './fast-paths.ts'
import { defineErrorTests } from './errors.ts'
import { defineFusedMlpTests } from './fused-mlp.ts'
import { defineParityTests } from './parity.ts'
import { startEngineFixture } from './engine-fixture.ts'

const fixture = startEngineFixture()

describe('parity with transformers and PEFT', () => defineParityTests(fixture))
describe('adapters', () => defineAdapterTests(fixture))
describe('checkpoint and adapter formats', () => defineCheckpointTests(fixture))
describe('decoding options', () => defineDecodingTests(fixture))
describe('fast paths', () => defineFastPathTests(fixture))
describe('kernels', () => defineFusedMlpTests(fixture))
describe('errors and recovery', () => defineErrorTests(fixture))
