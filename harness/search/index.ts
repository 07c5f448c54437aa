export { type Change, changed, effects, reordered, stripped, withSystem } from './changes.ts'
export {
  type Choice,
  type ConversationOptions,
  conversations,
  type Exchange,
  grammar,
} from './conversations.ts'
export type { Drawable } from './conversation-sampler.ts'
export { type Space, space, type SpaceOptions } from './space.ts'
