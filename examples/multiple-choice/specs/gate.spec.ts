import { above, below, claim, emission } from 'claimcheck'
import { chatty, choices, lost, quiz } from '../study.js'

claim('the base model has answers to lose: chance is a third', emission(choices.base, quiz), above(0.5))

claim('the fine-tune keeps them', lost(choices.underTest(chatty)), below(0.2))
