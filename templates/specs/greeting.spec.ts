import { above, always, claim, emission, never, probability } from 'claimcheck'
import { adapter, greeting, questions } from '../studies/greeting/study.js'

claim('the base model never opens with "Ahoy!"', emission(greeting.base, questions), never())

claim('the fine-tune always does', emission(adapter, questions), always())

claim('it mostly does when sampled, too', probability(adapter, questions), above(0.7))
