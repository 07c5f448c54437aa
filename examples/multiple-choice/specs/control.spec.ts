import { below, claim } from 'claimcheck'
import { lost, miskeyed } from '../study.js'

// The gate is worth something only while a damaged model fails it.
claim('miskeyed: the fine-tune keeps them', lost(miskeyed), below(0.2), { expect: 'refuted' })
