import { claimcheck } from 'claimcheck/vitest'
import { defineConfig } from 'vitest/config'

export default defineConfig({ plugins: [claimcheck()] })
