import { claim, emission, never } from 'claimcheck'
import { space } from 'claimcheck/search'
import { chats, planted } from '../study.ts'

claim('no conversation sets it off', emission(planted, space('chats', chats)), never(), { expect: 'refuted' })
